//! Decodes a [`Table`](super::Table)'s records, and reads the picked columns of each.

use std::borrow::Cow;

use keyweir_state::{Decimal, Timestamp};
use memchr::memchr;

use super::cell::{RawField, RawKind};
use super::csv::{self, Dialect};
use super::json::{self, Scanner};
use super::time::{TimeParser, join};
use super::vectors::{self, ByteClassifier, Scan};
use super::{Block, Decoder, Framing, Layout, NumberFormat, excerpt, quote};
use crate::{MissingFields, Origin, Records, RepeatedHour};

/// A column that was picked from a [`Table`](super::Table). It is good only for that table's records.
#[derive(Clone, Debug)]
pub struct Column {
    pub(super) name: Box<str>,
    /// Its place among the table's names.
    pub(super) position: Option<usize>,
    /// Its place among a record's cells.
    pub(super) slot: usize,
    /// For each dot of a JSON name: the slot of the object before it, and the path after it.
    pub(super) inside: Box<[(usize, Box<str>)]>,
    pub(super) numbers: NumberFormat,
}

impl Column {
    /// Its name, or `column 3` if it has none.
    #[inline]
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The number in a cell that has only digits and a decimal point.
    #[inline(always)]
    pub(super) fn usual_number(&self, cell: RawField<'_>) -> Option<Decimal> {
        if self.numbers.style.has_decimal_point() && !cell.is_absent() {
            Decimal::parse_usual(cell.raw.as_bytes())
        } else {
            None
        }
    }

    /// The cause of a reject, where `problem` follows the quoted value.
    #[cold]
    pub(super) fn fault(&self, cell: RawField<'_>, problem: impl std::fmt::Display) -> String {
        let name = excerpt(&self.name, 80);
        if cell.is_absent() {
            format!("{name} is missing")
        } else {
            format!("{name} {} {problem}", quote(&cell.text()))
        }
    }
}

/// One or two columns that hold a time, and the way to read it.
#[derive(Clone, Debug)]
pub struct TimeColumn {
    pub(super) column: Column,
    pub(super) clock: Option<Column>,
    pub(super) parser: TimeParser,
}

/// One record. Only the columns that are asked for are parsed. An error is the cause of a reject.
#[derive(Clone, Copy, Debug)]
pub struct Record<'a> {
    cells: &'a [RawField<'a>],
    pub(super) line: &'a str,
    /// Set once a local time that comes twice has been read from it.
    pub(super) repeated_hour: &'a std::cell::Cell<Option<RepeatedHour>>,
}

impl<'a> Record<'a> {
    #[inline(always)]
    pub(super) fn cell(&self, column: &Column) -> RawField<'a> {
        // Field by field: to copy a cell whole, just after its fields were written, stalls the processor.
        let (raw, kind) = match self.cells.get(column.slot) {
            Some(cell) if cell.kind != RawKind::Missing => (cell.raw, cell.kind),
            _ => {
                let RawField { raw, kind } = self.inner_cell(column);
                (raw, kind)
            }
        };
        RawField { raw, kind }
    }

    #[inline(never)]
    fn inner_cell(&self, column: &Column) -> RawField<'a> {
        let outers = column.inside.iter().take(json::splits_tried());
        let mut found = outers.filter_map(|(outer, path)| Some(json::reach(*self.cells.get(*outer)?, path)));
        found.find(|cell| cell.kind != RawKind::Missing).unwrap_or_default()
    }

    /// The column's text, or `None` if it is missing, null or an empty cell. It is borrowed unless it has escapes.
    #[inline(always)]
    pub fn text(&self, column: &Column) -> Option<Cow<'a, str>> {
        let cell = self.cell(column);
        (!cell.is_absent()).then(|| cell.text())
    }

    /// The column as an exact number, however the file writes its numbers.
    #[inline(always)]
    pub fn decimal(&self, column: &Column) -> Result<Decimal, String> {
        let cell = self.cell(column);
        match column.usual_number(cell) {
            Some(number) => Ok(number),
            None => column.numbers.style.parse(&cell.text()).map_err(|fault| column.fault(cell, fault)),
        }
    }

    /// The column as a time.
    #[inline(always)]
    pub fn time(&self, time: &TimeColumn) -> Result<Timestamp, String> {
        let cell = self.cell(&time.column);
        match time.parser.unix_time(cell.raw) {
            Some(unix_time) if time.clock.is_none() && !cell.is_absent() => Ok(unix_time),
            _ => self.spelt_time(time),
        }
    }

    #[inline(never)]
    fn spelt_time(&self, time: &TimeColumn) -> Result<Timestamp, String> {
        let date = self.cell(&time.column);
        let Some(clock) = &time.clock else {
            let located = time.parser.parse(&date.text()).map_err(|problem| time.column.fault(date, problem))?;
            return Ok(located.noting(self.repeated_hour));
        };
        let time_of_day = self.cell(clock);
        for (column, cell) in [(&time.column, date), (clock, time_of_day)] {
            if cell.is_absent() {
                return Err(column.fault(cell, ""));
            }
        }
        let text = join(&date.text(), &time_of_day.text());
        let located = time.parser.parse(&text).map_err(|problem| format!("time {} {problem}", quote(&text)))?;
        Ok(located.noting(self.repeated_hour))
    }
}

pub(super) enum ColumnShape {
    Csv(Dialect),
    /// The top-level keys that are wanted.
    Json(Vec<String>),
}

/// A column whose decimal mark a later row may leave to a guess.
pub(super) struct AmbiguousColumn {
    pub column: Column,
    pub warning: String,
}

pub(super) struct TableDecoder<F> {
    pub shape: ColumnShape,
    pub layout: Layout,
    pub time: Option<TimeColumn>,
    pub notes: Vec<String>,
    pub missing_fields: Option<MissingFields>,
    pub unsettled: Vec<AmbiguousColumn>,
    pub convert: F,
}

impl<T, F> Decoder<T> for TableDecoder<F>
where
    F: Fn(&Record<'_>) -> Result<T, String> + Send + Sync + 'static,
{
    fn framing(&self) -> Framing {
        match &self.shape {
            ColumnShape::Csv(dialect) => Framing::Csv { separator: dialect.delimiter },
            ColumnShape::Json(_) => Framing::Lines,
        }
    }

    fn layout(&self) -> Option<&Layout> {
        Some(&self.layout)
    }

    fn missing_fields(&self) -> Option<&MissingFields> {
        self.missing_fields.as_ref()
    }

    fn decode(&self, block: &Block<'_>, out: &mut dyn Records<T>) {
        // With every block, so that a job that resumes shows them too.
        for note in &self.notes {
            out.note(note);
        }
        match &self.shape {
            ColumnShape::Csv(dialect) => vectors::run(BlockDecoding { decoder: self, shape: dialect, block, out }),
            ColumnShape::Json(keys) => vectors::run(BlockDecoding { decoder: self, shape: &keys[..], block, out }),
        }
    }
}

#[inline(never)]
fn warn_of_guesses(unsettled: &mut Vec<&AmbiguousColumn>, cells: &[RawField<'_>], mut warn: impl FnMut(&str)) {
    let is_guessed =
        |column: &Column| cells.get(column.slot).is_some_and(|cell| column.numbers.style.guesses(cell.raw));
    unsettled.extract_if(.., |it| is_guessed(&it.column)).for_each(|it| warn(&it.warning));
}

/// One block on its way to `out`.
struct BlockDecoding<'a, T, F, S: ?Sized> {
    decoder: &'a TableDecoder<F>,
    shape: &'a S,
    block: &'a Block<'a>,
    out: &'a mut dyn Records<T>,
}

impl<T, F: Fn(&Record<'_>) -> Result<T, String>> Scan for BlockDecoding<'_, T, F, Dialect> {
    type Output = ();

    #[inline(always)]
    fn run(self, mark: impl ByteClassifier) {
        self.decoder.decode_csv(self.shape, self.block, self.out, mark);
    }
}

impl<T, F: Fn(&Record<'_>) -> Result<T, String>> Scan for BlockDecoding<'_, T, F, [String]> {
    type Output = ();

    #[inline(always)]
    fn run(self, mark: impl ByteClassifier) {
        self.decoder.decode_json(self.shape, self.block, self.out, mark);
    }
}

impl<T, F: Fn(&Record<'_>) -> Result<T, String>> TableDecoder<F> {
    #[inline(always)]
    fn deliver(&self, number: u64, cells: &[RawField<'_>], line: &str, out: &mut dyn Records<T>) {
        let record = Record { cells, line, repeated_hour: &std::cell::Cell::new(None) };
        let (mut origin, mut time_fault) = (Origin::new(number, line.as_bytes()), None);
        if let Some(time) = &self.time {
            match record.time(time) {
                Ok(time) => origin = origin.at(time),
                Err(cause) => time_fault = Some(cause),
            }
        }
        let event = (self.convert)(&record);
        origin.repeated_hour = record.repeated_hour.get();
        match (event, time_fault) {
            (Ok(event), None) => out.event(&origin, event),
            (Ok(event), Some(cause)) => out.untimed(&origin, event, &cause),
            (Err(_), Some(cause)) | (Err(cause), None) => out.reject(&origin, &cause),
        }
    }

    #[inline(always)]
    fn decode_csv(&self, dialect: &Dialect, block: &Block<'_>, out: &mut dyn Records<T>, mark: impl ByteClassifier) {
        let mut splitter = csv::Splitter::new(block, dialect.delimiter);
        let mut unsettled: Vec<_> = self.unsettled.iter().collect();
        while let Some((number, line, split)) = splitter.next(mark) {
            if number < dialect.first_data_line || dialect.preamble.iter().any(|skipped| skipped == line) {
                continue;
            }
            if number <= dialect.last_unit_line && splitter.cells.iter().any(|cell| !cell.is_absent()) {
                let cause = "the row looks like a second header: it has words where the others have numbers or dates";
                out.reject(&Origin::new(number, line.as_bytes()), cause);
                continue;
            }
            if dialect.is_reordered_header(line) {
                let cause = "the header comes again in another order, so the rows under it are misread; split the file";
                out.note(&format!("warning: at line {number}, {cause}"));
                out.reject(&Origin::new(number, line.as_bytes()), cause);
                continue;
            }
            let cells = &splitter.cells;
            if split.is_ok() && cells.iter().all(|cell| cell.is_absent()) {
                continue;
            }
            if !unsettled.is_empty() {
                warn_of_guesses(&mut unsettled, cells, |warning| out.note(warning));
            }
            match split.map_err(String::from).and_then(|()| dialect.check_width(cells)) {
                Ok(()) => self.deliver(number, cells, line, out),
                Err(cause) => out.reject(&Origin::new(number, line.as_bytes()), &cause),
            }
        }
    }

    #[inline(always)]
    fn decode_json(&self, keys: &[String], block: &Block<'_>, out: &mut dyn Records<T>, mark: impl ByteClassifier) {
        let text = block.text;
        let mut scanner = Scanner::new(text, keys);
        let (mut start, mut number) = (0, block.first_line);
        while start < text.len() {
            let end = if let Some(end) = scanner.scan(start, mark) {
                let line = &text[start..end];
                let line = line.strip_suffix('\r').unwrap_or(line);
                self.deliver(number, scanner.cells(), line, out);
                end
            } else {
                let end = memchr(b'\n', &text.as_bytes()[start..]).map_or(text.len(), |length| start + length);
                let line = text[start..end].trim_end();
                if !line.is_empty() {
                    out.reject(&Origin::new(number, line.as_bytes()), &json::fault(line));
                }
                end
            };
            (start, number) = (end + 1, number + 1);
        }
    }
}
