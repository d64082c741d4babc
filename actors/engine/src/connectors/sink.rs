//! What every sink has: where it writes, and how its results are encoded.

use keyweir_behaviours::expression::{ColumnType, KeyFields, RowLayout, suggest};
use keyweir_connectors::Sink;
use keyweir_connectors::format::{ColumnKind, Encoding, Syntax};
use keyweir_plan::operators::{KeyColumns, writes_unix_ms};
use keyweir_plan::settings::{Located, Section};
use keyweir_plan::{Schema, SpannedError};
use keyweir_state::Value;

use super::format::{self, Envelope};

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
    /// The fields that its `path` names.
    pub(super) path_fields: Located<Vec<String>>,
}

impl SinkConnector {
    /// Reads the keys that every sink has. It writes the `usual` syntax unless they name another.
    pub(super) fn new(
        section: &Section<'_>,
        description: String,
        usual: Syntax,
        connect: MakeSink,
    ) -> Result<Self, SpannedError> {
        let syntax = format::syntax(section)?.unwrap_or(usual);
        let format = Envelope::of(section)?.map_or(syntax.to_string(), |it| it.to_string());
        let mut encoding = Encoding::new(syntax);
        if writes_unix_ms(section)? {
            encoding = encoding.unix_ms();
        }
        if section.flag("allow_formulas")? {
            encoding = encoding.allow_formulas();
        }
        Ok(Self {
            description: format!("{description} as {format}"),
            syntax,
            encoding,
            has_message_key: false,
            can_upsert: false,
            connect,
            path_fields: Located::default(),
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
        schema: &Schema,
        key: Option<&KeyColumns>,
    ) -> Result<Box<dyn Sink<Value>>, SpannedError> {
        let key = key.map(|key| key.bind(&RowLayout::open([RowLayout::WHOLE])).map(MessageKey)).transpose()?;
        let encoding = columns.clone().into_iter().fold(self.encoding.clone(), Encoding::columns);
        let is_known = |field: &&String| {
            columns.as_ref().is_none_or(|all| all.iter().any(|it| field == it || field.starts_with(&format!("{it}."))))
        };
        if let Some(field) = self.path_fields.iter().find(|field| !is_known(field)) {
            let flaw = self.path_fields.flaw(format_args!("the results have no field `{field}`"));
            return Err(flaw.hint(suggest(field, columns.into_iter().flatten())));
        }
        let kinds = schema.types().filter_map(|(name, it)| Some((name, kind(it)?)));
        let encoding = kinds.fold(encoding, |encoding, (name, kind)| encoding.kind(name, kind));
        Ok((self.connect)(ResultShape { encoding, columns: columns.unwrap_or_default(), key }))
    }
}

fn kind(column: ColumnType) -> Option<ColumnKind> {
    Some(match column {
        ColumnType::Truth => ColumnKind::Truth,
        ColumnType::Number | ColumnType::Interval => ColumnKind::Number,
        ColumnType::Text => ColumnKind::Text,
        ColumnType::Bytes => ColumnKind::Bytes,
        ColumnType::Date => ColumnKind::Date,
        ColumnType::Time => ColumnKind::Time,
        ColumnType::List => ColumnKind::List,
        ColumnType::Any | ColumnType::Object => return None,
    })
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
