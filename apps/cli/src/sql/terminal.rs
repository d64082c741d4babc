//! Rows as an aligned table, for a person at a terminal.

use std::io::Write;

use keyweir::{ConnectorError, Guarantee, Opened, Output, Sink, SinkWriter, Takeover, Value, async_trait};
use serde::{Deserialize, Serialize};
use unicode_width::UnicodeWidthStr;

pub struct AlignedTable;

#[derive(Serialize, Deserialize)]
struct Cell {
    column: String,
    text: String,
    is_number: bool,
}

/// Control characters are spelt out, so that they can't drive the terminal.
fn printable(text: &str) -> String {
    text.chars().map(|it| if it.is_control() { it.escape_default().to_string() } else { it.to_string() }).collect()
}

fn cells(row: &Value) -> Vec<Cell> {
    let Value::Object(fields) = row else { return Vec::new() };
    let cell = |(column, value): &(_, Value)| {
        let text = match value {
            Value::Null => String::new(),
            Value::Text(text) => text.to_string(),
            Value::Time(time) => time.to_string(),
            other => other.to_json(),
        };
        let is_number = text.parse::<keyweir::Decimal>().is_ok();
        Cell { column: printable(AsRef::<str>::as_ref(column)), text: printable(&text), is_number }
    };
    fields.iter().map(cell).collect()
}

#[async_trait]
impl Sink<Value> for AlignedTable {
    fn describe(&self) -> String {
        "standard output as an aligned table".to_owned()
    }

    fn guarantee(&self) -> Guarantee {
        Guarantee::AtLeastOnce
    }

    fn is_local(&self) -> bool {
        true
    }

    fn encode(&self, row: &Value, out: &mut Vec<u8>) -> Result<(), String> {
        serde_json::to_writer(out, &cells(row)).map_err(|error| error.to_string())
    }

    async fn open(&self, _: Takeover) -> Result<Opened, ConnectorError> {
        Ok(Opened::new(ColumnWidths::default()))
    }
}

/// Each column's name and width. Rows are shown as they come, so the header is repeated when a column has to grow.
#[derive(Clone, Default, PartialEq)]
struct ColumnWidths(Vec<(String, usize)>);

impl ColumnWidths {
    fn show(&mut self, rows: &[Vec<Cell>]) -> String {
        let before = self.clone();
        for Cell { column, text, .. } in rows.iter().flatten() {
            match self.0.iter_mut().find(|(name, _)| name == column) {
                Some((_, width)) => *width = text.width().max(*width),
                None => self.0.push((column.clone(), text.width().max(column.width()))),
            }
        }
        let mut lines = String::new();
        if *self != before {
            lines += &self.line(|name, _| (name.to_owned(), false));
            lines += &self.line(|_, width| ("-".repeat(width), false));
        }
        for row in rows {
            lines += &self.line(|name, _| {
                row.iter().find(|it| it.column == name).map(|it| (it.text.clone(), it.is_number)).unwrap_or_default()
            });
        }
        lines
    }

    /// `cell` gives a column's text, and whether that stands at the right.
    fn line(&self, cell: impl Fn(&str, usize) -> (String, bool)) -> String {
        let padded = |(name, width): &(String, usize)| {
            let (text, is_right) = cell(name, *width);
            let space = " ".repeat(width - text.width());
            if is_right { space + &text } else { text + &space }
        };
        format!("{}\n", self.0.iter().map(padded).collect::<Vec<_>>().join("  ").trim_end())
    }
}

#[async_trait]
impl SinkWriter for ColumnWidths {
    async fn write(&mut self, rows: &[Output<'_>], _: &[u8]) -> Result<Vec<u8>, ConnectorError> {
        let rows: Result<Vec<_>, _> = rows.iter().map(|row| serde_json::from_slice(row.bytes)).collect();
        let lines = self.show(&rows.map_err(|error| ConnectorError::failed(error.to_string()))?);
        let written = tokio::task::spawn_blocking(move || std::io::stdout().write_all(lines.as_bytes())).await;
        let written = written.unwrap_or_else(|error| Err(error.into()));
        written.map(|()| Vec::new()).map_err(|error| ConnectorError::failed(format!("standard output: {error}")))
    }
}

#[cfg(test)]
mod tests {
    use keyweir::display::object;

    use super::*;

    #[test]
    fn columns_line_up_and_the_header_comes_again_only_when_one_grows() {
        let row = |name: &str, count: i64| cells(&object([("name", name.into()), ("n", count.into())]));
        let mut widths = ColumnWidths::default();
        assert_eq!(widths.show(&[row("東京", 7), row("a", 12)]), "name  n\n----  --\n東京   7\na     12\n");
        assert_eq!(widths.show(&[row("b", 3)]), "b      3\n");
        assert_eq!(widths.show(&[row("\u{1b}", 3)]), "name    n\n------  --\n\\u{1b}   3\n");
    }
}
