//! Reads records into the user's own serde types.

use std::marker::PhantomData;
use std::sync::{Arc, Mutex};

use serde::de::value::{MapAccessDeserializer, SeqDeserializer, StrDeserializer};
use serde::de::{self, DeserializeOwned, DeserializeSeed, Deserializer, MapAccess, Visitor};

use super::cell::RawKind;
use super::deserializer::{Error, Field, Times};
use super::json::{fault, whole_value};
use super::time::TimeParser;
use super::{
    Block, Column, DateOrder, DecimalMark, Decoder, Format, Head, Layout, Record, Syntax, Table, TextEncoding,
    TimeSettings, detect, items,
};
use crate::{ConnectorError, Origin, Records};

/// Reads each line of JSON as a `T`. Numbers keep all their digits on the way to a `Decimal`, and a `Timestamp` may be
/// in any spelling that [`TimeSettings`] allows.
pub fn json<T: DeserializeOwned + Send + 'static>() -> Typed<T> {
    Typed::new(Syntax::JsonLines)
}

/// Reads each row of CSV as a `T`: a struct or a map by the names in the header, or a tuple by position.
pub fn csv<T: DeserializeOwned + Send + 'static>() -> Typed<T> {
    Typed::new(Syntax::Csv)
}

/// Reads each line as a `T`, whose fields are the named groups of the regular expression `pattern`. With `combined` it
/// reads the access log of Apache or nginx.
pub fn lines<T: DeserializeOwned + Send + 'static>(pattern: impl Into<String>) -> Typed<T> {
    Typed::new(Syntax::Lines).layout(Layout { pattern: Some(pattern.into()), ..Layout::default() })
}

/// Reads each row of a Parquet file as a `T`. Only the columns that a struct names are read.
pub fn parquet<T: DeserializeOwned + Send + 'static>() -> Typed<T> {
    Typed::new(Syntax::Parquet)
}

/// The format that [`json()`], [`csv()`], [`lines()`] and [`parquet()`] give. Fields that a struct doesn't name are passed over unparsed.
#[derive(Debug)]
pub struct Typed<T> {
    syntax: Syntax,
    layout: Layout,
    times: TimeSettings,
    encoding: TextEncoding,
    event: PhantomData<fn() -> T>,
}

impl<T> Clone for Typed<T> {
    fn clone(&self) -> Self {
        Self { layout: self.layout.clone(), times: self.times.clone(), ..*self }
    }
}

impl<T> Typed<T> {
    fn new(syntax: Syntax) -> Self {
        let layout = Layout { syntax: Some(syntax), ..Layout::default() };
        Self { syntax, layout, times: TimeSettings::new(), encoding: TextEncoding::UTF_8, event: PhantomData }
    }

    /// How to read the fields that are `Timestamp`s.
    pub fn times(self, settings: TimeSettings) -> Self {
        Self { times: settings, ..self }
    }

    /// States the decimal mark of CSV, which is otherwise inferred.
    pub fn decimal_mark(mut self, mark: DecimalMark) -> Self {
        self.layout.decimal_mark = Some(mark);
        self
    }

    /// States what stands between the cells of CSV, which is otherwise detected.
    pub fn delimiter(mut self, delimiter: char) -> Self {
        self.layout.delimiter = Some(delimiter);
        self
    }

    /// Names the columns of CSV that has no header. See [`Layout::columns`].
    pub fn columns(mut self, columns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.layout.columns = Some(columns.into_iter().map(Into::into).collect());
        self
    }

    /// Makes a record of each item of the list at this dotted path in a JSON message. See [`Layout::records`].
    pub fn records(mut self, path: impl Into<String>) -> Self {
        self.layout.records = Some(path.into());
        self
    }

    /// States any part of the layout but the syntax. It replaces what was stated before, so call it first.
    pub fn layout(self, layout: Layout) -> Self {
        Self { layout: Layout { syntax: Some(self.syntax), ..layout }, ..self }
    }

    /// States the encoding of input that has no byte order mark, in place of UTF-8.
    pub fn encoding(self, encoding: TextEncoding) -> Self {
        Self { encoding, ..self }
    }
}

impl<T: DeserializeOwned + Send + 'static> Typed<T> {
    fn decoder_with(
        &self,
        head: &Head<'_>,
        layout: &Layout,
        seen: Option<TimeTexts>,
    ) -> Result<Box<dyn Decoder<T>>, ConnectorError> {
        let (head, parser) = (
            &head.with_layout(layout),
            TimeParser::new(&self.times.for_file(head.name, &[], false)?, layout.date_order.unwrap_or(DateOrder::None)),
        );
        let wants = T::deserialize(Probe).err().map_or(WantedFields::Names, |Probed(wants)| wants);
        let mut table = match wants {
            WantedFields::Fields(fields) => Table::with_names(head, &self.layout, fields)?.taking_text(),
            _ if matches!(self.syntax, Syntax::JsonLines | Syntax::Parquet) => {
                return Ok(items::around(Box::new(JsonValues { layout: layout.clone(), parser, seen })));
            }
            WantedFields::Names => Table::with_names(head, &self.layout, &[])?,
            WantedFields::Positions => Table::new(head, None, |_| false),
        };
        let columns = pick_columns(&mut table, wants);
        let (fields_seen, has_seen_any) = (table.fields_seen(), table.names().is_some_and(|names| !names.is_empty()));
        Ok(table.decoder(
            #[inline(always)]
            move |record| {
                let times = Times { parser: &parser, seen: seen.as_deref(), repeated_hour: record.repeated_hour };
                read_record(record, &columns, wants, times).map_err(|error| match error {
                    Error::MissingField(_) if has_seen_any => format!("{error}; {fields_seen}"),
                    other => other.to_string(),
                })
            },
        ))
    }
}

/// The texts that were read as times.
type TimeTexts = Arc<Mutex<Vec<String>>>;

impl<T: DeserializeOwned + Send + 'static> Format for Typed<T> {
    type Event = T;

    fn describe(&self) -> String {
        format!("{} ({}){}", self.syntax, self.times, self.layout.describe())
    }

    fn fields(&self) -> Option<Vec<String>> {
        Some(match T::deserialize(Probe) {
            Err(Probed(WantedFields::Fields(fields))) => fields.iter().map(|&field| field.to_owned()).collect(),
            _ => Vec::new(),
        })
    }

    fn text_encoding(&self) -> TextEncoding {
        self.encoding
    }

    fn stated_layout(&self) -> Layout {
        self.layout.clone()
    }

    fn decoder(&self, head: &Head<'_>) -> Result<Box<dyn Decoder<T>>, ConnectorError> {
        self.layout.check()?;
        let (given, seen) = (head.layout.unwrap_or(&self.layout), TimeTexts::default());
        // Only `T` knows which of its fields are times, so the head is decoded once to collect them.
        let trial = self.decoder_with(head, given, Some(seen.clone()))?;
        trial.decode(&Block::new(head.text, 1), &mut IgnoredRecords);
        let sample = seen.lock().expect("nothing panics while it holds the lock");
        let order = detect::date_order(given.date_order, &self.times, head.name, &sample, head.is_whole)?;
        self.decoder_with(head, &Layout { date_order: Some(order), ..trial.layout().unwrap_or(given).clone() }, None)
    }
}

struct IgnoredRecords;

impl<T> Records<T> for IgnoredRecords {
    fn event(&mut self, _: &Origin<'_>, _: T) {}
    fn reject(&mut self, _: &Origin<'_>, _: &str) {}
    fn note(&mut self, _: &str) {}
}

fn pick_columns(table: &mut Table, wants: WantedFields) -> Vec<Column> {
    let WantedFields::Fields(fields) = wants else {
        let width = table.names().or(table.rows().first().map(Vec::as_slice)).map_or(0, <[String]>::len);
        return (0..width).map(|position| table.column_at(position)).collect();
    };
    let mut columns: Vec<Column> = Vec::new();
    for field in fields {
        let position = table.position(field);
        // An alias that differs only in case finds the same column, and serde refuses a field that comes twice.
        let is_exact = |at: usize| table.names().is_some_and(|names| names[at] == *field);
        let is_claimed = |at: usize| table.names().is_some_and(|names| fields.contains(&names[at].as_str()));
        let is_taken = |at| !is_exact(at) && (is_claimed(at) || columns.iter().any(|it| it.position == Some(at)));
        if !position.is_some_and(is_taken) {
            columns.push(table.pick(field, position));
        }
    }
    columns
}

#[inline]
fn read_record<T: DeserializeOwned>(
    record: &Record<'_>,
    columns: &[Column],
    wants: WantedFields,
    times: Times<'_>,
) -> Result<T, Error> {
    if wants == WantedFields::Positions {
        let fields = columns.iter().map(|column| Field::of_column(record.cell(column), column, times));
        return T::deserialize(SeqDeserializer::new(fields));
    }
    T::deserialize(MapAccessDeserializer::new(FieldAccess { record, columns, times }))
}

/// The fields that a record has, by name.
struct FieldAccess<'a> {
    record: &'a Record<'a>,
    /// Those whose values have yet to be given.
    columns: &'a [Column],
    times: Times<'a>,
}

impl<'a> FieldAccess<'a> {
    #[inline(always)]
    fn next_field(&mut self) -> Result<Field<'a>, Error> {
        let column = self.columns.split_off_first().ok_or_else(|| de::Error::custom("a value has no name"))?;
        Ok(Field::of_column(self.record.cell(column), column, self.times))
    }
}

impl<'a> MapAccess<'a> for FieldAccess<'a> {
    type Error = Error;

    #[inline(always)]
    fn next_key_seed<K: DeserializeSeed<'a>>(&mut self, seed: K) -> Result<Option<K::Value>, Error> {
        while let [column, rest @ ..] = self.columns {
            if self.record.cell(column).kind != RawKind::Missing {
                return seed.deserialize(StrDeserializer::new(column.name())).map(Some);
            }
            self.columns = rest;
        }
        Ok(None)
    }

    #[inline(always)]
    fn next_value_seed<V: DeserializeSeed<'a>>(&mut self, seed: V) -> Result<V::Value, Error> {
        seed.deserialize(self.next_field()?)
    }

    /// serde's own is not inlined, and a value that is returned through memory stalls the processor.
    #[inline(always)]
    fn next_value<V: de::Deserialize<'a>>(&mut self) -> Result<V, Error> {
        V::deserialize(self.next_field()?)
    }
}

/// Decodes JSON Lines to a type that isn't a plain struct.
struct JsonValues {
    layout: Layout,
    parser: TimeParser,
    seen: Option<TimeTexts>,
}

impl<T: DeserializeOwned> Decoder<T> for JsonValues {
    fn layout(&self) -> Option<&Layout> {
        Some(&self.layout)
    }

    fn decode(&self, block: &Block<'_>, out: &mut dyn Records<T>) {
        let repeated_hour = &std::cell::Cell::new(None);
        let times = Times { parser: &self.parser, seen: self.seen.as_deref(), repeated_hour };
        for (number, line) in block.lines() {
            let value = whole_value(line).ok_or_else(|| fault(line));
            let event =
                value.and_then(|cell| T::deserialize(Field::new(cell, times)).map_err(|error| error.to_string()));
            let origin = Origin { repeated_hour: repeated_hour.take(), ..Origin::new(number, line.as_bytes()) };
            match event {
                Ok(event) => out.event(&origin, event),
                Err(cause) => out.reject(&origin, &cause),
            }
        }
    }
}

/// What a type asks of a record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum WantedFields {
    /// These fields, aliases included.
    Fields(&'static [&'static str]),
    /// Every field, with its name.
    Names,
    /// Every field, in order.
    Positions,
}

/// Learns what a type wants from the first thing that it asks for, and gives that back as an error.
struct Probe;

#[derive(Debug, thiserror::Error)]
#[error("the type wants {0:?}")]
struct Probed(WantedFields);

impl de::Error for Probed {
    fn custom<T>(_: T) -> Self {
        Self(WantedFields::Names)
    }
}

impl<'de> Deserializer<'de> for Probe {
    type Error = Probed;

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Probed> {
        Err(Probed(WantedFields::Names))
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &str,
        fields: &'static [&'static str],
        _: V,
    ) -> Result<V::Value, Probed> {
        Err(Probed(WantedFields::Fields(fields)))
    }

    fn deserialize_seq<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Probed> {
        Err(Probed(WantedFields::Positions))
    }

    fn deserialize_tuple<V: Visitor<'de>>(self, _: usize, visitor: V) -> Result<V::Value, Probed> {
        self.deserialize_seq(visitor)
    }

    fn deserialize_tuple_struct<V: Visitor<'de>>(self, _: &str, _: usize, visitor: V) -> Result<V::Value, Probed> {
        self.deserialize_seq(visitor)
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf option unit unit_struct
        newtype_struct map enum identifier ignored_any
    }
}
