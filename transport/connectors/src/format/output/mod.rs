//! How results are written as lines of text.

mod fields;
mod format_1;
mod row;

use keyweir_state::json::JsonWriter;
use keyweir_state::{codec, redo};
use serde::{Deserialize, Serialize};

use self::fields::{FieldText, Fields};
use super::{Syntax, quote};
use crate::Refusal;

/// Comes before the [`Fields`] of a result whose columns only the writer knows. No JSON starts so.
const FIELDS_TAG: u8 = 0;

/// How a sink writes results: JSON Lines, CSV or Parquet. In text, decimals are bare numbers, and times are RFC 3339 in UTC.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Encoding {
    syntax: Syntax,
    columns: Option<Vec<String>>,
    unix_ms: bool,
    allow_formulas: bool,
    #[serde(skip)]
    kinds: Vec<(String, ColumnKind)>,
}

/// The type of a column, for a format that stores one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each is the type of its name")]
pub enum ColumnKind {
    Truth,
    Number,
    Text,
    Bytes,
    Date,
    Time,
    List,
}

/// Gives each encoded row of a file to what it is called with. It can be called again.
#[cfg(feature = "file")]
pub(crate) type EachRow<'a> = &'a dyn Fn(&mut dyn FnMut(&[u8]) -> std::io::Result<()>) -> std::io::Result<()>;

impl Encoding {
    /// Writes this syntax.
    pub fn new(syntax: Syntax) -> Self {
        Self { syntax, columns: None, unix_ms: false, allow_formulas: false, kinds: Vec::new() }
    }

    /// The columns of CSV, so that the header is written even with no results. Otherwise the first result's fields
    /// are the columns.
    pub fn columns(self, columns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { columns: Some(columns.into_iter().map(Into::into).collect()), ..self }
    }

    /// The type of a column of Parquet. Otherwise each file's own values decide it.
    pub fn kind(mut self, column: impl Into<String>, kind: ColumnKind) -> Self {
        self.kinds.push((column.into(), kind));
        self
    }

    #[cfg(feature = "parquet")]
    pub(crate) fn kind_of(&self, column: &str) -> Option<ColumnKind> {
        self.kinds.iter().rfind(|(name, _)| name == column).map(|(_, kind)| *kind)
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

    #[cfg(feature = "file")]
    pub(crate) fn is_unix_ms(&self) -> bool {
        self.unix_ms
    }

    #[cfg(feature = "parquet")]
    pub(crate) fn known_columns(&self) -> &[String] {
        self.columns.as_deref().unwrap_or_default()
    }

    pub(crate) fn describe(&self) -> String {
        let mut text = self.syntax.to_string();
        if let (Syntax::Csv, Some(columns)) = (self.syntax, &self.columns) {
            text += &format!(" ({})", columns.join(", "));
        }
        text + if self.unix_ms { ", unix_ms" } else { "" } + if self.allow_formulas { ", formulas" } else { "" }
    }

    /// Adds what a [`LineWriter`] takes: the finished line, or the result's fields if only the writer will know the
    /// columns.
    pub(crate) fn encode<T: Serialize + ?Sized>(&self, result: &T, out: &mut Vec<u8>) -> Result<(), String> {
        match (self.syntax, &self.columns) {
            (Syntax::Lines, _) => Err("lines are only read; write csv or jsonl".to_owned()),
            (Syntax::Parquet, _) => Err("only a file can be Parquet; write csv or jsonl".to_owned()),
            (Syntax::JsonLines, _) => self.write_json(result, out).map(|()| out.push(b'\n')),
            (Syntax::Csv, Some(columns)) => self.write_row(&self.fields(result)?, columns, out),
            (Syntax::Csv, None) if redo::is_format_1() => self.write_json(result, out),
            (Syntax::Csv, None) => {
                out.extend(codec::encode(&(FIELDS_TAG, self.fields(result)?)));
                Ok(())
            }
        }
    }

    /// Adds `result` as the payload of one message: a JSON value or a CSV row, with no header and no line end.
    pub fn encode_message<T: Serialize + ?Sized>(&self, result: &T, out: &mut Vec<u8>) -> Result<(), String> {
        match (self.syntax, &self.columns) {
            (Syntax::Csv, None) => row::write(self.fields(result)?.values(), self.allow_formulas, out),
            _ => self.encode(result, out)?,
        }
        out.pop();
        Ok(())
    }

    fn write_json<T: Serialize + ?Sized>(&self, result: &T, out: &mut Vec<u8>) -> Result<(), String> {
        let start = out.len();
        JsonWriter::new(out, self.unix_ms).write(result).map_err(unwritable).inspect_err(|_| out.truncate(start))
    }

    fn fields<T: Serialize + ?Sized>(&self, result: &T) -> Result<Fields, String> {
        Fields::of(result, self.unix_ms).map_err(unwritable)
    }

    fn write_row(&self, fields: &Fields, columns: &[String], out: &mut Vec<u8>) -> Result<(), String> {
        if !fields.are_named || fields.names().eq(columns) {
            row::write(fields.values(), self.allow_formulas, out);
            return Ok(());
        }
        let mut cells = vec![FieldText::default(); columns.len()];
        for (index, (name, value)) in fields.names().zip(fields.values()).enumerate() {
            cells[column_of(name, index, columns)?] = value;
        }
        row::write(cells, self.allow_formulas, out);
        Ok(())
    }
}

fn unwritable(error: keyweir_state::json::Error) -> String {
    format!("it can't be written: {error}")
}

/// Where the field `name` goes, which is the one at `index` in its result.
fn column_of(name: &str, index: usize, columns: &[String]) -> Result<usize, String> {
    let in_order = columns.get(index).is_some_and(|column| column == name).then_some(index);
    in_order.or_else(|| columns.iter().position(|column| column == name)).ok_or_else(|| {
        let advice = "list every column beforehand, or write JSON Lines";
        format!("a result has the field {}, which is not among the CSV columns; {advice}", quote(name))
    })
}

/// Reads what [`Encoding::encode`] made for a writer that learns its columns.
fn decode(encoded: &[u8]) -> Result<Fields, String> {
    match encoded {
        [FIELDS_TAG, fields @ ..] => codec::decode(fields).map_err(|error| format!("a result is damaged: {error}")),
        json => format_1::fields(json),
    }
}

fn owned_names(fields: &Fields) -> Vec<String> {
    fields.names().map(str::to_owned).collect()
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
            row::write(columns.iter().map(|name| FieldText::text(name)), self.encoding.allow_formulas, out);
        }
    }

    /// Whether it gets results as fields, and makes rows of them.
    fn learns_columns(&self) -> bool {
        self.encoding.syntax == Syntax::Csv && self.encoding.columns.is_none()
    }

    /// Adds the fields of a result to its columns. It must be shown all that it will write, before it writes any.
    #[cfg(any(feature = "file", feature = "http"))]
    pub fn learn(&mut self, encoded: &[u8]) {
        if self.learns_columns() {
            let (columns, fields) = (self.learnt.get_or_insert_default(), decode(encoded).unwrap_or_default());
            for (index, name) in fields.names().enumerate() {
                columns.extend(column_of(name, index, columns).is_err().then(|| name.to_owned()));
            }
        }
    }

    /// Those of `results` that [`LineWriter::write`] would fail at.
    pub fn screen(&self, results: &[&[u8]]) -> Vec<Refusal> {
        if !self.learns_columns() {
            return Vec::new();
        }
        let mut columns = self.learnt.clone();
        let refusal = |(index, encoded): (usize, &&[u8])| {
            let fields = match decode(encoded) {
                Ok(fields) => fields,
                Err(cause) => return Some(Refusal { index, cause, record: None }),
            };
            let columns = columns.get_or_insert_with(|| owned_names(&fields));
            let cause = fields.names().enumerate().find_map(|(at, name)| column_of(name, at, columns).err())?;
            Some(Refusal { index, cause, record: Some(fields.to_json()) })
        };
        results.iter().enumerate().filter_map(refusal).collect()
    }

    /// Adds a result's line, after the header if this result is the first to show the columns.
    pub fn write(&mut self, encoded: &[u8], out: &mut Vec<u8>) -> Result<(), String> {
        if self.learns_columns() && self.learnt.is_none() {
            self.learnt = Some(owned_names(&decode(encoded)?));
            self.write_header(out);
        }
        self.write_without_header(encoded, out)
    }

    pub fn write_without_header(&mut self, encoded: &[u8], out: &mut Vec<u8>) -> Result<(), String> {
        if !self.learns_columns() {
            out.extend_from_slice(encoded);
            return Ok(());
        }
        let fields = decode(encoded)?;
        self.encoding.write_row(&fields, self.learnt.get_or_insert_with(|| owned_names(&fields)), out)
    }
}
