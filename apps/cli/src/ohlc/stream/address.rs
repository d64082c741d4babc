//! Reads and writes the topic or the stream that an argument names.

use std::path::Path;

use keyweir::format::Encoding;
use keyweir::kafka::Start;
use keyweir::{ConnectorError, Input, MessageFormat, Pipeline, Stream, kafka, kinesis};
use keyweir_trading::{Candle, Trade, TradeFormat};
use percent_encoding::percent_decode_str;

use super::Service;

impl Service {
    fn form(self) -> &'static str {
        match self {
            Self::Kafka => "kafka://HOST:PORT/TOPIC",
            Self::Kinesis => "kinesis://STREAM",
        }
    }
}

/// `kafka://BROKERS/TOPIC?PROPERTY=VALUE` or `kinesis://STREAM?region=REGION&endpoint=URL`. An input may have `start`.
pub struct Address {
    pub service: Service,
    brokers: String,
    /// The topic's, or the stream's.
    pub name: String,
    start: Option<Start>,
    allows_cleartext: bool,
    settings: Vec<(String, String)>,
}

impl Address {
    /// An address of `service` that leads nowhere.
    pub fn blank(service: Service) -> Option<Self> {
        Some(Self::of(service, "", ""))
    }

    fn of(service: Service, brokers: &str, name: &str) -> Self {
        Self {
            service,
            brokers: brokers.to_owned(),
            name: name.to_owned(),
            start: None,
            allows_cleartext: false,
            settings: Vec::new(),
        }
    }

    /// It is `None` for the path of a file. No message quotes a setting's value, which may be a password.
    pub fn parse(argument: &Path) -> Result<Option<Self>, ConnectorError> {
        let Some((service, rest)) = Service::named_by(argument) else { return Ok(None) };
        let (place, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (brokers, name) = match (service, place.split_once('/')) {
            (Service::Kafka, Some((brokers, topic))) if !brokers.is_empty() && !topic.is_empty() => (brokers, topic),
            (Service::Kinesis, None) if !place.is_empty() => ("", place),
            _ => return Err(ConnectorError::invalid(format!("`{place}` is not an address; write {}", service.form()))),
        };
        let mut address = Self::of(service, brokers, name);
        for setting in query.split('&').filter(|setting| !setting.is_empty()) {
            let wrong = |how: String| ConnectorError::invalid(format!("in the address of `{name}`, {how}"));
            let (key, value) =
                setting.split_once('=').ok_or_else(|| wrong("a setting is not NAME=VALUE".to_owned()))?;
            let value = percent_decode_str(value).decode_utf8_lossy().into_owned();
            match (service, key) {
                (_, "start") => address.start = Some(value.parse().map_err(|cause| wrong(format!("start: {cause}")))?),
                (Service::Kinesis, "allow_cleartext") => {
                    address.allows_cleartext =
                        value.parse().map_err(|_| wrong("allow_cleartext must be true or false".to_owned()))?;
                }
                (Service::Kafka, _) | (_, "region" | "endpoint") => address.settings.push((key.to_owned(), value)),
                _ => {
                    return Err(wrong(format!(
                        "`{key}` is not a setting; use region, endpoint, allow_cleartext or start"
                    )));
                }
            }
        }
        Ok(Some(address))
    }

    /// As [`Address::parse`], for `--out`.
    pub fn parse_output(argument: &Path) -> Result<Option<Self>, ConnectorError> {
        match Self::parse(argument)? {
            Some(Self { start: Some(_), .. }) => Err(ConnectorError::invalid("--out has no `start`; leave it out")),
            address => Ok(address),
        }
    }

    pub fn is_same(&self, other: &Self) -> bool {
        let is_same_account = self.service == Service::Kafka || self.settings == other.settings;
        (self.service, &self.brokers, &self.name) == (other.service, &other.brokers, &other.name) && is_same_account
    }

    /// Reads a trade from each message. Unless it `follows`, a topic is read up to where it ends now.
    pub fn read(&self, pipeline: &Pipeline, format: TradeFormat, follows: bool) -> Input<Trade> {
        let (format, start, settings) =
            (MessageFormat::json(format), self.start.unwrap_or_default(), self.settings.iter());
        match self.service {
            Service::Kafka => {
                let source = kafka::source(&self.brokers, &self.name).start(start);
                let source = settings.fold(source, |source, (name, value)| source.property(name, value));
                pipeline.read(if follows { source } else { source.stop_at_end() }.format(format))
            }
            Service::Kinesis => {
                let source = settings.fold(kinesis::source(&self.name).start(start), |source, (name, value)| {
                    if name == "region" { source.region(value) } else { source.endpoint(value) }
                });
                pipeline.read(if self.allows_cleartext { source.allow_cleartext() } else { source }.format(format))
            }
        }
    }

    /// Writes each candle as a message whose key is its symbol.
    pub fn write(&self, candles: Stream<Candle>, encoding: Encoding) {
        let (symbol, settings) = (|candle: &Candle| candle.symbol.to_string(), self.settings.iter());
        match self.service {
            Service::Kafka => {
                let sink = kafka::sink(&self.brokers, &self.name).encoding(encoding).key(symbol);
                candles.write(settings.fold(sink, |sink, (name, value)| sink.property(name, value)));
            }
            Service::Kinesis => {
                let sink = settings.fold(kinesis::encoded(&self.name, symbol, encoding), |sink, (name, value)| {
                    if name == "region" { sink.region(value) } else { sink.endpoint(value) }
                });
                candles.write(if self.allows_cleartext { sink.allow_cleartext() } else { sink });
            }
        }
    }
}
