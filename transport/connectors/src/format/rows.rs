//! Reads the fields that a job file uses into the slots of a [`Row`].

use std::collections::HashSet;
use std::net::Ipv4Addr;

use keyweir_state::{Decimal, Row, Value, redo};

use super::cell::{Cell, Kind};
use super::{
    Column, DecimalMark, Decoder, Format, Head, Record, Syntax, Table, TextEncoding, TimeSettings, json, numbers, quote,
};
use crate::ConnectorError;

/// A format whose rows have no slots yet. It reads CSV with a header or JSON Lines, whichever a file is.
pub fn rows() -> RowFormat {
    RowFormat::default()
}

/// See [`rows`]. Each call of `field`, `key` or `record` adds the next slot.
#[derive(Clone, Debug, Default)]
pub struct RowFormat {
    slots: Vec<Slot>,
    syntax: Option<Syntax>,
    time: Option<(String, TimeSettings)>,
    mark: Option<DecimalMark>,
    encoding: TextEncoding,
}

#[derive(Clone, Debug)]
enum Slot {
    Field(String),
    Key(String),
    Record,
}

impl RowFormat {
    /// A slot for the field `name`, where `a.b` reaches into nested JSON. A CSV cell is NULL if it is empty, a number if
    /// it is written as one (`007` is not, nor `1.10` in a column of text), and text otherwise.
    pub fn field(mut self, name: impl Into<String>) -> Self {
        self.slots.push(Slot::Field(name.into()));
        self
    }

    /// As [`RowFormat::field`], but a CSV cell that a number would spell another way, such as `1.10`, stays text.
    pub fn key(mut self, name: impl Into<String>) -> Self {
        self.slots.push(Slot::Key(name.into()));
        self
    }

    /// A slot for the whole record, as an object.
    pub fn record(mut self) -> Self {
        self.slots.push(Slot::Record);
        self
    }

    /// States the syntax.
    pub fn syntax(self, syntax: impl Into<Option<Syntax>>) -> Self {
        Self { syntax: syntax.into(), ..self }
    }

    /// Takes the source's own time from the field `name`, or from two named as `date,time`. It needs no slot.
    pub fn time(self, name: impl Into<String>, settings: TimeSettings) -> Self {
        Self { time: Some((name.into(), settings)), ..self }
    }

    /// States the decimal mark of CSV. Messages call this setting `decimal_mark`.
    pub fn decimal_mark(self, mark: impl Into<Option<DecimalMark>>) -> Self {
        Self { mark: mark.into(), ..self }
    }

    /// States the encoding of input that has no byte order mark.
    pub fn encoding(self, encoding: TextEncoding) -> Self {
        Self { encoding, ..self }
    }

    fn field_names(&self) -> impl Iterator<Item = &str> {
        let slots = self.slots.iter().filter_map(|slot| match slot {
            Slot::Field(name) | Slot::Key(name) => Some(name.as_str()),
            Slot::Record => None,
        });
        slots.chain(self.time.iter().flat_map(|(name, _)| name.split(',').map(str::trim)))
    }
}

impl Format for RowFormat {
    type Event = Row;

    /// The slots are left out: they follow from the stages, which describe themselves.
    fn describe(&self) -> String {
        let mut text = self.syntax.map_or("csv or jsonl".to_owned(), |syntax| syntax.to_string());
        if let Some((name, settings)) = &self.time {
            text += &format!(", time from {name} ({settings})");
        }
        if let Some(mark) = self.mark {
            text += &format!(", decimal {mark}");
        }
        text
    }

    fn fields(&self) -> Option<Vec<String>> {
        Some(self.field_names().map(str::to_owned).collect())
    }

    fn text_encoding(&self) -> TextEncoding {
        self.encoding
    }

    fn decoder(&self, head: &Head<'_>) -> Result<Box<dyn Decoder<Row>>, ConnectorError> {
        let names: Vec<&str> = self.field_names().collect();
        let mut table = Table::with_header(head, self.syntax, &names);
        if let Some(mark) = self.mark {
            table.set_decimal_mark(mark);
        }
        if let Some((name, settings)) = &self.time {
            let (column, clock) = match name.split_once(',').filter(|_| table.position(name).is_none()) {
                Some((date, clock)) => (table.column(date.trim()), Some(table.column(clock.trim()))),
                None => (table.column(name), None),
            };
            let time = table.time_column(column, clock, settings)?;
            table.set_source_time(time);
        }
        let readers = self.slots.iter().map(|slot| Reader::new(slot, &mut table)).collect::<Result<Vec<_>, _>>()?;
        Ok(table.decoder(
            #[inline(always)]
            move |record| {
                let mut row = Row::new();
                for reader in &readers {
                    if !matches!(reader, Reader::Field(field) if field.push_usual(record, &mut row)) {
                        row.push(reader.read(record)?);
                    }
                }
                Ok(row)
            },
        ))
    }
}

enum Reader {
    Field(Field),
    CsvRecord(Vec<Field>),
    JsonRecord,
}

impl Reader {
    fn new(slot: &Slot, table: &mut Table) -> Result<Self, ConnectorError> {
        Ok(match slot {
            Slot::Key(name) => Self::Field(Field {
                column: table.column(name),
                numbers: Numbers::Canonical,
                keeps_spelling: true,
                has_currency_first: false,
                has_amounts: false,
            }),
            Slot::Field(name) => {
                let field = Field::new(table.column(name), table);
                if field.numbers == Numbers::Local {
                    table.check_numbers(&field.column, "decimal_mark")?;
                }
                Self::Field(field)
            }
            Slot::Record if table.syntax() == Syntax::JsonLines => Self::JsonRecord,
            Slot::Record => {
                let names = table.names().unwrap_or_default().to_vec();
                let (mut fields, mut taken) = (Vec::new(), HashSet::new());
                for (position, name) in names.iter().enumerate() {
                    if name.is_empty() && table.sample(Some(position)).next().is_none() {
                        continue;
                    }
                    let column = match name.is_empty() || taken.insert(name) {
                        true => table.column_at(position),
                        false => table.pick(&format!("{name} (column {})", position + 1), Some(position)),
                    };
                    let field = Field::new(column, table);
                    if field.numbers == Numbers::Local {
                        // Only its warnings count here: a number that is in doubt is passed on as its text.
                        let _ = table.check_numbers(&field.column, "decimal_mark");
                    }
                    fields.push(field);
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
            Self::JsonRecord => json_value(Cell { raw: record.line.trim(), kind: Kind::Nested }),
        }
    }
}

/// Which CSV cells are numbers.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Numbers {
    /// Those that a number would spell just so.
    Canonical,
    /// Those that JSON could hold.
    Plain,
    /// Those too that have commas, currency signs and the like.
    Local,
}

struct Field {
    column: Column,
    numbers: Numbers,
    /// Whether a cell such as `1.10` is text, as it is in a key and among versions or words.
    keeps_spelling: bool,
    /// Whether a cell that starts with a letter may be a number. `CAD 101` is a code, unless it stands among amounts
    /// such as `CAD 1.50`.
    has_currency_first: bool,
    /// Whether `1 234` and `(7)` are numbers. Among words, telephone numbers or cells of one length they are labels.
    has_amounts: bool,
}

impl Field {
    fn new(column: Column, table: &Table) -> Self {
        let (numbers, cells) = table
            .sample(column.position)
            .filter(|cell| !numbers::is_placeholder(cell))
            .fold((0, 0), |(numbers, cells), cell| (numbers + usize::from(numbers::is_number(cell)), cells + 1));
        // Between commas, "1,5" may as well be a list, unless the column is one of numbers.
        let is_of_numbers = numbers * 10 > cells * 9;
        let is_local =
            table.separator() != Some(b',') || is_of_numbers || table.is_mark_stated() && numbers * 2 > cells;
        let mut lengths = table.sample(column.position).filter(|cell| numbers::is_number(cell)).map(str::len);
        let first = lengths.next().unwrap_or(0);
        let has_amounts = is_of_numbers
            && (lengths.any(|length| length != first) || table.is_mark_stated() && first <= "999 999".len())
            && !table
                .sample(column.position)
                .any(|cell| cell.starts_with('+') && cell.contains(' ') && !cell.contains([',', '.']));
        let is_amount =
            |cell: &str| starts_with_letter(cell) && cell.contains(['$', '.', ',', '\'']) && numbers::is_number(cell);
        let has_currency_first = is_local && table.sample(column.position).any(is_amount);
        let sample = || table.sample(column.position);
        let is_of_text = sample().any(is_version)
            || !is_of_numbers && numbers < cells && (numbers * 2 <= cells || sample().any(has_trailing_zero));
        Self {
            keeps_spelling: is_of_text && column.style.has_decimal_point(),
            column,
            numbers: if is_local { Numbers::Local } else { Numbers::Plain },
            has_currency_first,
            has_amounts,
        }
    }

    /// Adds the value to `row` if it is a short number or plain text, and says whether it was.
    #[inline(always)]
    fn push_usual(&self, record: &Record<'_>, row: &mut Row) -> bool {
        let cell = record.cell(&self.column);
        let is_text = match (cell.kind, cell.raw.as_bytes()) {
            (Kind::String, _) => true,
            (Kind::Number, _) => false,
            (Kind::Plain, [b'A'..=b'Z' | b'a'..=b'z', ..]) if !self.has_currency_first => true,
            (Kind::Plain, [.., b'.']) => return false,
            (Kind::Plain, [b'1'..=b'9', ..] | [b'0'] | [b'0', b'.', ..]) if !self.keeps_spelling => false,
            _ => return false,
        };
        if is_text {
            row.push_text(cell.raw);
            return true;
        }
        let Some(number) = self.column.usual_number(cell) else { return false };
        row.push_number(number);
        true
    }

    #[inline]
    fn read(&self, record: &Record<'_>) -> Result<Value, String> {
        let cell = record.cell(&self.column);
        if cell.kind != Kind::Plain {
            return json_value(cell).map_err(|cause| format!("{}: {cause}", self.column.name()));
        }
        Ok(self.number(cell.raw).map_or_else(|| cell.raw.into(), Value::Number))
    }

    #[inline]
    fn number(&self, text: &str) -> Option<Decimal> {
        let is_plain = json::is_number(text);
        let has_exponent = is_plain && text.contains(['e', 'E']);
        let is_number = match self.numbers {
            Numbers::Canonical => {
                let is_canonical = is_plain && !has_exponent && text != "-0" && !has_trailing_zero(text);
                let places = text.split_once('.').map_or(0, |(_, fraction)| fraction.len());
                // One that was rounded has lost places.
                return is_canonical.then(|| text.parse().ok())?.filter(|it: &Decimal| it.scale() as usize == places);
            }
            _ if self.keeps_spelling && is_plain && text.contains('.') && !redo::is_format_1() => false,
            // Where the mark is a comma, 03.2025 is a month.
            _ if !self.column.style.has_decimal_point() && text.contains('.') && !numbers::reads_with_comma(text) => {
                false
            }
            // An id such as 12e345 is not a number, but 1.2e3 and 1e-5 are.
            _ if is_plain => !has_exponent || text.contains(['.', '-', '+']),
            Numbers::Plain => false,
            Numbers::Local if starts_with_letter(text) => self.has_currency_first,
            // Digits in groups with no other sign of a number are as likely a telephone's or an address.
            Numbers::Local => {
                text.contains([',', '\u{a0}', '\u{202f}', '\u{2212}', '\''])
                    || numbers::has_currency(text)
                    || text.contains(|digit| ('０'..='９').contains(&digit))
                    || text.matches('.').count() == 1 && text.contains([' ', '(', '-'])
                    || text.ends_with('-')
                    || self.has_amounts && text.contains([' ', '('])
                    || !self.column.style.has_decimal_point() && text.contains('.') && text.parse::<Ipv4Addr>().is_err()
            }
        };
        is_number.then(|| self.column.style.parse(text).ok())?
    }
}

/// Whether `text` is like `1.10`.
fn has_trailing_zero(text: &str) -> bool {
    text.ends_with('0') && text.contains('.') && json::is_number(text)
}

/// Whether `text` is like `2.0.1`.
fn is_version(text: &str) -> bool {
    let is_digits = |part: &str| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit());
    text.split('.').count() > 2 && text.split('.').all(is_digits) && !numbers::is_number(text)
}

fn starts_with_letter(text: &str) -> bool {
    text.starts_with(|first: char| first.is_ascii_alphabetic())
}

#[inline]
fn json_value(cell: Cell<'_>) -> Result<Value, String> {
    Ok(match cell.kind {
        Kind::Missing | Kind::Null => Value::Null,
        Kind::Bool => Value::Bool(cell.raw == "true"),
        Kind::Number => Value::Number(
            Decimal::parse_bytes(cell.raw.as_bytes()).map_err(|error| format!("{}: {error}", quote(cell.raw)))?,
        ),
        Kind::Nested => return nested_value(cell.raw),
        Kind::String | Kind::Escaped | Kind::Plain | Kind::Doubled => cell.text().as_ref().into(),
    })
}

fn nested_value(raw: &str) -> Result<Value, String> {
    if raw.starts_with('[') {
        return json::items(raw).map(json_value).collect::<Result<_, _>>().map(Value::List);
    }
    let entries = json::entries(raw).map(|(name, value)| Ok((name.text().into(), json_value(value)?)));
    entries.collect::<Result<_, _>>().map(Value::Object)
}
