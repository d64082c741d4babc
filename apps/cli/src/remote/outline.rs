//! JSON as an indented outline, for people. Fields keep their order, and numbers their digits.

use std::fmt;

use crate::columns::printable;

use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

/// An object's fields, in their order.
struct Fields<'a>(Vec<(String, &'a RawValue)>);

struct FieldsVisitor;

impl<'de> Visitor<'de> for FieldsVisitor {
    type Value = Fields<'de>;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Fields<'de>, A::Error> {
        std::iter::from_fn(|| map.next_entry().transpose()).collect::<Result<_, _>>().map(Fields)
    }
}

impl<'de> Deserialize<'de> for Fields<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(FieldsVisitor)
    }
}

pub fn outline(json: &RawValue) -> String {
    lines(json).unwrap_or_else(|line| vec![line]).join("\n")
}

/// The lines of an object or of a list that holds objects. Anything else is one line, which is given as the error.
fn lines(json: &RawValue) -> Result<Vec<String>, String> {
    let (text, mut out) = (json.get(), Vec::new());
    if let Ok(Fields(fields)) = serde_json::from_str(text) {
        for (name, value) in fields {
            match lines(value) {
                Ok(inner) => {
                    out.push(format!("{}:", printable(&name)));
                    out.extend(inner.iter().map(|line| format!("  {line}")));
                }
                Err(line) => out.push(format!("{}: {line}", printable(&name))),
            }
        }
    } else if let Ok(items) = serde_json::from_str::<Vec<&RawValue>>(text)
        && items.iter().any(|item| item.get().starts_with('{'))
    {
        for inner in items.into_iter().map(|item| lines(item).unwrap_or_else(|line| vec![line])) {
            out.extend((0..).zip(inner).map(|(index, line)| format!("{} {line}", if index == 0 { '-' } else { ' ' })));
        }
    }
    if out.is_empty() {
        let unquoted = serde_json::from_str::<String>(text).ok().filter(|text| !text.is_empty());
        return Err(printable(unquoted.as_deref().unwrap_or(text)));
    }
    Ok(out)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_outline_keeps_order_and_digits_and_spells_out_control_characters() {
        let json = r#"{"z":0.10000000000000000001,"a":[{"b":"x\u001b","c":{"d":[1,2]}},{}],"e":""}"#;
        let expected = "z: 0.10000000000000000001\na:\n  - b: x\\u{1b}\n    c:\n      d: [1,2]\n  - {}\ne: \"\"";
        assert_eq!(outline(serde_json::from_str(json).unwrap()), expected);
    }
}
