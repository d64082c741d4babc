//! Which topic, on which brokers, and the settings of the clients that reach it.

use std::collections::BTreeMap;
use std::fmt;

use keyweir_bus::HostPort;
use rdkafka::ClientConfig;
use rdkafka::error::KafkaError;

use super::oauth;
use crate::ConnectorError;
use crate::format::quote;
use crate::route::{Protection, Route};

/// What librdkafka would do otherwise, unless a property says so.
const DEFAULTS: &[(&str, &str)] = &[
    ("client.id", "keyweir"),
    // A misspelt topic must be an error.
    ("allow.auto.create.topics", "false"),
    ("reconnect.backoff.max.ms", "1000"),
    ("topic.metadata.refresh.interval.ms", "30000"),
    ("enable.metrics.push", "false"),
];

const OWN_OFFSETS: &str = "offsets are kept with the job's state, and `start` says where a new job begins";
const EXACTLY_ONCE: &str = "exactly once rests on it";
const RUNS_CODE: &str = "it would load a library or run a command";

/// The properties that aren't the user's to set, each with the values that change nothing, and the reason.
const RESERVED: &[(&str, &[&str], &str)] = &[
    ("bootstrap.servers", &[], "use `brokers`"),
    ("metadata.broker.list", &[], "use `brokers`"),
    ("enable.auto.commit", &["false"], OWN_OFFSETS),
    ("auto.commit.enable", &[], OWN_OFFSETS),
    ("auto.offset.reset", &["error"], OWN_OFFSETS),
    ("enable.partition.eof", &["true"], "it tells when a partition is idle"),
    ("check.crcs", &["true"], "without it a damaged record would be read as it is"),
    ("isolation.level", &["read_committed"], EXACTLY_ONCE),
    ("enable.idempotence", &["true"], EXACTLY_ONCE),
    ("acks", &["all", "-1"], EXACTLY_ONCE),
    ("request.required.acks", &["all", "-1"], EXACTLY_ONCE),
    ("sasl.oauthbearer.extensions", &[], "Keyweir's client can't send extensions"),
    ("plugin.library.paths", &[], RUNS_CODE),
    ("ssl.engine.location", &[], RUNS_CODE),
    ("ssl.providers", &[], RUNS_CODE),
    ("sasl.kerberos.kinit.cmd", &[], RUNS_CODE),
];

/// Checks one of librdkafka's properties, without connecting.
pub fn check_property(name: &str, value: &str) -> Result<(), ConnectorError> {
    // librdkafka also takes a topic's properties with this in front.
    let plain = name.trim_start_matches("topic.");
    if let Some((.., why)) = RESERVED.iter().find(|(known, allowed, _)| *known == plain && !allowed.contains(&value)) {
        return Err(ConnectorError::invalid(format!("the Kafka property {} can't be changed: {why}", quote(name))));
    }
    if oauth::PROPERTIES.contains(&name) {
        return Ok(());
    }
    ClientConfig::new().set(name, value).create_native_config().map(drop).map_err(|error| {
        ConnectorError::invalid(format!("the Kafka property {} is wrong: {}", quote(name), without_value(&error)))
    })
}

/// Where a login among `properties` goes first. The brokers that these name are sent it too.
///
/// librdkafka sends none by default, and checks certificates, so only a property can take the protection away.
pub fn route(brokers: &str, properties: &[(String, String)]) -> Result<Route, ConnectorError> {
    let server = |broker: &str| {
        let protocol = broker.split_once("://").filter(|(it, _)| it.chars().all(|it| it.is_alphabetic() || it == '_'));
        let server = protocol.map_or(broker, |(_, rest)| rest).parse::<HostPort>();
        server.map(|server| server.or_port(9092)).map_err(ConnectorError::invalid)
    };
    let mut servers: Vec<_> =
        brokers.split([',', ' ']).filter(|broker| !broker.is_empty()).map(server).collect::<Result<_, _>>()?;
    let last = |wanted: &str| properties.iter().rfind(|(name, _)| name == wanted).map(|(_, it)| it.as_str());
    servers.extend(super::oauth::route(&last)?.into_iter().flat_map(|tokens| tokens.servers));
    // A property may be written twice, with quotes and without.
    let values = |wanted| properties.iter().filter(move |(name, _)| name == wanted).map(|(_, it)| it.to_lowercase());
    let is_verified = values("security.protocol").next().is_some()
        && values("security.protocol").all(|protocol| protocol == "ssl" || protocol == "sasl_ssl")
        && values("enable.ssl.certificate.verification").all(|value| value == "true")
        && values("ssl.endpoint.identification.algorithm").all(|value| value == "https");
    let protection = if is_verified { Protection::Verified } else { Protection::Waived };
    Ok(Route { servers, protection, has_login: values("sasl.username").next().is_some() })
}

/// An error of configuration displays the value, which may be a password.
pub(super) fn without_value(error: &KafkaError) -> String {
    match error {
        KafkaError::ClientConfig(_, cause, ..) | KafkaError::ClientCreation(cause) => cause.trim().to_owned(),
        other => other.to_string(),
    }
}

/// It has no `Debug`, since properties hold passwords.
#[derive(Clone)]
pub(super) struct Topic {
    pub brokers: String,
    pub name: String,
    pub properties: BTreeMap<String, String>,
}

impl Topic {
    pub fn new(brokers: String, name: String) -> Self {
        Self { brokers, name, properties: BTreeMap::new() }
    }

    pub fn property(&self, name: &str) -> Option<&str> {
        self.properties.get(name).map(String::as_str)
    }

    /// Whether its clients log in with tokens, which they get only while they are polled.
    pub fn has_oauth(&self) -> Result<bool, ConnectorError> {
        Ok(oauth::route(&|name| self.property(name))?.is_some())
    }

    /// The settings of a client that has no group and no transactions. Properties win over `defaults`.
    pub fn config(&self, defaults: &[(&str, &str)]) -> Result<ClientConfig, ConnectorError> {
        let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || matches!(byte, b'.' | b'_' | b'-');
        if !(1..=249).contains(&self.name.len()) || !self.name.bytes().all(is_allowed) {
            return Err(ConnectorError::invalid(format!(
                "{} can't name a Kafka topic; use 1 to 249 letters, digits, dots, hyphens and underscores",
                quote(&self.name)
            )));
        }
        if self.brokers.trim_matches([' ', ',']).is_empty() {
            return Err(ConnectorError::invalid("no Kafka broker is named; write one as host:port"));
        }
        let mut config = ClientConfig::new();
        for (name, value) in DEFAULTS.iter().chain(defaults) {
            config.set(*name, *value);
        }
        // The OpenSSL that is built in doesn't know where this system keeps its certificates.
        if self.property("ssl.ca.pem").is_none() {
            config.set("ssl.ca.location", "probe");
        }
        for (name, value) in &self.properties {
            check_property(name, value)?;
            if !oauth::PROPERTIES.contains(&name.as_str()) {
                config.set(name, value);
            }
        }
        self.has_oauth()?;
        config.set("bootstrap.servers", &self.brokers).remove("group.id").remove("transactional.id");
        Ok(config)
    }
}

impl fmt::Display for Topic {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "the Kafka topic `{}` at {}", self.name, self.brokers)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_property_that_is_unknown_or_would_break_the_guarantee_is_refused() {
        for (name, value) in [("linger.ms", "20"), ("isolation.level", "read_committed"), ("acks", "all")] {
            assert_eq!(check_property(name, value), Ok(()));
        }
        let refusals = [
            ("lingre.ms", "20", "No such"),
            ("compression.type", "brotli", "brotli"),
            ("isolation.level", "read_uncommitted", "exactly once"),
            ("topic.auto.offset.reset", "latest", "`start`"),
            ("sasl.oauthbearer.extensions", "a=b", "extensions"),
            ("plugin.library.paths", "none", "load a library"),
        ];
        for (name, value, words) in refusals {
            let error = check_property(name, value).unwrap_err().to_string();
            assert!(error.contains(name) && error.contains(words), "{error}");
        }
        assert!(!check_property("sasl.pasword", "hunter2").unwrap_err().to_string().contains("hunter2"));
    }
}
