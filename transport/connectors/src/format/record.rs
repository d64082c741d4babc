//! One record of a [`Table`](super::Table), and the columns that were picked from it.

use std::borrow::Cow;

use keyweir_state::{Decimal, PlainField, Timestamp, Value};

use super::cell::{RawField, RawKind};
use super::time::{TimeParser, join};
use super::{NumberFormat, excerpt, json, quote};
use crate::RepeatedHour;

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

    #[inline(always)]
    fn number(&self, cell: RawField<'_>) -> Result<Decimal, String> {
        match self.usual_number(cell) {
            Some(number) => Ok(number),
            None => self.numbers.style.parse(&cell.text()).map_err(|fault| self.fault(cell, fault)),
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
    pub(super) cells: &'a [RawField<'a>],
    /// It has these in place of cells, if it comes as values: the columns, and its index in each.
    pub(super) values: Option<(&'a [Vec<Value>], usize)>,
    pub(super) line: &'a str,
    /// Set once a local time that comes twice has been read from it.
    pub(super) repeated_hour: &'a std::cell::Cell<Option<RepeatedHour>>,
}

/// What `read` makes of a value's text.
#[cold]
fn as_cell<R>(value: &Value, read: impl FnOnce(RawField<'_>) -> R) -> R {
    read(RawField { raw: &value.to_string(), kind: if value.is_null() { RawKind::Null } else { RawKind::Plain } })
}

impl<'a> Record<'a> {
    #[inline(always)]
    pub(super) fn value(&self, column: &Column) -> Option<&'a Value> {
        self.values.map(|(columns, row)| &columns[column.slot][row])
    }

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

    /// Reads each of `columns` into `fields`, unless one isn't plain.
    #[inline(always)]
    pub(super) fn fill_plain(&self, columns: &[Column], fields: &mut [PlainField<'a>]) -> Option<()> {
        for (column, field) in columns.iter().zip(fields) {
            *field = self.plain(column)?;
        }
        Some(())
    }

    /// What a row would have of the column, if that is a short number or plain text, or is a value already.
    #[inline(always)]
    pub(super) fn plain(&self, column: &Column) -> Option<PlainField<'a>> {
        if let Some(value) = self.value(column) {
            return Some(value.into());
        }
        let cell = self.cell(column);
        let is_text = match (cell.kind, cell.raw.as_bytes()) {
            (RawKind::String, _) => true,
            (RawKind::Number, _) => false,
            (RawKind::Plain, [b'A'..=b'Z' | b'a'..=b'z', ..]) if !column.numbers.has_currency_first => true,
            (RawKind::Plain, [.., b'.']) => return None,
            (RawKind::Plain, [b'1'..=b'9', ..] | [b'0'] | [b'0', b'.', ..]) if !column.numbers.is_verbatim => false,
            _ => return None,
        };
        if is_text { Some(PlainField::Text(cell.raw)) } else { column.usual_number(cell).map(PlainField::Number) }
    }

    /// The column's text, or `None` if it is missing, null or an empty cell. It is borrowed unless it has escapes.
    #[inline(always)]
    pub fn text(&self, column: &Column) -> Option<Cow<'a, str>> {
        match self.value(column) {
            Some(Value::Text(text)) => return Some(Cow::Borrowed(text)),
            Some(other) => return (!other.is_null()).then(|| other.to_string().into()),
            None => {}
        }
        let cell = self.cell(column);
        (!cell.is_absent()).then(|| cell.text())
    }

    /// The column as an exact number, however the file writes its numbers.
    #[inline(always)]
    pub fn decimal(&self, column: &Column) -> Result<Decimal, String> {
        match self.value(column) {
            Some(Value::Number(number)) => Ok(*number),
            Some(other) => as_cell(other, |cell| column.number(cell)),
            None => column.number(self.cell(column)),
        }
    }

    /// The column as a time.
    #[inline(always)]
    pub fn time(&self, time: &TimeColumn) -> Result<Timestamp, String> {
        if let Some(value) = self.value(&time.column) {
            let known = match value {
                Value::Time(instant) => Some(*instant),
                Value::Number(count) if count.scale() == 0 => time.parser.of_count(count.mantissa()),
                _ => None,
            };
            return known.filter(|_| time.clock.is_none()).map_or_else(|| self.time_of_values(time, value), Ok);
        }
        let cell = self.cell(&time.column);
        match time.parser.unix_time(cell.raw) {
            Some(unix_time) if time.clock.is_none() && !cell.is_absent() => Ok(unix_time),
            _ => self.time_of_cells(time),
        }
    }

    #[inline(never)]
    fn time_of_cells(&self, time: &TimeColumn) -> Result<Timestamp, String> {
        self.spelt_time(time, self.cell(&time.column), time.clock.as_ref().map(|it| self.cell(it)).unwrap_or_default())
    }

    #[inline(never)]
    fn time_of_values(&self, time: &TimeColumn, date: &Value) -> Result<Timestamp, String> {
        let clock = time.clock.as_ref().and_then(|clock| self.value(clock)).unwrap_or(&Value::Null);
        as_cell(date, |date| as_cell(clock, |clock| self.spelt_time(time, date, clock)))
    }

    #[inline]
    fn spelt_time(
        &self,
        time: &TimeColumn,
        date: RawField<'_>,
        time_of_day: RawField<'_>,
    ) -> Result<Timestamp, String> {
        let Some(clock) = &time.clock else {
            let located = time.parser.parse(&date.text()).map_err(|problem| time.column.fault(date, problem))?;
            return Ok(located.noting(self.repeated_hour));
        };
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
