//! Finds the cells of each of a [`Table`](super::Table)'s records, and has them made into an event.

use keyweir_state::PlainField;
use memchr::memchr;

use super::cell::RawField;
use super::csv::{self, Dialect};
use super::json::{self, Scanner};
use super::pattern::Pattern;
use super::values::{ValueDecoder, ValueRows};
use super::vectors::{self, ByteClassifier, Scan};
use super::{Block, Column, Decoder, Framing, Layout, Record, TimeColumn};
use crate::{MissingFields, Origin, Records};

/// A row with more slots is never offered as plain fields.
const MOST_PLAIN_FIELDS: usize = 12;

pub(super) enum ColumnShape {
    Csv(Dialect),
    /// The top-level keys that are wanted.
    Json(Vec<String>),
    Lines(Pattern),
    /// The dotted names that are wanted.
    Values(Vec<String>),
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
    /// The column of each slot, if its events are rows of columns.
    pub plain: Option<Vec<Column>>,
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
            _ => Framing::Lines,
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
            ColumnShape::Json(keys) | ColumnShape::Values(keys) => {
                vectors::run(BlockDecoding { decoder: self, shape: &keys[..], block, out })
            }
            ColumnShape::Lines(pattern) => self.decode_lines(pattern, block, out),
        }
    }

    fn of_values(&self) -> Option<&dyn ValueDecoder<T>> {
        matches!(self.shape, ColumnShape::Values(_)).then_some(self)
    }
}

impl<T, F: Fn(&Record<'_>) -> Result<T, String> + Send + Sync> ValueDecoder<T> for TableDecoder<F> {
    fn fields(&self) -> &[String] {
        if let ColumnShape::Values(names) = &self.shape { names } else { &[] }
    }

    fn has_zone(&self) -> bool {
        self.time.as_ref().is_some_and(|time| time.parser.has_zone())
    }

    fn decode_values(&self, rows: &ValueRows<'_>, out: &mut dyn Records<T>) {
        self.notes.iter().for_each(|note| out.note(note));
        let out = &mut self.outlet(out);
        for row in 0..rows.count {
            let (values, repeated_hour) = (Some((rows.columns, row)), &std::cell::Cell::new(None));
            self.deliver_record(rows.first + row as u64, Record { cells: &[], values, line: "", repeated_hour }, out);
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

/// Where a block's records go.
struct Outlet<'a, T> {
    records: &'a mut dyn Records<T>,
    /// The columns that they are offered as first, for as long as that is wanted.
    plain: Option<&'a [Column]>,
}

impl<T, F: Fn(&Record<'_>) -> Result<T, String>> TableDecoder<F> {
    fn outlet<'a>(&'a self, records: &'a mut dyn Records<T>) -> Outlet<'a, T> {
        Outlet {
            plain: self.plain.as_deref().filter(|it| it.len() <= MOST_PLAIN_FIELDS && records.takes_plain()),
            records,
        }
    }

    #[inline(always)]
    fn deliver(&self, number: u64, cells: &[RawField<'_>], line: &str, out: &mut Outlet<'_, T>) {
        self.deliver_record(
            number,
            Record { cells, values: None, line, repeated_hour: &std::cell::Cell::new(None) },
            out,
        );
    }

    #[inline(always)]
    fn deliver_record(&self, number: u64, record: Record<'_>, out: &mut Outlet<'_, T>) {
        let (mut origin, mut time_fault) = (Origin::new(number, record.line.as_bytes()), None);
        if let Some(time) = &self.time {
            match record.time(time) {
                Ok(time) => origin = origin.at(time),
                Err(cause) => time_fault = Some(cause),
            }
        }
        if let (Some(columns), Some(time), None) = (out.plain, origin.time, record.repeated_hour.get()) {
            let mut fields = [PlainField::Other; MOST_PLAIN_FIELDS];
            if record.fill_plain(columns, &mut fields).is_some()
                && out.records.plain(number, time, &fields[..columns.len()])
            {
                return;
            }
            out.plain = out.plain.filter(|_| out.records.takes_plain());
        }
        let (event, out) = ((self.convert)(&record), &mut *out.records);
        origin.repeated_hour = record.repeated_hour.get();
        match (event, time_fault) {
            (Ok(event), None) => out.event(&origin, event),
            (Ok(event), Some(cause)) => out.untimed(&origin, event, &cause),
            (Err(_), Some(cause)) | (Err(cause), None) => out.reject(&origin, &cause),
        }
    }

    fn decode_lines(&self, pattern: &Pattern, block: &Block<'_>, out: &mut dyn Records<T>) {
        let (mut splitter, mut cells, out) = (pattern.splitter(), Vec::new(), &mut self.outlet(out));
        for (number, line) in block.lines() {
            match splitter.split(line, &mut cells) {
                true => self.deliver(number, &cells, line, out),
                false => {
                    out.records.reject(&Origin::new(number, line.as_bytes()), "the line doesn't match the pattern")
                }
            }
        }
    }

    #[inline(always)]
    fn decode_csv(&self, dialect: &Dialect, block: &Block<'_>, out: &mut dyn Records<T>, mark: impl ByteClassifier) {
        let (mut splitter, out) = (csv::Splitter::new(block, dialect.delimiter), &mut self.outlet(out));
        let mut unsettled: Vec<_> = self.unsettled.iter().collect();
        while let Some((number, line, split)) = splitter.next(mark) {
            if number < dialect.first_data_line || dialect.preamble.iter().any(|skipped| skipped == line) {
                continue;
            }
            if number <= dialect.last_unit_line && splitter.cells.iter().any(|cell| !cell.is_absent()) {
                let cause = "the row looks like a second header: it has words where the others have numbers or dates";
                out.records.reject(&Origin::new(number, line.as_bytes()), cause);
                continue;
            }
            if dialect.is_reordered_header(line) {
                let cause = "the header comes again in another order, so the rows under it are misread; split the file";
                out.records.note(&format!("warning: at line {number}, {cause}"));
                out.records.reject(&Origin::new(number, line.as_bytes()), cause);
                continue;
            }
            let cells = &splitter.cells;
            if split.is_ok() && cells.iter().all(|cell| cell.is_absent()) {
                continue;
            }
            if !unsettled.is_empty() {
                warn_of_guesses(&mut unsettled, cells, |warning| out.records.note(warning));
            }
            match split.map_err(String::from).and_then(|()| dialect.check_width(cells)) {
                Ok(()) => self.deliver(number, cells, line, out),
                Err(cause) => out.records.reject(&Origin::new(number, line.as_bytes()), &cause),
            }
        }
    }

    #[inline(always)]
    fn decode_json(&self, keys: &[String], block: &Block<'_>, out: &mut dyn Records<T>, mark: impl ByteClassifier) {
        let text = block.text;
        let (mut scanner, out) = (Scanner::new(text, keys), &mut self.outlet(out));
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
                    out.records.reject(&Origin::new(number, line.as_bytes()), &json::fault(line));
                }
                end
            };
            (start, number) = (end + 1, number + 1);
        }
    }
}
