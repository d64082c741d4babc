//! Writes the job files that commands and the page stand for.

use toml::{Table, Value};

/// A table of the keys that have a value.
pub fn table<const N: usize>(keys: [(&str, Option<Value>); N]) -> Value {
    Value::Table(keys.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?))).collect::<Table>())
}

pub fn query_stage(query: &str, emit: Option<&str>) -> Value {
    table([
        ("type", Some("sql".into())),
        ("name", Some("query".into())),
        // The line's end has it written as it was typed, on lines of its own.
        ("query", Some(format!("{query}\n").into())),
        ("emit", emit.map(Value::from)),
    ])
}
