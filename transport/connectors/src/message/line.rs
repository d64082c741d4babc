//! Spells a message as one line of a file, with the attributes that are wanted as fields, for a format to read.

use std::fmt::Write;

use keyweir_state::Value;

use super::Message;

/// Adds a JSON payload. The attributes come last, so they win over fields of the same name.
pub(super) fn json(payload: &str, message: &Message, wanted: &[String], out: &mut String) {
    for line in payload.split('\n') {
        out.extend([line, " "]);
    }
    out.pop();
    let mut attributes = wanted.iter().filter_map(|name| Some((name, message.value(name)?))).peekable();
    if attributes.peek().is_some() && payload.starts_with('{') && out.ends_with('}') {
        out.pop();
        let mut comma = if payload[1..].trim_start() == "}" { "" } else { "," };
        for (name, value) in attributes {
            let _ = write!(out, "{comma}{}:{}", Value::from(name.as_str()).to_json(), value.to_json());
            comma = ",";
        }
        out.push('}');
    }
    out.push('\n');
}

/// Adds a CSV payload. The attributes come first, where a row of the wrong width can't shift them.
pub(super) fn csv(payload: &str, message: &Message, wanted: &[String], delimiter: char, out: &mut String) {
    for name in wanted {
        let value = message.value(name).filter(|value| !value.is_null());
        out.push_str(&quoted(&value.map(|value| value.to_string()).unwrap_or_default()));
        out.push(delimiter);
    }
    out.extend([payload, "\n"]);
}

/// The header of the lines that [`csv`] makes.
pub(super) fn csv_header(wanted: &[String], columns: &[String], delimiter: char) -> String {
    wanted.iter().chain(columns).map(|name| quoted(name)).collect::<Vec<_>>().join(&delimiter.to_string()) + "\n"
}

fn quoted(text: &str) -> String {
    format!("\"{}\"", text.replace('"', "\"\""))
}
