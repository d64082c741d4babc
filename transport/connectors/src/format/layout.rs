//! The settings that say how a file is laid out.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use keyweir_state::Value;
use serde::{Deserialize, Serialize};

use super::pattern::Pattern;
use super::{DecimalMark, NumberFormat, Syntax, quote};
use crate::ConnectorError;

/// How a file is laid out. Whatever is left out is detected from the file's head, once. The whole layout is then logged
/// with the file's split, and the file is read by it from then on.
///
/// It displays as the lines of a job file that state it.
///
/// ```
/// # use keyweir_connectors::format::{self, Layout};
/// let layout = Layout { delimiter: Some(';'), skip_lines: Some(2), ..Layout::default() };
/// assert_eq!(layout.to_string(), "delimiter = \";\"\nskip_lines = 2");
/// let format = format::csv::<(String, u32)>().layout(layout);
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Layout {
    /// How records are spelt. A job file calls it `format`.
    pub syntax: Option<Syntax>,
    /// What ends a line.
    pub line_ends: Option<LineEnds>,
    /// Whether the file is one JSON array, whose items are the records.
    pub json_array: Option<bool>,
    /// What stands between cells: an ASCII character.
    pub delimiter: Option<char>,
    /// How many lines come before the header, or before the rows if there is none. With `header_lines` it is 0 by default.
    pub skip_lines: Option<u64>,
    /// How many lines the header has, which is 0 if there is none.
    pub header_lines: Option<u64>,
    /// How many lines under the header hold words such as units. Each is rejected.
    pub unit_lines: Option<u64>,
    /// The names of the columns. Unless `header_lines` is given too, only a row that repeats them is taken for a header.
    pub columns: Option<Vec<String>>,
    /// A row with fewer cells is rejected.
    pub min_cells: Option<usize>,
    /// A row with a value after this many cells is rejected.
    pub max_cells: Option<usize>,
    /// The decimal mark of every column that isn't in `numbers`. It is never detected, since each column's is.
    pub decimal_mark: Option<DecimalMark>,
    /// How each column's numbers are written, by its name, or as `#3` for a third column with no name of its own.
    pub numbers: BTreeMap<String, NumberFormat>,
    /// Which is the day in a date such as `03/04/2025`.
    pub date_order: Option<DateOrder>,
    /// The dotted path of a list in each JSON message, whose items are the records. `.` is a message that is a list itself.
    pub records: Option<String>,
    /// For lines: a regular expression whose named groups are the fields, or `combined` for a web server's access log.
    pub pattern: Option<String>,
}

impl Layout {
    /// The most lines that may come before the rows, so that a head still shows some.
    pub const MAX_TOP_LINES: u64 = 1000;

    /// Fails if the settings can't describe any file.
    pub fn check(&self) -> Result<(), ConnectorError> {
        let top_lines = [self.skip_lines, self.header_lines, self.unit_lines].into_iter().flatten();
        let problem = if let Some(delimiter) = self.delimiter.filter(|it| !it.is_ascii() || "\"\r\n\0".contains(*it)) {
            format!("{delimiter:?} can't be the `delimiter`; use an ASCII character other than a quote or a line end")
        } else if self.columns.as_ref().is_some_and(Vec::is_empty) {
            "`columns` names no column; name them, or leave it out".to_owned()
        } else if top_lines.fold(0, u64::saturating_add) > Self::MAX_TOP_LINES {
            format!("at most {} lines may come before the rows; cut the others off the file", Self::MAX_TOP_LINES)
        } else if self.min_cells.zip(self.max_cells).is_some_and(|(min, max)| min > max) {
            "`min_cells` is above `max_cells`, so no row would be read; change one".to_owned()
        } else if self.pattern.is_some() && self.syntax.is_some_and(|it| it != Syntax::Lines) {
            "`pattern` is only for lines; leave it out, or set `format` to lines".to_owned()
        } else if self.records.is_some() && self.implied_syntax() != Some(Syntax::JsonLines) {
            "`records` is only for JSON; leave it out".to_owned()
        } else if self.records.as_ref().is_some_and(|path| path.is_empty() || path.len() > 1000) {
            "`records` names no list; name one, such as \"data\"".to_owned()
        } else if let Some(key) = self.csv_key()
            && (self.implied_syntax() != Some(Syntax::Csv) || self.json_array == Some(true))
        {
            format!("`{key}` is only for CSV; leave it out, or set `format` to csv")
        } else if self.json_array == Some(true) && self.syntax == Some(Syntax::Csv) {
            "`json_array` is not for CSV; leave it out".to_owned()
        } else {
            return self.pattern.as_deref().map_or(Ok(()), |pattern| Pattern::new(Some(pattern)).map(drop));
        };
        Err(ConnectorError::invalid(problem))
    }

    /// The syntax that is stated, or else the only one that has the other settings.
    pub(crate) fn implied_syntax(&self) -> Option<Syntax> {
        let (lines, json) =
            (self.pattern.as_ref().map(|_| Syntax::Lines), self.records.as_ref().map(|_| Syntax::JsonLines));
        self.syntax.or(lines).or(json).or(self.csv_key().map(|_| Syntax::Csv))
    }

    /// Whether the file is one JSON array, if the settings say.
    #[cfg(feature = "file")]
    pub(crate) fn is_json_array(&self) -> Option<bool> {
        let has_lists = self.records.as_deref() == Some(super::items::WHOLE_MESSAGE);
        self.json_array.or((has_lists || self.implied_syntax() == Some(Syntax::Lines)).then_some(false))
    }

    /// A setting that is given, and that only CSV has.
    fn csv_key(&self) -> Option<&'static str> {
        const FOR_OTHERS: [&str; 7] =
            ["format", "line_ends", "json_array", "decimal_mark", "date_order", "records", "pattern"];

        self.settings().map(|(key, _)| key).find(|key| !FOR_OTHERS.contains(key))
    }

    /// The delimiter as a byte, if it is one.
    pub(crate) fn delimiter_byte(&self) -> Option<u8> {
        self.delimiter.filter(char::is_ascii).map(|delimiter| delimiter as u8)
    }

    /// The end of a format's description: the decimal mark, and then any other setting but the syntax.
    pub(super) fn describe(&self) -> String {
        let mark = self.decimal_mark.map(|mark| format!(", decimal {mark}"));
        let others = self.settings().filter(|(key, _)| !matches!(*key, "format" | "decimal_mark"));
        mark.into_iter().chain(others.map(|(key, value)| format!(", {key} {value}"))).collect()
    }

    /// The key of each setting that is given, and its value in TOML.
    fn settings(&self) -> impl Iterator<Item = (&'static str, String)> {
        fn text(value: impl ToString) -> String {
            Value::from(value.to_string()).to_json().replace('\u{7f}', "\\u007f")
        }
        fn bare(value: impl ToString) -> String {
            value.to_string()
        }
        let list = |names: &Vec<String>| format!("[{}]", names.iter().map(text).collect::<Vec<_>>().join(", "));
        let numbers: Vec<_> = self.numbers.iter().map(|(name, it)| format!("{} = {}", text(name), text(it))).collect();
        let all = [
            ("format", self.syntax.map(text)),
            ("line_ends", self.line_ends.map(text)),
            ("json_array", self.json_array.map(bare)),
            ("delimiter", self.delimiter.map(text)),
            ("skip_lines", self.skip_lines.map(bare)),
            ("header_lines", self.header_lines.map(bare)),
            ("unit_lines", self.unit_lines.map(bare)),
            ("columns", self.columns.as_ref().map(list)),
            ("min_cells", self.min_cells.map(bare)),
            ("max_cells", self.max_cells.map(bare)),
            ("decimal_mark", self.decimal_mark.map(text)),
            ("numbers", (!numbers.is_empty()).then(|| format!("{{ {} }}", numbers.join(", ")))),
            ("date_order", self.date_order.map(text)),
            ("records", self.records.as_ref().map(text)),
            ("pattern", self.pattern.as_ref().map(text)),
        ];
        all.into_iter().filter_map(|(key, value)| Some((key, value?)))
    }
}

impl fmt::Display for Layout {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lines: Vec<_> = self.settings().map(|(key, value)| format!("{key} = {value}")).collect();
        formatter.write_str(&lines.join("\n"))
    }
}

/// What ends a line.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum LineEnds {
    /// A line feed, with or without a carriage return before it: `lf`.
    Lf,
    /// A carriage return: `cr`.
    Cr,
}

impl FromStr for LineEnds {
    type Err = ConnectorError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text {
            "lf" | "crlf" => Ok(Self::Lf),
            "cr" => Ok(Self::Cr),
            _ => Err(ConnectorError::invalid(format!("{} is not a line end; use lf, crlf or cr", quote(text)))),
        }
    }
}

impl fmt::Display for LineEnds {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(if *self == Self::Lf { "lf" } else { "cr" })
    }
}

/// Which is the day in a date whose year comes last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum DateOrder {
    /// `13/03/2025`: `day-first`.
    DayFirst,
    /// `03/13/2025`: `month-first`.
    MonthFirst,
    /// The file isn't known to have such dates, so one that could be read both ways is rejected: `none`.
    None,
}

impl FromStr for DateOrder {
    type Err = ConnectorError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let order = [Self::DayFirst, Self::MonthFirst, Self::None].into_iter().find(|it| it.to_string() == text);
        order.ok_or_else(|| {
            ConnectorError::invalid(format!("{} is not an order; use day-first, month-first or none", quote(text)))
        })
    }
}

impl fmt::Display for DateOrder {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::DayFirst => "day-first",
            Self::MonthFirst => "month-first",
            Self::None => "none",
        })
    }
}
