//! A result's values as the types that a schema asks for. They have been through JSON, so times and bytes are text.

use keyweir_state::{Blob, Decimal, Timestamp, Value};

use crate::format::quote;

pub(super) fn misfit(value: &Value, wanted: &str) -> String {
    format!("{} is not {wanted}", quote(&value.to_json()))
}

pub(super) fn inside<T>(field: &str, outcome: Result<T, String>) -> Result<T, String> {
    outcome.map_err(|cause| format!("{field}: {cause}"))
}

pub(super) fn unknown_field(name: &str) -> String {
    format!("the schema has no field {}", quote(name))
}

pub(super) fn truth(value: &Value) -> Result<bool, String> {
    if let Value::Bool(truth) = value { Ok(*truth) } else { Err(misfit(value, "true or false")) }
}

pub(super) fn number(value: &Value) -> Result<Decimal, String> {
    match value {
        Value::Number(number) => Ok(*number),
        other => other.to_string().parse().map_err(|_| misfit(value, "a number")),
    }
}

pub(super) fn whole<T: TryFrom<i128>>(value: &Value) -> Result<T, String> {
    let whole = Some(number(value)?).filter(|it| it.scale() == 0).and_then(|it| it.mantissa().try_into().ok());
    whole.ok_or_else(|| misfit(value, &format!("a whole number of {} bits", 8 * size_of::<T>())))
}

pub(super) fn text(value: &Value) -> Result<String, String> {
    if value.is_null() { Err(misfit(value, "text")) } else { Ok(value.to_string()) }
}

pub(super) fn bytes(value: &Value) -> Result<Vec<u8>, String> {
    text(value).map(|text| Blob::parse(&text).map_or_else(|| text.into_bytes(), |blob| blob.to_vec()))
}

pub(super) fn time(value: &Value) -> Result<Timestamp, String> {
    let text = value.to_string();
    let spelt = [text.clone(), format!("{text}Z"), format!("{text}T00:00:00Z"), format!("1970-01-01T{text}Z")];
    spelt.iter().find_map(|text| text.parse().ok()).ok_or_else(|| misfit(value, "a time"))
}

pub(super) fn items(value: &Value) -> Result<&[Value], String> {
    if let Value::List(items) = value { Ok(items) } else { Err(misfit(value, "a list")) }
}

pub(super) fn fields(value: &Value) -> Result<impl Iterator<Item = (&str, &Value)>, String> {
    let Value::Object(fields) = value else { return Err(misfit(value, "an object")) };
    Ok(fields.iter().map(|(name, value)| (name.as_str(), value)))
}

/// An object of a map's entries, in an order that is the same each time.
pub(super) fn sorted(entries: impl Iterator<Item = (String, Value)>) -> Value {
    let mut entries: Box<[(compact_str::CompactString, _)]> =
        entries.map(|(name, value)| (name.into(), value)).collect();
    entries.sort();
    Value::Object(entries)
}
