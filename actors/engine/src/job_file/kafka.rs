//! The keys that a Kafka source and a Kafka sink share.

use keyweir_connectors::checks::{check_kafka_property, kafka_route};

use super::error::{Fault, Faults};
use super::login::Login;
use super::parts::Surroundings;
use super::permissions::Trust;
use super::section::{Located, Section};

/// The properties that name a file.
const FILES: &[&str] =
    &["ssl.ca.location", "ssl.certificate.location", "ssl.key.location", "ssl.crl.location", "ssl.keystore.location"];

/// The properties by which a client logs in to a broker.
const LOGINS: &[&str] = &[
    "sasl.username",
    "sasl.password",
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

pub(super) struct Topic {
    /// Where it is, as the file wrote it.
    pub place: String,
    pub brokers: String,
    pub name: String,
    pub properties: Vec<(String, String)>,
}

impl Topic {
    pub fn read(section: &Section<'_>, surroundings: &mut Surroundings) -> Result<Self, Faults> {
        let brokers = section.require("brokers", "\"localhost:9092\"", Section::names)?;
        let brokers = brokers.with(brokers.iter().map(|broker| broker.as_str()).collect::<Vec<_>>().join(","));
        if brokers.is_empty() {
            return Err(brokers.fault("`brokers` names no broker").hint("name one, as host:port").into());
        }
        let topic = section.require("topic", "\"trades\"", Section::text)?;
        let table = section.table("properties", "{ \"security.protocol\" = \"ssl\" }")?;
        let (mut properties, mut login, mut faults) = (Vec::new(), Login::default(), Faults::default());
        for (name, value) in table.map(|table| table.dotted_settings()).transpose()?.unwrap_or_default() {
            properties
                .extend(faults.note(property(&name, &value, &mut login, surroundings)).map(|value| (name, value)));
        }
        faults.check()?;
        let servers = surroundings.expand(&brokers)?.value;
        if login.has_secret() && surroundings.access.trust == Trust::Submitted {
            login.admit(surroundings, section, &brokers, || kafka_route(&servers, &properties))?;
        }
        Ok(Self {
            place: format!("{} at {}", topic.value, brokers.value),
            brokers: servers,
            name: surroundings.expand(&topic)?.value,
            properties,
        })
    }
}

fn property(
    name: &str,
    written: &Located<String>,
    login: &mut Login,
    surroundings: &mut Surroundings,
) -> Result<String, Fault> {
    if surroundings.access.trust == Trust::Submitted && OWNER_ONLY.iter().any(|start| name.starts_with(start)) {
        return Err(written.fault(format_args!("a submitted job can't set `{name}`")).hint("log in with SCRAM or TLS"));
    }
    // Where a stored job is read without its secrets, what stands for one is no fit value for a number or a choice.
    // So a secret is left to the connector, which checks every property before it connects.
    if !written.contains("${") {
        check_kafka_property(name, written).map_err(|error| written.fault(error))?;
    }
    let path = match (LOGINS.contains(&name), FILES.contains(&name)) {
        (true, true) => login.file(surroundings, written, true)?,
        (true, false) => return login.field(surroundings, written),
        (false, is_file) => {
            // The sink's description has this one property.
            let value = surroundings.expand_as(written, name != "transactional.id")?;
            if !is_file || value.value == "probe" {
                return Ok(value.value);
            }
            surroundings.paths.locate(&value)?
        }
    };
    Ok(path.to_string_lossy().into_owned())
}
