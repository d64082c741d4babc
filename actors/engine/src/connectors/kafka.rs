//! Kafka topics.

use keyweir_connectors::checks::{KAFKA_OAUTH_PROPERTIES, check_kafka_property, kafka_route};
use keyweir_connectors::kafka;
use keyweir_plan::settings::{Located, Section};
use keyweir_plan::{SpannedError, SpannedErrors};
use keyweir_state::Value;

use super::payloads::{Payloads, SinkPayloads};
use super::sink::{self, ResultShape, SinkConnector};
use super::source::SourceConnector;
use super::{ConnectorType, End};
use crate::access::login::Login;
use crate::access::{ConnectorContext, Trust};

pub(super) const CONNECTOR: ConnectorType = ConnectorType {
    name: "kafka",
    source: Some(End {
        keys: &[
            "brokers",
            "topic",
            "properties",
            "start",
            "stop",
            "skip_gaps",
            "columns",
            "schema",
            "registry",
            "message",
        ],
        read: source,
    }),
    sink: Some(End {
        keys: &[
            "brokers",
            "topic",
            "properties",
            "key",
            "allow_repeats",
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
    let TopicKeys { place, brokers, name, properties } = TopicKeys::read(section, context)?;
    let mut source = kafka::source(brokers, name).start(section.parsed("start")?.unwrap_or_default());
    source = source.property("group.id", format!("keyweir-{}", context.job));
    source = properties.into_iter().fold(source, |source, (name, value)| source.property(name, value));
    if section.choice("stop", &["never", "end"])? == Some("end") {
        source = source.stop_at_end();
    }
    if section.flag("skip_gaps")? {
        source = source.skip_gaps();
    }
    let payloads = Payloads::read(section, context)?;
    Ok(SourceConnector::new(
        section,
        place,
        Box::new(move |rows| {
            payloads.source(rows, |format| source.clone().format(format), |format| source.clone().format(format))
        }),
    )?)
}

fn sink(section: &Section<'_>, context: &mut ConnectorContext) -> Result<SinkConnector, SpannedErrors> {
    let TopicKeys { place, brokers, name, properties } = TopicKeys::read(section, context)?;
    let allows_repeats = section.flag("allow_repeats")?;
    let payloads = SinkPayloads::read(section, context, &name)?;
    let connect: sink::MakeSink = Box::new(move |ResultShape { encoding, key, .. }| {
        let sink = kafka::sink::<Value>(&brokers, &name).encoding(encoding);
        let sink = if allows_repeats { sink.allow_repeats() } else { sink };
        let sink = properties.iter().fold(sink, |sink, (name, value)| sink.property(name, value));
        payloads.sink(key.into_iter().fold(sink, |sink, key| sink.try_key(move |result| key.of(result))))
    });
    Ok(SinkConnector { can_upsert: true, ..SinkConnector::of_messages(section, format!("kafka {place}"), connect)? })
}

/// The properties that name a file.
const FILES: &[&str] = &[
    "ssl.ca.location",
    "ssl.certificate.location",
    "ssl.key.location",
    "ssl.crl.location",
    "ssl.keystore.location",
    "https.ca.location",
];

/// The properties by which a client logs in to a broker.
const LOGINS: &[&str] = &[
    "sasl.username",
    "sasl.password",
    "sasl.oauthbearer.client.id",
    "sasl.oauthbearer.client.secret",
    "ssl.certificate.location",
    "ssl.certificate.pem",
    "ssl.key.location",
    "ssl.key.password",
    "ssl.key.pem",
    "ssl.keystore.location",
    "ssl.keystore.password",
];

/// How the properties start that log in with the machine's own files or identity, or call another server.
const OWNER_ONLY: &[&str] = &["sasl.kerberos.", "sasl.oauthbearer.", "https."];

struct TopicKeys {
    /// Where it is, as the file wrote it.
    pub place: String,
    pub brokers: String,
    pub name: String,
    pub properties: Vec<(String, String)>,
}

impl TopicKeys {
    pub fn read(section: &Section<'_>, context: &mut ConnectorContext) -> Result<Self, SpannedErrors> {
        let brokers = section.require("brokers", "\"localhost:9092\"", Section::names)?;
        let brokers = brokers.with(brokers.iter().map(|broker| broker.as_str()).collect::<Vec<_>>().join(","));
        if brokers.is_empty() {
            return Err(brokers.flaw("`brokers` names no broker").hint("name one, as host:port").into());
        }
        let topic = section.require("topic", "\"trades\"", Section::text)?;
        let table = section.table("properties", "{ \"security.protocol\" = \"ssl\" }")?;
        let (mut properties, mut login, mut flaws) = (Vec::new(), Login::default(), SpannedErrors::default());
        for (name, value) in table.map(|table| table.dotted_settings()).transpose()?.unwrap_or_default() {
            properties.extend(flaws.note(property(&name, &value, &mut login, context)).map(|value| (name, value)));
        }
        flaws.check()?;
        let servers = context.expand(&brokers)?.value;
        if login.has_secret() && context.access.trust == Trust::Submitted {
            login.admit(context, section, &brokers, || kafka_route(&servers, &properties))?;
        }
        Ok(Self {
            place: format!("{} at {}", topic.value, brokers.value),
            brokers: servers,
            name: context.expand(&topic)?.value,
            properties,
        })
    }
}

fn property(
    name: &str,
    written: &Located<String>,
    login: &mut Login,
    context: &mut ConnectorContext,
) -> Result<String, SpannedError> {
    let is_owners = OWNER_ONLY.iter().any(|start| name.starts_with(start)) && !KAFKA_OAUTH_PROPERTIES.contains(&name);
    if context.access.trust == Trust::Submitted && is_owners {
        return Err(written
            .flaw(format_args!("a submitted job can't set `{name}`"))
            .hint("log in with SCRAM, TLS or OAuth's client credentials"));
    }
    // Where a stored job is read without its secrets, what stands for one is no fit value for a number or a choice.
    // So a secret is left to the connector, which checks every property before it connects.
    if !written.contains("${") {
        check_kafka_property(name, written).map_err(|error| written.flaw(error))?;
    }
    let path = match (LOGINS.contains(&name), FILES.contains(&name)) {
        (true, true) => login.file(context, written, true)?,
        (true, false) => return login.field(context, written),
        (false, is_file) => {
            // The sink's description has this one property.
            let value = context.expand_as(written, name != "transactional.id")?;
            if !is_file || value.value == "probe" {
                return Ok(value.value);
            }
            context.paths.locate(&value)?
        }
    };
    Ok(path.to_string_lossy().into_owned())
}
