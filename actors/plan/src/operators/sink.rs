//! A job file's sinks.

use std::fmt;
use std::time::Duration;

use keyweir_behaviours::query::Schedule;
use keyweir_state::Span;
use serde::{Deserialize, Serialize};

use super::{Connector, KeyColumns, OperatorDefinition, StatePart, clause, is_engines_name};
use crate::settings::Section;
use crate::{Demand, Schema, SpannedError};

/// Writes whole records to a connector.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SinkOperator {
    /// Where, and in what format.
    pub connector: Connector,
    /// The key of each message, if it writes a broker's messages.
    pub key: Option<KeyColumns>,
    /// The key of the destination's rows, if it can replace and delete them.
    pub row_key: Option<KeyColumns>,
    /// Whether it lists its columns once, as a CSV file does.
    pub(crate) fixes_columns: bool,
}

impl SinkOperator {
    /// The keys that the plan reads. The rest are the connector's.
    pub(crate) const KEYS: &[&str] = &["type", "name", "from"];

    pub(crate) fn key(section: &Section<'_>) -> Result<Option<KeyColumns>, SpannedError> {
        section.has("key").then(|| KeyColumns::required(section)).transpose()
    }
}

impl OperatorDefinition for SinkOperator {
    fn type_name(&self) -> &str {
        &self.connector.type_name
    }

    fn demand(&self, _: &Demand) -> Demand {
        let record = if self.fixes_columns { Demand::every_column() } else { Demand::whole_record() };
        self.key.iter().fold(record, |demand, key| demand.and(&key.demand()))
    }

    fn output(&self, input: &Schema) -> Result<Schema, SpannedError> {
        self.key.iter().try_for_each(|key| key.bind(&input.layout).map(drop)).map(|()| input.clone())
    }
}

impl fmt::Display for SinkOperator {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("whole records")?;
        self.key.iter().try_for_each(|key| write!(formatter, ", keyed {key}"))
    }
}

/// The stage before a sink that turns an updating answer's changes into each key's row, or its deletion.
pub struct Upserts<'a> {
    /// The sink's key.
    pub key: &'a KeyColumns,
    /// The stage's name.
    pub stage: String,
    /// When it gives a key's row.
    pub schedule: Schedule,
}

/// Whether a sink's `time_format` asks for milliseconds since 1970.
pub fn writes_unix_ms(section: &Section<'_>) -> Result<bool, SpannedError> {
    Ok(section.choice("time_format", &["rfc3339", "unix_ms"])? == Some("unix_ms"))
}

/// Keeps each key's latest row in the job's own state.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TableSink {
    /// Its key.
    pub key: KeyColumns,
    /// Whether its times are numbers.
    pub writes_unix_ms: bool,
    /// How long a row lasts after its event time.
    pub expire: Option<Duration>,
}

impl TableSink {
    pub(crate) const TYPE: &str = "table";

    pub(crate) fn read(section: &Section<'_>) -> Result<Self, SpannedError> {
        section.choice("format", &["jsonl"])?;
        let name = section.require("name", "\"latest\"", Section::name)?;
        if is_engines_name(&name) {
            return Err(name.flaw(format_args!("a table can't be named `{}`", name.value)).hint("choose another name"));
        }
        let expire = section.positive_span("expire")?.map(|expire| expire.to_duration());
        Ok(Self { key: KeyColumns::required(section)?, writes_unix_ms: writes_unix_ms(section)?, expire })
    }
}

impl OperatorDefinition for TableSink {
    fn type_name(&self) -> &str {
        Self::TYPE
    }

    fn demand(&self, _: &Demand) -> Demand {
        self.key.demand().and(&Demand::whole_record())
    }

    fn output(&self, input: &Schema) -> Result<Schema, SpannedError> {
        self.key.bind(&input.layout).map(|_| input.clone())
    }

    fn state(&self) -> Vec<StatePart> {
        vec![StatePart::new(self, format!("the latest row, {}", self.key))]
    }
}

impl fmt::Display for TableSink {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let times = if self.writes_unix_ms { ", times as unix_ms" } else { "" };
        write!(formatter, "{}{times}{}", self.key, clause("expire", self.expire.map(Span::from)))
    }
}
