//! A WebSocket feed.

use std::time::Duration;

use keyweir_connectors::route::{Route, Routed};
use keyweir_connectors::websocket;
use keyweir_plan::SpannedErrors;
use keyweir_plan::settings::Section;

use super::payloads::Payloads;
use super::source::SourceConnector;
use super::{ConnectorType, End};
use crate::access::login::Login;
use crate::access::{ConnectorContext, Trust};

pub(super) const CONNECTOR: ConnectorType = ConnectorType {
    name: "websocket",
    source: Some(End {
        keys: &["url", "headers", "send", "keep_alive", "keep_alive_every", "ca_file", "allow_cleartext", "columns"],
        read: source,
    }),
    sink: None,
};

/// Less than the 30 seconds of silence after which several exchanges hang up.
const KEEP_ALIVE_EVERY: Duration = Duration::from_secs(20);

fn source(section: &Section<'_>, context: &mut ConnectorContext) -> Result<SourceConnector, SpannedErrors> {
    let (url, mut login) = (section.require("url", "\"wss://example.com/feed\"", Section::text)?, Login::default());
    let expanded = login.url(context, &url)?;
    let mut feed =
        websocket::source(if context.access.trust == Trust::Detached { "ws://localhost" } else { &expanded })
            .shown_as(&url);
    let secrets_in_url = login.count();
    for message in section.texts("send")?.iter().flat_map(|messages| messages.iter()) {
        feed = feed.send(login.field(context, message)?);
    }
    for (name, value) in login.headers(context, section)? {
        feed = feed.header(name, value);
    }
    match (section.text("keep_alive")?, section.duration("keep_alive_every")?) {
        (Some(message), every) => feed = feed.keep_alive(message.value, every.unwrap_or(KEEP_ALIVE_EVERY)),
        (None, Some(_)) => {
            let flaw = section.flaw_at("keep_alive_every", "there is no message to send so often");
            return Err(flaw.hint("give it, as in keep_alive = \"ping\"").into());
        }
        (None, None) => {}
    }
    if let Some(path) = context.file(section, "ca_file")? {
        feed = feed.tls_ca_file(path);
    }
    let has_secret = login.count() > secrets_in_url;
    if login.admit(context, section, &url, || {
        feed.route().map(|it| Route { has_login: it.has_login || has_secret, ..it })
    })? {
        feed = feed.allow_cleartext();
    }
    let (place, payloads) = (format!("the feed {feed}"), Payloads::read(section, context)?);
    Ok(SourceConnector::new(
        section,
        place,
        Box::new(move |rows| Box::new(feed.clone().format(payloads.format(rows)))),
    )?)
}
