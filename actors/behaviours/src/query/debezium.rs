//! Reads Debezium's change events. The PostgreSQL source gives the same, with the names of the `key` and of the
//! `unchanged` columns, and with `snapshot_start` and `snapshot_end` as further values of `op`.

use base64::prelude::{BASE64_STANDARD, Engine};
use compact_str::CompactString;
use keyweir_state::{Decimal, Value};

use super::TableEvent;
use crate::Reject;

/// What stands for a large value that an update left alone: in text, and in bytes.
const UNAVAILABLE: [&str; 2] = ["__debezium_unavailable_value", "X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ=="];

fn items(value: Option<&Value>) -> &[Value] {
    if let Some(Value::List(items)) = value { items } else { &[] }
}

fn names(value: Option<&Value>) -> Vec<CompactString> {
    items(value).iter().map(|name| name.to_string().into()).collect()
}

/// Kafka Connect puts a value beside its schema, unless it is told not to.
fn payload(message: &Value) -> &Value {
    message.field("payload").filter(|_| message.field("schema").is_some()).unwrap_or(message)
}

impl TableEvent {
    /// The event that `message` is, if it is about rows. A row is known by the columns of `key`, or else by the message's.
    pub fn of_debezium(message: &Value, message_key: &Value, key: &[String]) -> Result<Option<Self>, Reject> {
        let event = payload(message);
        let op = event.field("op").ok_or_else(|| Reject::new("it has no `op`, as Debezium's change events do"))?;
        let is_deletion = match op.to_string().as_str() {
            "c" | "r" | "u" => false,
            "d" => true,
            "t" => return Ok(Some(Self::Truncate)),
            "snapshot_start" => return Ok(Some(Self::SnapshotStart)),
            "snapshot_end" => return Ok(Some(Self::SnapshotEnd)),
            "m" => return Ok(None),
            other => return Err(Reject::new(format_args!("its `op` is `{other}`, and not c, r, u, d or t"))),
        };
        let [before, after] = ["before", "after"].map(|side| row(message, side));
        let mut unchanged = names(event.field("unchanged"));
        if let Value::Object(fields) = &after {
            let is_unavailable =
                |value: &Value| matches!(value, Value::Text(text) if UNAVAILABLE.contains(&text.as_str()));
            unchanged.extend(fields.iter().filter(|(_, value)| is_unavailable(value)).map(|(name, _)| name.clone()));
        } else if !is_deletion {
            return Err(Reject::new("it has no row in `after`"));
        }
        let columns = key_columns(key, event, message_key);
        let key_of = |row: &Value| {
            if columns.is_empty() {
                return Some(message_key.clone()).filter(|key| !key.is_null());
            }
            let part = |name: &CompactString| if unchanged.contains(name) { &before } else { row }.field(name).cloned();
            columns.iter().map(|name| part(name).filter(|part| !part.is_null())).collect::<Option<_>>().map(Value::List)
        };
        let missing = || match columns.join(", ") {
            none if none.is_empty() => Reject::new("its message has no key; name the table's own with `key`"),
            columns => Reject::new(format_args!("its row lacks a column of its key ({columns})")),
        };
        if is_deletion {
            return key_of(&before).map(|key| Some(Self::Delete(key))).ok_or_else(missing);
        }
        let key = key_of(&after).ok_or_else(missing)?;
        Ok(Some(Self::Put { old_key: key_of(&before).unwrap_or_else(|| key.clone()), key, row: after, unchanged }))
    }
}

/// There are none if only a binary key tells the rows apart.
fn key_columns(stated: &[String], event: &Value, message_key: &Value) -> Vec<CompactString> {
    match (stated, names(event.field("key")), message_key) {
        ([], own, Value::Text(text)) if own.is_empty() => match serde_json::from_str(text).as_ref().map(payload) {
            Ok(Value::Object(fields)) => fields.iter().map(|(name, _)| name.clone()).collect(),
            _ => own,
        },
        ([], own, _) => own,
        _ => stated.iter().map(Into::into).collect(),
    }
}

/// The row `before` or `after`. Its decimals are digits in base 64, which only its schema tells from text.
fn row(message: &Value, side: &str) -> Value {
    fn member<'a>(schema: Option<&'a Value>, name: &str) -> Option<&'a Value> {
        items(schema?.field("fields"))
            .iter()
            .find(|it| matches!(it.field("field"), Some(Value::Text(own)) if own == name))
    }
    let mut row = payload(message).field(side).cloned().unwrap_or_default();
    if let (Value::Object(fields), schema @ Some(_)) = (&mut row, member(message.field("schema"), side)) {
        for (name, value) in fields {
            if let Some(number) = member(schema, name).and_then(|schema| decimal(value, schema)) {
                *value = number.into();
            }
        }
    }
    row
}

fn decimal(value: &Value, schema: &Value) -> Option<Decimal> {
    let (digits, scale) = match schema.field("name")?.to_string().as_str() {
        "org.apache.kafka.connect.data.Decimal" => (value, schema.reach("parameters.scale")?),
        "io.debezium.data.VariableScaleDecimal" => (value.field("value")?, value.field("scale")?),
        _ => return None,
    };
    let Value::Text(digits) = digits else { return None };
    Decimal::from_be_bytes(&BASE64_STANDARD.decode(digits).ok()?, scale.to_string().parse().ok()?)
}
