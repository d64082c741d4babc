//! The type of a column that is written: the least that holds all its values.

use compact_str::CompactString;
use keyweir_state::Value;
use parquet::basic::{LogicalType, Repetition, TimeUnit, Type as Physical};
use parquet::errors::ParquetError;
use parquet::schema::types::Type;

use crate::format::ColumnKind;

/// An object with more fields has data for names, and is written as JSON. So is a value that is nested deeper.
const MOST_FIELDS: usize = 2000;
const MOST_DEPTH: u32 = 20;

/// The most digits of a decimal in 8, 16 and 32 bytes.
const PRECISIONS: [(u32, usize); 3] = [(18, 8), (38, 16), (76, 32)];

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Shape {
    /// It has had only NULLs.
    Unknown,
    Truth,
    Number {
        whole_digits: u32,
        scale: u32,
    },
    /// It takes any value.
    Text,
    Bytes,
    Date,
    Time {
        has_nanos: bool,
    },
    List(Box<Shape>),
    Struct(Vec<(CompactString, Shape)>),
}

impl From<ColumnKind> for Shape {
    fn from(kind: ColumnKind) -> Self {
        match kind {
            ColumnKind::Truth => Self::Truth,
            ColumnKind::Number => Self::Number { whole_digits: 0, scale: 0 },
            ColumnKind::Text => Self::Text,
            ColumnKind::Bytes => Self::Bytes,
            ColumnKind::Date => Self::Date,
            ColumnKind::Time => Self::Time { has_nanos: false },
            ColumnKind::List => Self::List(Box::new(Self::Unknown)),
        }
    }
}

impl Shape {
    /// Makes room for `value`, which is inside `depth` others.
    pub fn widen(&mut self, value: &Value, depth: u32) {
        if *self == Self::Unknown {
            *self = match value {
                Value::Null => return,
                Value::Bool(_) => Self::Truth,
                Value::Number(_) => ColumnKind::Number.into(),
                Value::Time(_) => ColumnKind::Time.into(),
                Value::Bytes(_) => Self::Bytes,
                Value::List(_) if depth < MOST_DEPTH => ColumnKind::List.into(),
                Value::Object(_) if depth < MOST_DEPTH => Self::Struct(Vec::new()),
                _ => Self::Text,
            };
        }
        match (&mut *self, value) {
            (_, Value::Null) | (Self::Truth, Value::Bool(_)) | (Self::Bytes, Value::Bytes(_)) => {}
            (Self::Number { whole_digits, scale }, Value::Number(number)) => {
                (*whole_digits, *scale) = (number.whole_digits().max(*whole_digits), number.scale().max(*scale));
                if self.decimal().is_none() {
                    *self = Self::Text;
                }
            }
            (Self::Time { has_nanos }, Value::Time(time)) => *has_nanos |= time.as_nanos() % 1000 != 0,
            (Self::List(shape), Value::List(items)) => items.iter().for_each(|item| shape.widen(item, depth + 1)),
            (Self::Struct(shapes), Value::Object(fields)) => {
                for (index, (name, value)) in fields.iter().enumerate() {
                    let in_order = shapes.get(index).is_some_and(|(known, _)| known == name).then_some(index);
                    match in_order.or_else(|| shapes.iter().position(|(known, _)| known == name)) {
                        Some(at) => shapes[at].1.widen(value, depth + 1),
                        None if shapes.len() == MOST_FIELDS => return *self = Self::Text,
                        None => shapes.push_mut((name.clone(), Self::Unknown)).1.widen(value, depth + 1),
                    }
                }
            }
            _ => *self = Self::Text,
        }
    }

    /// Takes the type that the plan has for the column, where its values don't show that.
    pub fn settle(&mut self, kind: Option<ColumnKind>) {
        if let (Self::Unknown, Some(kind)) | (Self::Time { .. }, Some(kind @ ColumnKind::Date)) = (&*self, kind) {
            *self = kind.into();
        }
    }

    /// The precision and the bytes of a number, if a decimal can hold it.
    pub fn decimal(&self) -> Option<(u32, usize)> {
        let Self::Number { whole_digits, scale } = self else { return None };
        PRECISIONS.into_iter().find(|(precision, _)| whole_digits + scale <= *precision)
    }

    /// Its fields, if it is written as a struct. Parquet has none without fields.
    pub fn fields(&self) -> Option<&[(CompactString, Shape)]> {
        if let Self::Struct(fields) = self { Some(&fields[..]).filter(|it| !it.is_empty()) } else { None }
    }

    /// The shapes of its stored columns, in order.
    pub fn leaves(&self) -> Vec<&Self> {
        match (self, self.fields()) {
            (Self::List(item), _) => item.leaves(),
            (_, Some(fields)) => fields.iter().flat_map(|(_, shape)| shape.leaves()).collect(),
            _ => vec![self],
        }
    }

    /// A field that may be NULL.
    pub fn field(&self, name: &str) -> Result<Type, ParquetError> {
        let group = |name| Type::group_type_builder(name).with_repetition(Repetition::OPTIONAL);
        let leaf = |physical, logical| {
            Type::primitive_type_builder(name, physical)
                .with_repetition(Repetition::OPTIONAL)
                .with_logical_type(logical)
        };
        match (self, self.fields(), self.decimal()) {
            (_, Some(_), _) => group(name).with_fields(self.inner_fields()?).build(),
            (Self::List(item), ..) => {
                let items = group("list")
                    .with_repetition(Repetition::REPEATED)
                    .with_fields(vec![item.field("element")?.into()]);
                group(name).with_logical_type(Some(LogicalType::List)).with_fields(vec![items.build()?.into()]).build()
            }
            (Self::Number { scale, .. }, _, Some((precision, bytes))) => {
                let (scale, precision) = (*scale as i32, precision as i32);
                let logical = Some(LogicalType::decimal(scale, precision));
                let leaf = match bytes {
                    8 => leaf(Physical::INT64, logical),
                    _ => leaf(Physical::FIXED_LEN_BYTE_ARRAY, logical).with_length(bytes as i32),
                };
                leaf.with_precision(precision).with_scale(scale).build()
            }
            (Self::Truth, ..) => leaf(Physical::BOOLEAN, None).build(),
            (Self::Bytes, ..) => leaf(Physical::BYTE_ARRAY, None).build(),
            (Self::Date, ..) => leaf(Physical::INT32, Some(LogicalType::Date)).build(),
            (Self::Time { has_nanos }, ..) => {
                let unit = if *has_nanos { TimeUnit::NANOS } else { TimeUnit::MICROS };
                leaf(Physical::INT64, Some(LogicalType::timestamp(true, unit))).build()
            }
            _ => leaf(Physical::BYTE_ARRAY, Some(LogicalType::String)).build(),
        }
    }

    pub fn inner_fields(&self) -> Result<Vec<std::sync::Arc<Type>>, ParquetError> {
        self.fields().into_iter().flatten().map(|(name, shape)| Ok(shape.field(name)?.into())).collect()
    }
}
