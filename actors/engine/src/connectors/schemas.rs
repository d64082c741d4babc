//! The keys of messages that are Avro or Protobuf.

use keyweir_connectors::route::Routed;
use keyweir_connectors::schemas::{self, Registry, Schemas};
use keyweir_plan::SpannedError;
use keyweir_plan::settings::Section;

use super::format::Envelope;
use crate::access::login::Login;
use crate::access::{ConnectorContext, Trust};

/// It is `None` for messages that are text.
pub(super) fn read(section: &Section<'_>, context: &mut ConnectorContext) -> Result<Option<Schemas>, SpannedError> {
    let mut schemas = match Envelope::of(section)? {
        #[cfg(feature = "avro")]
        Some(Envelope::Avro) => schemas::avro(),
        #[cfg(feature = "avro")]
        Some(Envelope::Debezium) if section.has("registry") => schemas::avro(),
        #[cfg(feature = "protobuf")]
        Some(Envelope::Protobuf) => schemas::protobuf(),
        _ => return Ok(None),
    };
    if let Some(path) = context.file(section, "schema")? {
        schemas = schemas.file(path);
    }
    if let Some(name) = section.text("message")? {
        schemas = schemas.message(name.value);
    }
    if let Some(registry) = registry(section, context)? {
        schemas = schemas.registry(registry);
    }
    if context.access.trust != Trust::Detached {
        schemas.check().map_err(|error| section.flaw_at("schema", context.secrets.conceal_error(error)))?;
    }
    Ok(Some(schemas))
}

/// A URL, or a table that has one.
fn registry(section: &Section<'_>, context: &mut ConnectorContext) -> Result<Option<Registry>, SpannedError> {
    let table = match section.text("registry") {
        Ok(None) => return Ok(None),
        Ok(Some(_)) => None,
        Err(_) => {
            section.table("registry", "{ url = \"https://localhost:8081\", user = \"...\", password = \"...\" }")?
        }
    };
    let (keys, mut login) = (table.as_ref().unwrap_or(section), Login::default());
    let url =
        keys.require(if table.is_some() { "url" } else { "registry" }, "\"http://localhost:8081\"", Section::text)?;
    let mut registry = Registry::new(login.url(context, &url)?);
    if let Some(table) = &table {
        if let Some(key) =
            table.keys().find(|key| !["url", "user", "password", "ca_file", "allow_cleartext"].contains(key))
        {
            return Err(table
                .flaw_at(key, format_args!("`{key}` is not a key of `registry`"))
                .hint("it has url, user, password, ca_file and allow_cleartext"));
        }
        if let Some((user, password)) = login.user_and_password(context, table)? {
            registry = registry.user_and_password(&user, &password);
        }
        registry = context.file(table, "ca_file")?.into_iter().fold(registry, Registry::tls_ca_file);
    }
    Ok(Some(if login.admit(context, keys, &url, || registry.route())? { registry.allow_cleartext() } else { registry }))
}
