//! Writes a whole file. It goes through the rows twice, since the first pass settles the columns' types.

use std::io::{self, Write};
use std::sync::Arc;

use keyweir_state::{Value, codec, object};
use parquet::basic::{Compression, ZstdLevel};
use parquet::column::writer::{ColumnWriter, ColumnWriterImpl};
use parquet::data_type::DataType;
use parquet::errors::ParquetError;
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::Type;

use super::shape::Shape;
use crate::binary::DAY_NANOS;
use crate::format::{EachRow, Encoding};

/// A row group is held in memory until it has this many rows, or about this many bytes.
const GROUP_ROWS: usize = 128 << 10;
const GROUP_BYTES: usize = 32 << 20;

/// Writes `rows`, each of which is an encoded value.
pub(crate) fn write(rows: EachRow<'_>, encoding: &Encoding, out: impl Write + Send) -> io::Result<()> {
    let decode = |bytes: &[u8]| codec::decode::<Value>(bytes).map_err(io::Error::other);
    let mut shape = Shape::Struct(encoding.known_columns().iter().map(|name| (name.into(), Shape::Unknown)).collect());
    rows(&mut |bytes| decode(bytes).map(|row| shape.widen(&row, 0)))?;
    if let Shape::Struct(columns) = &mut shape {
        columns.iter_mut().for_each(|(name, shape)| shape.settle(encoding.kind_of(name)));
    }
    // Results that have no fields are one column.
    let is_bare = shape.fields().is_none();
    if is_bare {
        let mut bare = Shape::Unknown;
        rows(&mut |bytes| decode(bytes).map(|row| bare.widen(&row, 0)))?;
        shape = Shape::Struct(vec![("value".into(), bare)]);
    }
    let schema = Type::group_type_builder("schema").with_fields(shape.inner_fields()?).build()?;
    let properties = WriterProperties::builder().set_compression(Compression::ZSTD(ZstdLevel::default())).build();
    let mut file = SerializedFileWriter::new(out, Arc::new(schema), Arc::new(properties))?;
    let mut columns: Vec<_> = shape.leaves().into_iter().map(Column::new).collect();
    let (mut count, mut size) = (0, 0);
    rows(&mut |bytes| {
        let row = if is_bare { object([("value", decode(bytes)?)]) } else { decode(bytes)? };
        shred(&shape, row, Levels { defined: -1, repeated: 0, lists: 0 }, &mut columns.iter_mut());
        (count, size) = (count + 1, size + bytes.len() + columns.len() * size_of::<Value>());
        if count == GROUP_ROWS || size >= GROUP_BYTES {
            (count, size) = (0, 0);
            write_group(&mut file, &mut columns)?;
        }
        Ok(())
    })?;
    if count > 0 {
        write_group(&mut file, &mut columns)?;
    }
    Ok(file.close().map(drop)?)
}

/// One stored column of the row group in hand.
struct Column<'a> {
    shape: &'a Shape,
    /// Those that aren't NULL.
    values: Vec<Value>,
    definitions: Vec<i16>,
    repetitions: Vec<i16>,
}

/// How many of the fields above a value are there, which list it goes on, and how many it is in.
#[derive(Clone, Copy)]
struct Levels {
    defined: i16,
    repeated: i16,
    lists: i16,
}

/// Adds `value` to the next of `columns`, as many as its shape has.
fn shred(shape: &Shape, value: Value, above: Levels, columns: &mut std::slice::IterMut<'_, Column<'_>>) {
    let at = Levels { defined: above.defined + i16::from(!value.is_null()), ..above };
    match (shape, shape.fields(), value) {
        (_, Some(shapes), value) => {
            let mut fields = if let Value::Object(fields) = value { fields } else { Box::default() };
            for (name, shape) in shapes {
                let value = fields.iter_mut().rfind(|(known, _)| known == name).map(|(_, value)| std::mem::take(value));
                shred(shape, value.unwrap_or_default(), at, columns);
            }
        }
        (Shape::List(shape), _, Value::List(items)) if !items.is_empty() => {
            let mut own = std::mem::take(columns).into_slice();
            let rest = own.split_off_mut(shape.leaves().len()..).expect("each leaf has a column");
            for (index, item) in items.into_iter().enumerate() {
                let repeated = if index == 0 { at.repeated } else { at.lists + 1 };
                shred(
                    shape,
                    item,
                    Levels { defined: at.defined + 1, repeated, lists: at.lists + 1 },
                    &mut own.iter_mut(),
                );
            }
            *columns = rest.iter_mut();
        }
        (Shape::List(shape), ..) => shred(shape, Value::Null, at, columns),
        (_, _, value) => {
            let column = columns.next().expect("each leaf has a column");
            column.definitions.push(at.defined);
            column.repetitions.push(at.repeated);
            column.values.extend(Some(value).filter(|value| !value.is_null()));
        }
    }
}

fn write_group<W: Write + Send>(
    file: &mut SerializedFileWriter<W>,
    columns: &mut [Column<'_>],
) -> Result<(), ParquetError> {
    let mut group = file.next_row_group()?;
    for column in columns {
        let mut writer = group.next_column()?.expect("the schema was made of the same shape");
        std::mem::replace(column, Column::new(column.shape)).write(writer.untyped())?;
        writer.close()?;
    }
    group.close().map(drop)
}

impl<'a> Column<'a> {
    fn new(shape: &'a Shape) -> Self {
        Self { shape, values: Vec::new(), definitions: Vec::new(), repetitions: Vec::new() }
    }

    fn write(self, writer: &mut ColumnWriter<'_>) -> Result<(), ParquetError> {
        let nanos = |value: &Value| if let Value::Time(time) = value { Some(time.as_nanos()) } else { None };
        match (writer, self.shape) {
            (ColumnWriter::BoolColumnWriter(it), _) => self.put(it, |value| Some(*value == true.into())),
            (ColumnWriter::Int32ColumnWriter(it), _) => {
                self.put(it, |value| Some((nanos(value)? + DAY_NANOS / 2).div_euclid(DAY_NANOS) as i32))
            }
            (ColumnWriter::Int64ColumnWriter(it), Shape::Time { has_nanos }) => {
                self.put(it, |value| Some(nanos(value)? / if *has_nanos { 1 } else { 1000 }))
            }
            (ColumnWriter::Int64ColumnWriter(it), Shape::Number { scale, .. }) => self.put(it, |value| match value {
                Value::Number(number) => Some(number.mantissa() as i64 * 10i64.pow(scale - number.scale())),
                _ => None,
            }),
            (ColumnWriter::FixedLenByteArrayColumnWriter(it), shape @ Shape::Number { scale, .. }) => {
                self.put(it, |value| match value {
                    Value::Number(number) => Some(number.to_be_bytes(*scale, Some(shape.decimal()?.1))?.into()),
                    _ => None,
                })
            }
            (ColumnWriter::ByteArrayColumnWriter(it), shape) => self.put(it, |value| match value {
                Value::Bytes(bytes) if *shape == Shape::Bytes => Some(bytes.to_vec().into()),
                other => Some(other.to_string().into_bytes().into()),
            }),
            _ => unreachable!("no shape has such a column"),
        }
    }

    fn put<T: DataType>(
        &self,
        writer: &mut ColumnWriterImpl<'_, T>,
        convert: impl Fn(&Value) -> Option<T::T>,
    ) -> Result<(), ParquetError> {
        let values: Vec<_> = self.values.iter().map(|it| convert(it).expect("the shape was widened for it")).collect();
        writer.write_batch(&values, Some(&self.definitions), Some(&self.repetitions)).map(drop)
    }
}
