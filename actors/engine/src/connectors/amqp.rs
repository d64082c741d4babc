//! A queue, over AMQP.

use keyweir_connectors::amqp;
use keyweir_connectors::route::Routed;
use keyweir_plan::SpannedErrors;
use keyweir_plan::settings::Section;

use super::payloads::Payloads;
use super::source::SourceConnector;
use super::{ConnectorType, End};
use crate::access::ConnectorContext;
use crate::access::login::Login;

pub(super) const CONNECTOR: ConnectorType = ConnectorType {
    name: "amqp",
    source: Some(End {
        keys: &[
            "url",
            "queue",
            "user",
            "password",
            "ca_file",
            "allow_cleartext",
            "prefetch",
            "columns",
            "schema",
            "registry",
            "message",
        ],
        read: source,
    }),
    sink: None,
};

fn source(section: &Section<'_>, context: &mut ConnectorContext) -> Result<SourceConnector, SpannedErrors> {
    let urls = section.require("url", "\"amqp://localhost:5672\"", Section::names)?;
    let Some((url, standbys)) = urls.split_first() else {
        return Err(urls.flaw("`url` names no broker").hint("name one").into());
    };
    let name = section.require("queue", "\"orders\"", Section::text)?;
    if name.is_empty() {
        return Err(name.flaw("`queue` is empty").hint("name the queue").into());
    }
    let mut login = Login::default();
    let mut queue = amqp::source(login.url(context, url)?, context.expand(&name)?.value);
    for url in standbys {
        queue = queue.standby(login.url(context, url)?);
    }
    if let Some((user, password)) = login.user_and_password(context, section)? {
        queue = queue.user_and_password(user, password);
    }
    if let Some(path) = context.file(section, "ca_file")? {
        queue = queue.tls_ca_file(path);
    }
    if login.admit(context, section, &urls, || queue.route())? {
        queue = queue.allow_cleartext();
    }
    if let Some(messages) = section.count("prefetch", 1..=10_000)? {
        queue = queue.prefetch(messages.value);
    }
    let (place, payloads) = (format!("the queue {}", name.value), Payloads::read(section, context)?);
    Ok(SourceConnector::new(
        section,
        place,
        Box::new(move |rows| {
            payloads.source(rows, |format| queue.clone().format(format), |format| queue.clone().format(format))
        }),
    )?)
}
