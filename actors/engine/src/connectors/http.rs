//! The `http` sink.

use keyweir_connectors::checks;
use keyweir_connectors::format::{Encoding, Syntax};
use keyweir_connectors::http::{self, Body, HttpSink};
use keyweir_connectors::route::{Route, Routed};
use keyweir_plan::settings::Section;
use keyweir_plan::{SpannedError, SpannedErrors};

use super::sink::{self, ResultShape, SinkConnector};
use super::{ConnectorType, End};
use crate::access::login::Login;
use crate::access::{ConnectorContext, Trust, secrets};

pub(super) const CONNECTOR: ConnectorType = ConnectorType {
    name: "http",
    source: None,
    sink: Some(End {
        keys: &[
            "url",
            "headers",
            "body",
            "batch",
            "timeout",
            "ca_file",
            "allow_cleartext",
            "skip_refused",
            "allow_formulas",
        ],
        read: sink,
    }),
};

/// The sink with its URL and its headers.
fn endpoint(section: &Section<'_>, context: &mut ConnectorContext) -> Result<HttpSink, SpannedError> {
    let url = section.require("url", "\"https://example.com/events\"", Section::text)?;
    let (mut login, trust, mut has_secret_header) = (Login::default(), context.access.trust, false);
    let expanded = login.url(context, &url)?;
    let mut sink = http::sink(if trust == Trust::Detached { "http://localhost" } else { &expanded }).shown_as(&url);
    sink.check().map_err(|error| url.flaw(error))?;
    if let Some(headers) = section.table("headers", "{ Authorization = \"Bearer ${KEYWEIR_SECRET_TOKEN}\" }")? {
        for name in headers.keys() {
            let written = headers.require(name, "\"text\"", Section::text)?;
            has_secret_header |= secrets::names(&written).next().is_some();
            let value = match checks::is_login(name) {
                true => login.field(context, &written)?,
                false => context.expand_as(&written, true)?.value,
            };
            sink = sink.header(name, value);
            sink.check().map_err(|error| headers.flaw_at(name, error))?;
        }
        // A proxy that serves many sites would hand the request to the one that it names.
        let host = headers.keys().find(|name| name.eq_ignore_ascii_case("host"));
        if let Some(name) = host.filter(|_| trust == Trust::Submitted && login.has_secret()) {
            return Err(headers.flaw_at(name, "a submitted job can't send a secret with a `Host` of its own"));
        }
    }
    let route = || sink.route().map(|route| Route { has_login: route.has_login || has_secret_header, ..route });
    Ok(if login.admit(context, section, &url, route)? { sink.allow_cleartext() } else { sink })
}

fn sink(section: &Section<'_>, context: &mut ConnectorContext) -> Result<SinkConnector, SpannedErrors> {
    let mut sink = endpoint(section, context)?;
    let body = match section.choice("body", &["lines", "array", "single"])? {
        Some("array") => Body::Array,
        Some("single") => Body::Single,
        _ => Body::Lines,
    };
    sink = sink.body(body).encoding(Encoding::new(section.parsed("format")?.unwrap_or(Syntax::JsonLines)));
    sink.check().map_err(|error| section.flaw_at("body", error))?;
    if let Some(batch) = section.count("batch", 1..=1_000_000)? {
        if body == Body::Single {
            return Err(batch
                .flaw("a `single` body has one result, so there is no `batch`")
                .hint("leave it out")
                .into());
        }
        sink = sink.batch(batch.value as usize);
    }
    if let Some(timeout) = section.duration("timeout")? {
        sink = sink.timeout(timeout);
    }
    if let Some(path) = context.file(section, "ca_file")? {
        sink = sink.tls_ca_file(path);
    }
    if section.flag("skip_refused")? {
        sink = sink.skip_refused();
    }
    let description = format!("http {sink}");
    let connect: sink::MakeSink =
        Box::new(move |ResultShape { encoding, .. }| Box::new(sink.clone().encoding(encoding)));
    Ok(SinkConnector::new(section, description, Syntax::JsonLines, connect)?)
}
