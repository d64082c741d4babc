//! How text becomes events, and results become text.
//!
//! [`json`] and [`csv`] read your own serde types. To choose columns after seeing a file, or to read another kind of
//! text, implement [`Format`]; [`Table`] does most of the work.

mod cell;
mod csv;
mod deserializer;
pub(crate) mod detect;
mod framing;
mod items;
mod json;
mod layout;
mod number_format;
mod numbers;
mod output;
mod pattern;
mod record;
mod relocated;
pub(crate) mod rows;
mod settings;
mod table;
mod table_decoder;
#[cfg(test)]
mod tests;
pub(crate) mod text;
mod time;
mod typed;
pub(crate) mod values;
mod vectors;

pub use framing::Framing;
#[cfg(feature = "file")]
pub(crate) use framing::MAX_RECORD_BYTES;
pub(crate) use keyweir_state::excerpt;
pub use layout::{DateOrder, Layout, LineEnds};
pub use number_format::NumberFormat;
pub use numbers::DecimalMark;
#[cfg(feature = "file")]
pub(crate) use output::EachRow;
pub(crate) use output::LineWriter;
pub use output::{ColumnKind, Encoding};
pub use record::{Column, Record, TimeColumn};
pub(crate) use relocated::Relocated;
pub use settings::{FormatSettings, TimeField};
pub use table::Table;
pub use text::{NotText, TextEncoding};
pub use time::{Day, TimeSettings, TimeUnit};
pub use typed::{Typed, csv, json, lines, parquet};

use std::fmt;
use std::path::Path;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::{ConnectorError, MissingFields, Records};

/// A way to read text as events.
pub trait Format: Send + Sync + 'static {
    /// What a record decodes to.
    type Event: Send + 'static;

    /// The settings that decide what is read, in a line. State from another description is refused.
    fn describe(&self) -> String;

    /// The names of the fields that it reads, if it knows them without seeing any input. A message's key or header is
    /// given to it as a field only if that is among them.
    fn fields(&self) -> Option<Vec<String>> {
        None
    }

    /// The encoding of input that has no byte order mark. Leave it out of [`Format::describe`], so that a job that has
    /// met text in another encoding can be given it, and go on.
    fn text_encoding(&self) -> TextEncoding {
        TextEncoding::UTF_8
    }

    /// As much of each file's layout as the user has stated. It belongs in [`Format::describe`] too.
    fn stated_layout(&self) -> Layout {
        Layout::default()
    }

    /// Makes the decoder of the file that starts with `head`. It must depend on nothing else, since a job that
    /// resumes asks again. An error stops the job before anything is read.
    ///
    /// It is asked once with the stated layout, to detect the rest. From then on the head has [the whole
    /// layout](Decoder::layout).
    fn decoder(&self, head: &Head<'_>) -> Result<Box<dyn Decoder<Self::Event>>, ConnectorError>;
}

/// Reads the records of one file.
pub trait Decoder<T>: Send + Sync + 'static {
    /// Where records end.
    fn framing(&self) -> Framing {
        Framing::Lines
    }

    /// The layout that it reads by, with all that was detected. A file source logs it with the file's split.
    fn layout(&self) -> Option<&Layout> {
        None
    }

    /// The fields that it reads and its head lacks, unless the head shows no fields at all. A source whose records
    /// have no head in common, such as a broker's, warns of them through [`Records::missing_fields`].
    fn missing_fields(&self) -> Option<&MissingFields> {
        None
    }

    /// The same for rows that are values already. Only a [`Table`]'s decoder has that; others are given JSON Lines.
    fn of_values(&self) -> Option<&dyn values::ValueDecoder<T>> {
        None
    }

    /// Gives `out` each record of `block`. Blocks come in any order, on any thread, and perhaps more than once.
    fn decode(&self, block: &Block<'_>, out: &mut dyn Records<T>);
}

/// The first lines of a file, decompressed and as UTF-8.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Head<'a> {
    /// What messages call the file.
    pub name: &'a str,
    /// Whole lines. Bytes that don't fit the encoding are spelt as `\xe9`; no [`Block`] has their records.
    pub text: &'a str,
    /// Whether the file ends here.
    pub is_whole: bool,
    /// What is known of its layout, if the source says. It takes the place of [`Format::stated_layout`].
    pub layout: Option<&'a Layout>,
}

impl<'a> Head<'a> {
    /// The start of the file `name`.
    pub fn new(name: &'a str, text: &'a str, is_whole: bool) -> Self {
        Self { name, text, is_whole, layout: None }
    }

    /// The same, with what is known of its layout.
    pub fn with_layout(self, layout: &'a Layout) -> Self {
        Self { layout: Some(layout), ..self }
    }
}

/// Consecutive whole records of a file.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Block<'a> {
    /// The records, with their line ends.
    pub text: &'a str,
    /// The number of the first line, counted from 1.
    pub first_line: u64,
}

impl<'a> Block<'a> {
    /// The records in `text`, which starts at line `first_line`.
    pub fn new(text: &'a str, first_line: u64) -> Self {
        Self { text, first_line }
    }

    /// Each line that isn't blank, with its number.
    pub fn lines(&self) -> impl Iterator<Item = (u64, &'a str)> + use<'a> {
        (self.first_line..).zip(self.text.lines()).filter(|(_, line)| !line.trim_start().is_empty())
    }
}

/// How records are spelt.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Syntax {
    /// Rows of separated cells.
    Csv,
    /// One JSON value on each line.
    JsonLines,
    /// Lines of text, such as a log's, whose fields a [pattern](Layout::pattern) finds. They are only read.
    Lines,
    /// Apache Parquet, which only files have. It needs the cargo feature `parquet`.
    Parquet,
}

impl Syntax {
    /// The syntax that a file's extension names, if it names one. That of a compression may follow it.
    pub fn of_path(path: &Path) -> Option<Self> {
        let is_packed =
            path.extension().is_some_and(|last| ["gz", "zst"].iter().any(|it| last.eq_ignore_ascii_case(it)));
        let path = if is_packed { Path::new(path.file_stem()?) } else { path };
        path.extension()?.to_str()?.parse().ok().filter(|syntax| *syntax != Self::Lines)
    }
}

impl FromStr for Syntax {
    type Err = ConnectorError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.to_ascii_lowercase().as_str() {
            "csv" => Ok(Self::Csv),
            "jsonl" | "ndjson" | "json" => Ok(Self::JsonLines),
            "lines" => Ok(Self::Lines),
            "parquet" => Ok(Self::Parquet),
            _ => Err(ConnectorError::invalid(format!(
                "{} is not a format; use csv, jsonl, lines or parquet",
                quote(text)
            ))),
        }
    }
}

impl fmt::Display for Syntax {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Csv => "csv",
            Self::JsonLines => "jsonl",
            Self::Lines => "lines",
            Self::Parquet => "parquet",
        })
    }
}

/// A value as a message shows it.
pub(crate) fn quote(text: &str) -> String {
    format!("`{}`", excerpt(text, 80))
}

/// The top-level names of a JSON object as they are written, as far as it is well formed and on one line.
pub(crate) fn json_names(object: &str) -> impl Iterator<Item = &str> {
    json::entries(object).map(|(name, _)| name.raw)
}

/// A JSON text as a value, with exact numbers.
pub(crate) fn json_value(text: &str) -> Result<keyweir_state::Value, String> {
    json::whole_value(text).ok_or_else(|| json::fault(text)).and_then(rows::json_value)
}

/// How many rows `text` has.
pub(crate) fn count_csv_rows(text: &str, delimiter: u8) -> usize {
    csv::records(&Block::new(text, 1), delimiter).count()
}
