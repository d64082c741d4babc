//! What every sink has: where it writes, and how its results are encoded.

use keyweir_behaviours::expression::{KeyFields, RowLayout};
use keyweir_connectors::Sink;
use keyweir_connectors::format::{Encoding, Syntax};
use keyweir_plan::SpannedError;
use keyweir_plan::operators::{KeyColumns, writes_unix_ms};
use keyweir_plan::settings::Section;
use keyweir_state::Value;

/// The keys of every type.
pub(super) const KEYS: &[&str] = &["format", "time_format"];

/// What a sink is told of its results, once the plan has them.
#[allow(dead_code, reason = "each connector uses a part")]
pub(super) struct ResultShape<'a> {
    /// It has the columns, if those are known.
    pub encoding: Encoding,
    pub columns: Vec<&'a str>,
    pub key: Option<MessageKey>,
}

pub(super) type MakeSink = Box<dyn Fn(ResultShape<'_>) -> Box<dyn Sink<Value>>>;

pub(crate) struct SinkConnector {
    /// Its type and where it writes, as the file wrote it.
    pub description: String,
    pub(super) syntax: Syntax,
    pub(super) encoding: Encoding,
    pub(super) has_message_key: bool,
    pub(super) can_upsert: bool,
    pub(super) connect: MakeSink,
}

impl SinkConnector {
    /// Reads the keys that every sink has. It writes the `usual` syntax unless they name another.
    pub(super) fn new(
        section: &Section<'_>,
        description: String,
        usual: Syntax,
        connect: MakeSink,
    ) -> Result<Self, SpannedError> {
        let syntax = section.parsed("format")?.unwrap_or(usual);
        let mut encoding = Encoding::new(syntax);
        if writes_unix_ms(section)? {
            encoding = encoding.unix_ms();
        }
        if section.flag("allow_formulas")? {
            encoding = encoding.allow_formulas();
        }
        Ok(Self {
            description: format!("{description} as {syntax}"),
            syntax,
            encoding,
            has_message_key: false,
            can_upsert: false,
            connect,
        })
    }

    /// A sink that writes each result as a broker's message, which has a key if the section has `key`.
    #[cfg(any(feature = "kafka", feature = "kinesis", feature = "nats"))]
    pub(super) fn of_messages(
        section: &Section<'_>,
        description: String,
        connect: MakeSink,
    ) -> Result<Self, SpannedError> {
        let sink = Self::new(section, description, Syntax::JsonLines, connect)?;
        Ok(Self { encoding: sink.encoding.allow_formulas(), has_message_key: true, ..sink })
    }

    /// The sink of whole records, with their `columns` if those are known.
    pub fn connect(
        &self,
        columns: Option<Vec<&str>>,
        key: Option<&KeyColumns>,
    ) -> Result<Box<dyn Sink<Value>>, SpannedError> {
        let key = key.map(|key| key.bind(&RowLayout::open([RowLayout::WHOLE])).map(MessageKey)).transpose()?;
        let encoding = columns.clone().into_iter().fold(self.encoding.clone(), Encoding::columns);
        Ok((self.connect)(ResultShape { encoding, columns: columns.unwrap_or_default(), key }))
    }
}

/// The fields that the sink's `key` names.
#[derive(Clone)]
pub(super) struct MessageKey(KeyFields);

#[allow(dead_code, reason = "only brokers have it")]
impl MessageKey {
    /// One field's text, or a JSON list of the texts of several. An error is the cause of a reject.
    pub fn of(&self, result: &Value) -> Result<String, String> {
        let key = self.0.key(std::slice::from_ref(result)).map_err(|reject| reject.to_string())?;
        Ok(match self.0.names() {
            [_] => key.to_string(),
            _ => Value::List(key.parts().map(Value::from).collect()).to_json(),
        })
    }
}
