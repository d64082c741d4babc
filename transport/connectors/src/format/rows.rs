//! Reads the fields that a job file uses into the slots of a [`Row`].

use std::collections::HashSet;
use std::net::Ipv4Addr;

use keyweir_state::{Decimal, Fields, PlainField, Row, Value, redo};

use super::cell::{RawField, RawKind};
use super::numbers::{has_trailing_zero, starts_with_letter};
use super::{
    Column, Decoder, Format, FormatSettings, Head, Layout, NumberFormat, Record, Syntax, Table, TextEncoding,
    TimeField, TimeSettings, json, numbers, quote,
};
use crate::ConnectorError;

/// A format whose rows have no slots yet. It reads CSV with a header, JSON Lines or Parquet, whichever a file is.
pub fn rows() -> RowFormat {
    RowFormat::default()
}

/// See [`rows`]. Each call of `field`, `key` or `record` adds the next slot.
#[derive(Clone, Debug, Default)]
pub struct RowFormat {
    slots: Vec<FieldSource>,
    settings: FormatSettings,
}

#[derive(Clone, Debug)]
enum FieldSource {
    Field(String),
    Key(String),
    Record,
}

impl RowFormat {
    /// A slot for the field `name`, where `a.b` reaches into nested JSON. A CSV cell is NULL if it is empty, a number if
    /// it is written as one (`007` is not, nor `1.10` in a column of text), and text otherwise.
    pub fn field(mut self, name: impl Into<String>) -> Self {
        self.slots.push(FieldSource::Field(name.into()));
        self
    }

    /// As [`RowFormat::field`], but a CSV cell that a number would spell another way, such as `1.10`, stays text.
    pub fn key(mut self, name: impl Into<String>) -> Self {
        self.slots.push(FieldSource::Key(name.into()));
        self
    }

    /// A slot for the whole record, as an object.
    pub fn record(mut self) -> Self {
        self.slots.push(FieldSource::Record);
        self
    }

    /// Replaces every setting.
    pub fn settings(self, settings: FormatSettings) -> Self {
        Self { settings, ..self }
    }

    /// States the syntax.
    pub fn syntax(mut self, syntax: Syntax) -> Self {
        self.settings.layout.syntax = Some(syntax);
        self
    }

    /// States the syntax, unless the settings have one, or a pattern.
    pub fn usual_syntax(self, syntax: Syntax) -> Self {
        let stated = self.settings.layout.syntax.or(self.settings.layout.pattern.as_ref().map(|_| Syntax::Lines));
        self.syntax(stated.unwrap_or(syntax))
    }

    /// Takes the source's own time from the field `name`, or from two named as `date,time`. It needs no slot.
    pub fn time(mut self, name: impl Into<String>, settings: TimeSettings) -> Self {
        self.settings.time = Some(TimeField { name: name.into(), settings });
        self
    }

    fn field_names(&self) -> impl Iterator<Item = &str> {
        let slots = self.slots.iter().filter_map(|slot| match slot {
            FieldSource::Field(name) | FieldSource::Key(name) => Some(name.as_str()),
            FieldSource::Record => None,
        });
        slots.chain(self.settings.time.iter().flat_map(|time| time.name.split(',').map(str::trim)))
    }
}

impl Format for RowFormat {
    type Event = Row;

    /// The slots are left out: they follow from the stages, which describe themselves.
    fn describe(&self) -> String {
        let FormatSettings { layout, time, .. } = &self.settings;
        let mut text = layout.syntax.map_or("csv or jsonl".to_owned(), |syntax| syntax.to_string());
        if let Some(TimeField { name, settings }) = time {
            text += &format!(", time from {name} ({settings})");
        }
        text + &layout.describe()
    }

    fn fields(&self) -> Option<Vec<String>> {
        Some(self.field_names().map(str::to_owned).collect())
    }

    fn text_encoding(&self) -> TextEncoding {
        self.settings.encoding
    }

    fn stated_layout(&self) -> Layout {
        self.settings.layout.clone()
    }

    fn decoder(&self, head: &Head<'_>) -> Result<Box<dyn Decoder<Row>>, ConnectorError> {
        let names: Vec<&str> = self.field_names().collect();
        self.settings.layout.check()?;
        let mut table = Table::with_names(head, &self.settings.layout, &names)?;
        if let Some(TimeField { name, settings }) = &self.settings.time {
            let (column, clock) = match name.split_once(',').filter(|_| table.position(name).is_none()) {
                Some((date, clock)) => (table.column(date.trim()), Some(table.column(clock.trim()))),
                None => (table.column(name), None),
            };
            let time = table.time_column(column, clock, settings)?;
            table.set_source_time(time);
        }
        let readers = self.slots.iter().map(|slot| SlotReader::new(slot, &mut table)).collect::<Result<Vec<_>, _>>()?;
        let column =
            |it: &SlotReader| if let SlotReader::Field(field) = it { Some(field.column.clone()) } else { None };
        table.plain = readers.iter().map(column).collect();
        Ok(table.decoder(
            #[inline(always)]
            move |record| {
                let mut row = Row::new();
                for reader in &readers {
                    if !matches!(reader, SlotReader::Field(field) if field.push_usual(record, &mut row)) {
                        row.push(reader.read(record)?);
                    }
                }
                Ok(row)
            },
        ))
    }
}

enum SlotReader {
    Field(FieldReader),
    CsvRecord(Vec<FieldReader>),
    JsonRecord,
}

impl SlotReader {
    fn new(slot: &FieldSource, table: &mut Table) -> Result<Self, ConnectorError> {
        Ok(match slot {
            FieldSource::Key(name) => {
                let mut column = table.column(name);
                column.numbers = NumberFormat { is_verbatim: true, has_currency_first: false, ..column.numbers };
                Self::Field(FieldReader { column, is_key: true })
            }
            FieldSource::Field(name) => {
                let column = table.column(name);
                if column.numbers.is_formatted {
                    table.check_numbers(&column, "decimal_mark")?;
                }
                Self::Field(FieldReader { column, is_key: false })
            }
            FieldSource::Record if table.syntax() == Syntax::JsonLines => Self::JsonRecord,
            FieldSource::Record if table.syntax() == Syntax::Parquet => {
                Self::Field(FieldReader { column: table.whole_row(), is_key: false })
            }
            FieldSource::Record => {
                let names = table.names().unwrap_or_default().to_vec();
                let (mut fields, mut taken) = (Vec::new(), HashSet::new());
                for (position, name) in names.iter().enumerate() {
                    if name.is_empty() && table.cells(Some(position)).next().is_none() {
                        continue;
                    }
                    let column = match name.is_empty() || taken.insert(name) {
                        true => table.column_at(position),
                        false => table.pick(&format!("{name} (column {})", position + 1), Some(position)),
                    };
                    if column.numbers.is_formatted {
                        // Only its warnings count here: a number that is in doubt is passed on as its text.
                        let _ = table.check_numbers(&column, "decimal_mark");
                    }
                    fields.push(FieldReader { column, is_key: false });
                }
                Self::CsvRecord(fields)
            }
        })
    }

    #[inline(never)]
    fn read(&self, record: &Record<'_>) -> Result<Value, String> {
        match self {
            Self::Field(field) => field.read(record),
            Self::CsvRecord(fields) => {
                let entries = fields.iter().map(|field| Ok((field.column.name().into(), field.read(record)?)));
                entries.collect::<Result<_, _>>().map(Value::Object)
            }
            Self::JsonRecord => json_value(RawField { raw: record.line.trim(), kind: RawKind::Nested }),
        }
    }
}

struct FieldReader {
    column: Column,
    /// Whether only the CSV cells that a number would spell just so are numbers.
    is_key: bool,
}

impl FieldReader {
    /// Adds the value to `row` if it is a short number or plain text, and says whether it was.
    #[inline(always)]
    fn push_usual(&self, record: &Record<'_>, row: &mut Row) -> bool {
        if let Some(value) = record.value(&self.column) {
            row.push_copy(value);
            return true;
        }
        match record.plain(&self.column) {
            Some(PlainField::Text(text)) => row.push_text(text),
            Some(PlainField::Number(number)) => row.push_number(number),
            _ => return false,
        }
        true
    }

    #[inline]
    fn read(&self, record: &Record<'_>) -> Result<Value, String> {
        let cell = record.cell(&self.column);
        if cell.kind != RawKind::Plain {
            return json_value(cell).map_err(|cause| format!("{}: {cause}", self.column.name()));
        }
        Ok(self.number(cell.raw).map_or_else(|| cell.raw.into(), Value::Number))
    }

    #[inline]
    fn number(&self, text: &str) -> Option<Decimal> {
        let is_plain = json::is_number(text);
        let has_exponent = is_plain && text.contains(['e', 'E']);
        let NumberFormat { style, is_formatted, has_currency_first, is_spaced, is_verbatim } = self.column.numbers;
        if self.is_key {
            let is_canonical = is_plain && !has_exponent && text != "-0" && !has_trailing_zero(text);
            let places = text.split_once('.').map_or(0, |(_, fraction)| fraction.len());
            // One that was rounded has lost places.
            return is_canonical.then(|| text.parse().ok())?.filter(|it: &Decimal| it.scale() as usize == places);
        }
        let is_number = match is_formatted {
            _ if is_verbatim && is_plain && text.contains('.') && !redo::is_format_1() => false,
            // Where the mark is a comma, 03.2025 is a month.
            _ if !style.has_decimal_point() && text.contains('.') && !numbers::reads_with_comma(text) => false,
            // An id such as 12e345 is not a number, but 1.2e3 and 1e-5 are.
            _ if is_plain => !has_exponent || text.contains(['.', '-', '+']),
            false => false,
            true if starts_with_letter(text) => has_currency_first,
            // Digits in groups with no other sign of a number are as likely a telephone's or an address.
            true => {
                text.contains([',', '\u{a0}', '\u{202f}', '\u{2212}', '\''])
                    || numbers::has_currency(text)
                    || text.contains(|digit| ('０'..='９').contains(&digit))
                    || text.matches('.').count() == 1 && text.contains([' ', '(', '-'])
                    || text.ends_with('-')
                    || is_spaced && text.contains([' ', '('])
                    || !style.has_decimal_point() && text.contains('.') && text.parse::<Ipv4Addr>().is_err()
            }
        };
        is_number.then(|| style.parse(text).ok())?
    }
}

#[inline]
pub(super) fn json_value(cell: RawField<'_>) -> Result<Value, String> {
    Ok(match cell.kind {
        RawKind::Missing | RawKind::Null => Value::Null,
        RawKind::Bool => Value::Bool(cell.raw == "true"),
        RawKind::Number => Value::Number(
            Decimal::parse_bytes(cell.raw.as_bytes()).map_err(|error| format!("{}: {error}", quote(cell.raw)))?,
        ),
        RawKind::Nested => return nested_value(cell.raw),
        RawKind::String | RawKind::Escaped | RawKind::Plain | RawKind::Doubled => cell.text().as_ref().into(),
    })
}

fn nested_value(raw: &str) -> Result<Value, String> {
    if raw.starts_with('[') {
        return json::items(raw).map(json_value).collect::<Result<_, _>>().map(Value::List);
    }
    let mut fields = Fields::default();
    for (name, value) in json::entries(raw) {
        match (name.kind, value.kind) {
            (RawKind::String, RawKind::String) => fields.push_text(name.raw, value.raw),
            (RawKind::String, RawKind::Number) if let Ok(number) = Decimal::parse_bytes(value.raw.as_bytes()) => {
                fields.push_number(name.raw, number);
            }
            _ => fields.push(&name.text(), json_value(value)?),
        }
    }
    Ok(fields.into())
}
