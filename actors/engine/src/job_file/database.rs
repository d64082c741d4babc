//! The keys that a `postgres` source and a `postgres` sink share.

use keyweir_connectors::postgres::Database;
use keyweir_connectors::route::Routed;

use super::error::Fault;
use super::login::Login;
use super::parts::Surroundings;
use super::section::Section;

pub(super) fn read(section: &Section<'_>, surroundings: &mut Surroundings) -> Result<Database, Fault> {
    if let Some(key) = ["format", "delimiter", "decimal_mark"].into_iter().find(|key| section.has(key)) {
        return Err(section.fault_at(key, format_args!("a database's rows have no `{key}`")).hint("leave it out"));
    }
    let url = section.require("url", "\"postgres://user@localhost/name\"", Section::text)?;
    let mut login = Login::default();
    let mut database = Database::new(login.url(surroundings, &url)?);
    if let Some(password) = section.text("password")? {
        database = database.password(login.field(surroundings, &password)?);
    }
    if let Some(path) = surroundings.file(section, "ca_file")? {
        database = database.tls_ca_file(path);
    }
    if let Some(timeout) = section.duration("timeout")? {
        database = database.timeout(timeout);
    }
    if login.admit(surroundings, section, &url, || database.route())? {
        database = database.allow_cleartext();
    }
    Ok(database.shown_as(&url))
}

/// The columns that `key` names.
pub(super) fn key(section: &Section<'_>) -> Result<Vec<String>, Fault> {
    let key = section.require("key", "\"id\"", Section::names)?;
    if key.is_empty() {
        return Err(key.fault("`key` names no column").hint("name one, or several that are unique together"));
    }
    Ok(key.value.into_iter().map(|column| column.value).collect())
}
