//! NATS JetStream.

use keyweir_bus::nats::NatsOptions;
use keyweir_connectors::route::{Protection, Route};
use keyweir_connectors::{ConnectorError, checks, nats};
use keyweir_plan::settings::Section;
use keyweir_plan::{SpannedError, SpannedErrors};

use super::payloads::{Payloads, SinkPayloads};
use super::sink::{self, ResultShape, SinkConnector};
use super::source::SourceConnector;
use super::{ConnectorType, End};
use crate::access::ConnectorContext;
use crate::access::login::Login;

pub(super) const CONNECTOR: ConnectorType = ConnectorType {
    name: "nats",
    source: Some(End {
        keys: &[
            "url",
            "stream",
            "subject",
            "start",
            "stop",
            "skip_gaps",
            "columns",
            "user",
            "password",
            "token",
            "credentials_file",
            "ca_file",
            "allow_cleartext",
            "certificate_file",
            "key_file",
            "schema",
            "registry",
            "message",
        ],
        read: source,
    }),
    sink: Some(End {
        keys: &[
            "url",
            "subject",
            "key",
            "max_message_bytes",
            "user",
            "password",
            "token",
            "credentials_file",
            "ca_file",
            "allow_cleartext",
            "certificate_file",
            "key_file",
            "schema",
            "registry",
            "message",
            "registry_subject",
            "skip_refused",
        ],
        read: sink,
    }),
};

fn source(section: &Section<'_>, context: &mut ConnectorContext) -> Result<SourceConnector, SpannedErrors> {
    let server = server(section, context)?;
    let written = section.require("stream", "\"TRADES\"", Section::text)?;
    let name = context.expand(&written)?.value;
    checks::check_stream_name(&name).map_err(|cause| written.flaw(cause))?;
    let mut place = format!("NATS stream {}", written.value);
    let mut stream = nats::source(server, name).start(section.parsed("start")?.unwrap_or_default());
    if let Some(written) = section.text("subject")? {
        let filter = context.expand(&written)?.value;
        checks::check_filter(&filter).map_err(|cause| written.flaw(cause))?;
        (stream, place) = (stream.subject(filter), format!("{place}, subject {}", written.value));
    }
    if section.choice("stop", &["end"])?.is_some() {
        stream = stream.stop_at_end();
    }
    if section.flag("skip_gaps")? {
        stream = stream.skip_gaps();
    }
    let payloads = Payloads::read(section, context)?;
    Ok(SourceConnector::new(
        section,
        place,
        Box::new(move |rows| {
            payloads.source(rows, |format| stream.clone().format(format), |format| stream.clone().format(format))
        }),
    )?)
}

fn sink(section: &Section<'_>, context: &mut ConnectorContext) -> Result<SinkConnector, SpannedErrors> {
    let server = server(section, context)?;
    let written = section.require("subject", "\"candles\"", Section::text)?;
    let subject = context.expand(&written)?.value;
    checks::check_subject(&subject).map_err(|cause| written.flaw(cause))?;
    let limit = section.count("max_message_bytes", 256..=64 << 20)?;
    let payloads = SinkPayloads::read(section, context, &subject)?;
    let connect: sink::MakeSink = Box::new(move |ResultShape { encoding, key, .. }| {
        let mut sink = nats::sink(server.clone(), &subject).encoding(encoding);
        if let Some(key) = key {
            sink = sink.try_key(move |result| key.of(result));
        }
        if let Some(limit) = &limit {
            sink = sink.max_message_bytes(limit.value as usize);
        }
        payloads.sink(sink)
    });
    Ok(SinkConnector::of_messages(section, format!("NATS subject {}", written.value), connect)?)
}

fn server(section: &Section<'_>, context: &mut ConnectorContext) -> Result<NatsOptions, SpannedError> {
    let urls = section.require("url", "\"nats://localhost:4222\"", Section::names)?;
    let (mut server, mut login) = (NatsOptions::new(""), Login::default());
    for url in urls.iter() {
        server = server.url(login.url(context, url)?);
    }
    let logins: Vec<_> = ["user", "token", "credentials_file"].into_iter().filter(|key| section.has(key)).collect();
    if let [first, second, ..] = logins[..] {
        return Err(section.flaw_at(second, format_args!("`{first}` and `{second}` are two logins")).hint("keep one"));
    }
    if let Some((user, password)) = login.user_and_password(context, section)? {
        server = server.user_and_password(user, password);
    }
    if let Some(token) = section.text("token")? {
        server = server.token(login.field(context, &token)?);
    }
    if let Some(path) = context.file(section, "ca_file")? {
        server = server.tls_ca_file(path);
    }
    let mut file = |key| section.text(key)?.map(|path| login.file(context, &path, false)).transpose();
    if let Some(path) = file("credentials_file")? {
        server = server.credentials_file(path);
    }
    server = match (file("certificate_file")?, file("key_file")?) {
        (Some(certificate), Some(key)) => server.tls_client_certificate(certificate, key),
        (None, None) => server,
        _ => {
            return Err(
                SpannedError::new(&section.span, "`certificate_file` and `key_file` go together").hint("give both")
            );
        }
    };
    // Whatever the URL's scheme, a login off loopback insists on TLS.
    let route = || {
        let servers = server.servers().map_err(ConnectorError::invalid)?;
        Ok(Route { servers, protection: Protection::Verified, has_login: !logins.is_empty() })
    };
    Ok(if login.admit(context, section, &urls, route)? { server.allow_cleartext() } else { server })
}
