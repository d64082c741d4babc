//! The keys that a Kafka source and a Kafka sink share.

use keyweir_connectors::kafka::check_property;

use super::error::{Fault, Faults};
use super::parts::Surroundings;
use super::section::{Located, Section};

/// The properties that name a file.
const FILES: &[&str] =
    &["ssl.ca.location", "ssl.certificate.location", "ssl.key.location", "ssl.crl.location", "ssl.keystore.location"];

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
        let (mut properties, mut faults) = (Vec::new(), Faults::default());
        for (name, value) in table.map(|table| table.dotted_settings()).transpose()?.unwrap_or_default() {
            properties.extend(faults.note(property(&name, &value, surroundings)).map(|value| (name, value)));
        }
        faults.check()?;
        Ok(Self {
            place: format!("{} at {}", topic.value, brokers.value),
            brokers: surroundings.expand(&brokers)?.value,
            name: surroundings.expand(&topic)?.value,
            properties,
        })
    }
}

fn property(name: &str, written: &Located<String>, surroundings: &mut Surroundings) -> Result<String, Fault> {
    // The sink's description has this one property.
    let expand = if name == "transactional.id" { Surroundings::expand } else { Surroundings::expand_credential };
    let value = expand(surroundings, written)?;
    // Where a stored job is read without its secrets, what stands for one is no fit value for a number or a choice.
    // So a secret is left to the connector, which checks every property before it connects.
    if value.value == written.value {
        check_property(name, &value).map_err(|error| written.fault(error))?;
    }
    if FILES.contains(&name) && value.value != "probe" {
        return Ok(surroundings.paths.locate(&value)?.to_string_lossy().into_owned());
    }
    Ok(value.value)
}
