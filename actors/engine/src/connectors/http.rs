//! The `http` sink.

use keyweir_connectors::format::{Encoding, Syntax};
use keyweir_connectors::http::{self, Body, HttpSink};
use keyweir_connectors::route::{Route, Routed};
use keyweir_plan::settings::Section;
use keyweir_plan::{SpannedError, SpannedErrors};

use super::sink::{self, ResultShape, SinkConnector};
use super::{ConnectorType, End};
use crate::access::login::Login;
use crate::access::{ConnectorContext, Trust};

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
    let (mut login, trust) = (Login::default(), context.access.trust);
    let expanded = login.url(context, &url)?;
    let mut sink = http::sink(if trust == Trust::Detached { "http://localhost" } else { &expanded }).shown_as(&url);
    sink.check().map_err(|error| url.flaw(error))?;
    let secrets_in_url = login.count();
    for (name, value) in login.headers(context, section)? {
        sink = sink.header(&name, value);
        let flaw = |error| {
            section
                .table("headers", "")
                .ok()
                .flatten()
                .map_or(section.flaw_at("headers", &error), |it| it.flaw_at(&name, &error))
        };
        sink.check().map_err(flaw)?;
    }
    let has_secret_header = login.count() > secrets_in_url;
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
