//! How results are written as lines of text.
//!
//! A result is first written as JSON, which gives every serde type names and values. A CSV row is made from that.

use serde::Serialize;

use super::cell::{Cell, Kind};
use super::{Syntax, json, quote};
use crate::Refusal;

/// How a sink writes results: JSON Lines or CSV. Decimals are bare numbers, and times are RFC 3339 in UTC.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Encoding {
    syntax: Syntax,
    columns: Option<Vec<String>>,
    unix_ms: bool,
    allow_formulas: bool,
}

impl Encoding {
    /// Writes this syntax.
    pub fn new(syntax: Syntax) -> Self {
        Self { syntax, columns: None, unix_ms: false, allow_formulas: false }
    }

    /// The columns of CSV, so that the header is written even with no results. Otherwise the first result's fields
    /// are the columns.
    pub fn columns(self, columns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { columns: Some(columns.into_iter().map(Into::into).collect()), ..self }
    }

    /// Writes times as milliseconds since 1970.
    pub fn unix_ms(self) -> Self {
        Self { unix_ms: true, ..self }
    }

    /// Leaves out the apostrophe before CSV text that a spreadsheet would run as a formula.
    pub fn allow_formulas(self) -> Self {
        Self { allow_formulas: true, ..self }
    }

    #[cfg(any(feature = "file", feature = "http"))]
    pub(crate) fn syntax(&self) -> Syntax {
        self.syntax
    }

    pub(crate) fn describe(&self) -> String {
        let mut text = self.syntax.to_string();
        if let (Syntax::Csv, Some(columns)) = (self.syntax, &self.columns) {
            text += &format!(" ({})", columns.join(", "));
        }
        text + if self.unix_ms { ", unix_ms" } else { "" } + if self.allow_formulas { ", formulas" } else { "" }
    }

    /// Adds what a [`LineWriter`] takes: the finished line, or JSON if only the writer will know the columns.
    pub(crate) fn encode<T: Serialize + ?Sized>(&self, result: &T, out: &mut Vec<u8>) -> Result<(), String> {
        let start = out.len();
        let mut done = json::write(result, self.unix_ms, out).map_err(|error| format!("it can't be written: {error}"));
        match (self.syntax, &self.columns) {
            (Syntax::JsonLines, _) => out.push(b'\n'),
            (Syntax::Csv, Some(columns)) if done.is_ok() => {
                let json = out.split_off(start);
                done = parse(&json).and_then(|result| self.write_row(result, columns, out));
            }
            (Syntax::Csv, _) => {}
        }
        done.inspect_err(|_| out.truncate(start))
    }

    /// Adds `result` as the payload of one message: a JSON value or a CSV row, with no header and no line end.
    #[doc(hidden)]
    pub fn encode_message<T: Serialize + ?Sized>(&self, result: &T, out: &mut Vec<u8>) -> Result<(), String> {
        let start = out.len();
        self.encode(result, out)?;
        if self.syntax == Syntax::Csv && self.columns.is_none() {
            let json = out.split_off(start);
            let result = parse(&json)?;
            self.write_row(result, &field_names(result), out)?;
        }
        out.pop();
        Ok(())
    }

    fn write_row(&self, result: Cell<'_>, columns: &[String], out: &mut Vec<u8>) -> Result<(), String> {
        if result.kind != Kind::Nested {
            self.write_cells([result], out);
            return Ok(());
        }
        if result.raw.starts_with('[') {
            self.write_cells(json::items(result.raw), out);
            return Ok(());
        }
        let mut cells = vec![Cell::default(); columns.len()];
        for (index, (name, value)) in json::entries(result.raw).enumerate() {
            cells[column_of(&name.text(), index, columns)?] = value;
        }
        self.write_cells(cells, out);
        Ok(())
    }

    fn write_cells<'a>(&self, cells: impl IntoIterator<Item = Cell<'a>>, out: &mut Vec<u8>) {
        let start = out.len();
        for (index, cell) in cells.into_iter().enumerate() {
            if index > 0 {
                out.push(b',');
            }
            match cell.kind {
                Kind::Number | Kind::Bool => out.extend_from_slice(cell.raw.as_bytes()),
                _ => self.write_text(&cell.text(), out),
            }
        }
        // A blank line would not be read back as a row.
        if out.len() == start {
            out.extend_from_slice(b"\"\"");
        }
        out.push(b'\n');
    }

    fn write_text(&self, text: &str, out: &mut Vec<u8>) {
        let guard = if !self.allow_formulas && could_be_formula(text) { "'" } else { "" };
        let is_padded = text.trim().len() != text.len();
        if is_padded || text.bytes().any(|byte| matches!(byte, b',' | b';' | b'\t' | b'"' | b'\n' | b'\r')) {
            out.extend_from_slice(format!("\"{guard}{}\"", text.replace('"', "\"\"")).as_bytes());
        } else {
            out.extend_from_slice(guard.as_bytes());
            out.extend_from_slice(text.as_bytes());
        }
    }
}

/// Where the field `name` goes, which is the one at `index` in its result.
fn column_of(name: &str, index: usize, columns: &[String]) -> Result<usize, String> {
    let in_order = columns.get(index).is_some_and(|column| column == name).then_some(index);
    in_order.or_else(|| columns.iter().position(|column| column == name)).ok_or_else(|| {
        let advice = "list every column beforehand, or write JSON Lines";
        format!("a result has the field {}, which is not among the CSV columns; {advice}", quote(name))
    })
}

fn could_be_formula(text: &str) -> bool {
    let is_number = || text.ends_with(|last: char| last.is_ascii_digit()) && text.parse::<f64>().is_ok();
    text.starts_with(['\t', '\r']) || text.trim_start().starts_with(['=', '+', '-', '@']) && !is_number()
}

fn parse(json: &[u8]) -> Result<Cell<'_>, String> {
    str::from_utf8(json).ok().and_then(json::whole_value).ok_or_else(|| "a result is nested too deeply".to_owned())
}

/// The names and values of a result, if it is an object.
fn fields(result: Cell<'_>) -> impl Iterator<Item = (Cell<'_>, Cell<'_>)> {
    json::entries(if result.kind == Kind::Nested && result.raw.starts_with('{') { result.raw } else { "" })
}

fn field_names(result: Cell<'_>) -> Vec<String> {
    fields(result).map(|(name, _)| name.text().into_owned()).collect()
}

/// Turns encoded results into the text of one destination, under one header.
pub(crate) struct LineWriter {
    encoding: Encoding,
    /// The columns that the first result gave, where none were named.
    learnt: Option<Vec<String>>,
}

impl LineWriter {
    pub fn new(encoding: Encoding, learnt: Option<Vec<String>>) -> Self {
        Self { encoding, learnt }
    }

    pub fn learnt(&self) -> Option<Vec<String>> {
        self.learnt.clone()
    }

    /// Adds the header, if there is one and it is known yet.
    pub fn write_header(&self, out: &mut Vec<u8>) {
        let columns = self.encoding.columns.as_ref().or(self.learnt.as_ref());
        if let (Syntax::Csv, Some(columns @ [_, ..])) = (self.encoding.syntax, columns.map(Vec::as_slice)) {
            self.encoding.write_cells(columns.iter().map(|name| Cell { raw: name, kind: Kind::Plain }), out);
        }
    }

    /// Whether it gets results as JSON, and makes rows of them.
    fn learns_columns(&self) -> bool {
        self.encoding.syntax == Syntax::Csv && self.encoding.columns.is_none()
    }

    /// Takes for its columns every field of `results`, which are all that it will write.
    #[cfg(feature = "http")]
    pub fn learn_from_all(&mut self, results: &[crate::Output<'_>]) {
        if self.learns_columns() {
            let names = results.iter().filter_map(|result| parse(result.bytes).ok()).flat_map(field_names);
            let mut seen = std::collections::HashSet::new();
            self.learnt = Some(names.filter(|name| seen.insert(name.clone())).collect());
        }
    }

    /// Those of `results` that [`LineWriter::write`] would fail at.
    pub fn screen(&self, results: &[&[u8]]) -> Vec<Refusal> {
        if !self.learns_columns() {
            return Vec::new();
        }
        let mut columns = self.learnt.clone();
        let mut check = |encoded| {
            let result = parse(encoded)?;
            let columns = columns.get_or_insert_with(|| field_names(result));
            fields(result)
                .enumerate()
                .try_for_each(|(index, (name, _))| column_of(&name.text(), index, columns).map(drop))
        };
        results
            .iter()
            .enumerate()
            .filter_map(|(index, result)| Some(Refusal { index, cause: check(result).err()? }))
            .collect()
    }

    /// Adds a result's line, after the header if this result is the first to show the columns.
    pub fn write(&mut self, encoded: &[u8], out: &mut Vec<u8>) -> Result<(), String> {
        if self.learns_columns() && self.learnt.is_none() {
            self.learnt = Some(field_names(parse(encoded)?));
            self.write_header(out);
        }
        self.write_without_header(encoded, out)
    }

    pub fn write_without_header(&mut self, encoded: &[u8], out: &mut Vec<u8>) -> Result<(), String> {
        if !self.learns_columns() {
            out.extend_from_slice(encoded);
            return Ok(());
        }
        let result = parse(encoded)?;
        self.learnt.get_or_insert_with(|| field_names(result));
        self.encoding.write_row(result, self.learnt.as_deref().unwrap_or_default(), out)
    }
}
