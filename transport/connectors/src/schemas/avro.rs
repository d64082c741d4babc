//! Avro's values as Keyweir's, and back.

use apache_avro::Schema;
use apache_avro::reader::datum::GenericDatumReader;
use apache_avro::schema::{DecimalSchema, InnerDecimalSchema, NamesRef, ResolvedSchema};
use apache_avro::types::Value as Avro;
use apache_avro::writer::datum::GenericDatumWriter;
use keyweir_state::Value;

use super::coercion::{self, inside, misfit, unknown_field, whole};
use super::definition::{Codec, DecodeMessage, Definition, EncodeMessage, Language, read_file};
use crate::binary::{self, DAY_NANOS};

/// What one message may unpack to. A few bytes can claim a list of any length.
const MOST_BYTES: usize = 64 << 20;

pub(super) const LANGUAGE: Language = Language {
    name: "avro",
    load: |path| Ok(Definition { text: read_file(path)?, references: Vec::new() }),
    compile: |wanted| {
        apache_avro::util::max_allocation_bytes(MOST_BYTES);
        let codec =
            AvroCodec { written: Parsed::new(wanted.written)?, read: wanted.read.map(Parsed::new).transpose()? };
        codec.decoder().map(drop)?;
        Ok(Box::new(codec))
    },
};

fn cause(error: impl std::fmt::Display) -> String {
    error.to_string()
}

struct Parsed {
    root: Schema,
    references: Vec<Schema>,
}

impl Parsed {
    fn new(definition: &Definition) -> Result<Self, String> {
        let references = definition.references.iter().map(|(_, text)| text);
        let (root, references) = Schema::parse_str_with_list(&definition.text, references).map_err(cause)?;
        Ok(Self { root, references })
    }

    fn resolved(&self) -> Result<ResolvedSchema<'_>, String> {
        ResolvedSchema::new_with_schemata(self.references.iter().chain([&self.root]).collect()).map_err(cause)
    }
}

struct AvroCodec {
    written: Parsed,
    read: Option<Parsed>,
}

impl Codec for AvroCodec {
    fn decoder(&self) -> Result<DecodeMessage<'_>, String> {
        let reader = GenericDatumReader::builder(&self.written.root)
            .resolved_writer_schemata(self.written.resolved()?)
            .maybe_reader_schema(self.read.as_ref().map(|read| &read.root))
            .maybe_resolved_reader_schemata(self.read.as_ref().map(Parsed::resolved).transpose()?)
            .build()
            .map_err(cause)?;
        let given = self.read.as_ref().unwrap_or(&self.written);
        let resolved = given.resolved()?;
        Ok(Box::new(move |mut bytes| {
            let mut whole = Whole { bytes: &mut bytes, has_run_out: false };
            let value = reader.read_value(&mut whole).map_err(cause)?;
            match (whole.has_run_out, whole.bytes.len()) {
                (false, 0) => Ok(from_avro(value, &given.root, resolved.get_names())),
                (true, _) => Err("it is cut short".to_owned()),
                (_, left) => Err(format!("{left} bytes are left over")),
            }
        }))
    }

    fn encoder(&self) -> Result<EncodeMessage<'_>, String> {
        let (root, resolved) = (&self.written.root, self.written.resolved()?);
        let writer = GenericDatumWriter::builder(root).resolved_schemata(self.written.resolved()?).validate(false);
        let writer = writer.build().map_err(cause)?;
        Ok(Box::new(move |value, out| {
            writer.write_value_ref(out, &to_avro(value, root, resolved.get_names())?).map(drop).map_err(cause)
        }))
    }
}

/// The `apache-avro` crate reads some fields that a message ends before as null.
struct Whole<'a, 'b> {
    bytes: &'a mut &'b [u8],
    has_run_out: bool,
}

impl std::io::Read for Whole<'_, '_> {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        self.has_run_out |= self.bytes.len() < buffer.len();
        self.bytes.read(buffer)
    }
}

fn named<'a>(schema: &'a Schema, names: &NamesRef<'a>) -> &'a Schema {
    if let Schema::Ref { name } = schema { names.get(name).copied().unwrap_or(schema) } else { schema }
}

fn from_avro(value: Avro, schema: &Schema, names: &NamesRef<'_>) -> Value {
    match (value, named(schema, names)) {
        (Avro::Boolean(truth), _) => truth.into(),
        (Avro::Int(number), _) => i64::from(number).into(),
        (Avro::Long(number), _) => number.into(),
        (Avro::Float(float), _) => binary::single(float),
        (Avro::Double(float), _) => binary::double(float),
        (Avro::Bytes(bytes) | Avro::Fixed(_, bytes), _) => bytes.into(),
        (Avro::String(text) | Avro::Enum(_, text), _) => text.into(),
        (Avro::Uuid(id), _) => id.to_string().into(),
        (Avro::Decimal(digits), Schema::Decimal(it)) => {
            binary::decimal(&Vec::try_from(digits).unwrap_or_default(), it.scale as u32)
        }
        (Avro::BigDecimal(number), _) => {
            let text = number.to_scientific_notation();
            text.parse().map_or_else(|_| text.into(), Value::Number)
        }
        (Avro::Date(days), _) => binary::day(days),
        (Avro::TimeMillis(count), _) => binary::clock(count.into(), 1_000_000),
        (Avro::TimeMicros(count), _) => binary::clock(count, 1000),
        (Avro::TimestampMillis(count), _) => binary::instant(count, 1_000_000),
        (Avro::TimestampMicros(count), _) => binary::instant(count, 1000),
        (Avro::TimestampNanos(count), _) => binary::instant(count, 1),
        (Avro::LocalTimestampMillis(count), _) => binary::local_time(count, 1_000_000),
        (Avro::LocalTimestampMicros(count), _) => binary::local_time(count, 1000),
        (Avro::LocalTimestampNanos(count), _) => binary::local_time(count, 1),
        (Avro::Duration(it), _) => {
            let parts: [(_, u32); 3] =
                [("months", it.months().into()), ("days", it.days().into()), ("millis", it.millis().into())];
            keyweir_state::object(parts.map(|(name, count)| (name, i64::from(count).into())))
        }
        (Avro::Union(index, inner), Schema::Union(union)) => {
            from_avro(*inner, union.variants().get(index as usize).unwrap_or(&Schema::Null), names)
        }
        (Avro::Array(items), Schema::Array(it)) => {
            Value::List(items.into_iter().map(|item| from_avro(item, &it.items, names)).collect())
        }
        (Avro::Map(entries), Schema::Map(it)) => {
            coercion::sorted(entries.into_iter().map(|(name, value)| (name, from_avro(value, &it.types, names))))
        }
        (Avro::Record(values), Schema::Record(record)) => {
            let fields = values.into_iter().zip(&record.fields);
            Value::Object(
                fields.map(|((name, value), field)| (name.into(), from_avro(value, &field.schema, names))).collect(),
            )
        }
        _ => Value::Null,
    }
}

fn to_avro(value: &Value, schema: &Schema, names: &NamesRef<'_>) -> Result<Avro, String> {
    // A number counts in the schema's own unit.
    let count = |unit: i64| match value {
        Value::Number(_) => whole(value),
        _ => coercion::time(value).map(|time| time.as_nanos().div_euclid(unit)),
    };
    let short = |count: i64| i32::try_from(count).map_err(|_| misfit(value, "in the schema's range"));
    Ok(match named(schema, names) {
        Schema::Null if value.is_null() => Avro::Null,
        Schema::Boolean => Avro::Boolean(coercion::truth(value)?),
        Schema::Int => Avro::Int(whole(value)?),
        Schema::Long => Avro::Long(whole(value)?),
        Schema::Float => Avro::Float(coercion::number(value)?.to_f64() as f32),
        Schema::Double => Avro::Double(coercion::number(value)?.to_f64()),
        Schema::Bytes => Avro::Bytes(coercion::bytes(value)?),
        Schema::String => Avro::String(coercion::text(value)?),
        Schema::Uuid(_) => Avro::Uuid(coercion::text(value)?.parse().map_err(|_| misfit(value, "a UUID"))?),
        Schema::Fixed(fixed) => {
            let bytes = Some(coercion::bytes(value)?).filter(|bytes| bytes.len() == fixed.size);
            Avro::Fixed(fixed.size, bytes.ok_or_else(|| misfit(value, &format!("{} bytes", fixed.size)))?)
        }
        Schema::Enum(it) => {
            let (text, unknown) = (coercion::text(value)?, || misfit(value, "one of the schema's symbols"));
            Avro::Enum(it.symbols.iter().position(|symbol| *symbol == text).ok_or_else(unknown)? as u32, text)
        }
        Schema::Decimal(it) => Avro::Decimal(apache_avro::Decimal::new(digits(value, it)?).map_err(cause)?),
        Schema::BigDecimal => Avro::BigDecimal(coercion::number(value)?.to_string().parse().map_err(cause)?),
        Schema::Date => Avro::Date(short(count(DAY_NANOS)?)?),
        Schema::TimeMillis => Avro::TimeMillis(short(count(1_000_000)?)?),
        Schema::TimeMicros => Avro::TimeMicros(count(1000)?),
        Schema::TimestampMillis => Avro::TimestampMillis(count(1_000_000)?),
        Schema::TimestampMicros => Avro::TimestampMicros(count(1000)?),
        Schema::TimestampNanos => Avro::TimestampNanos(count(1)?),
        Schema::LocalTimestampMillis => Avro::LocalTimestampMillis(count(1_000_000)?),
        Schema::LocalTimestampMicros => Avro::LocalTimestampMicros(count(1000)?),
        Schema::LocalTimestampNanos => Avro::LocalTimestampNanos(count(1)?),
        Schema::Array(it) => Avro::Array(
            coercion::items(value)?.iter().map(|item| to_avro(item, &it.items, names)).collect::<Result<_, _>>()?,
        ),
        Schema::Map(it) => {
            let entry =
                |(name, value): (&str, _)| Ok((name.to_owned(), inside(name, to_avro(value, &it.types, names))?));
            Avro::Map(coercion::fields(value)?.map(entry).collect::<Result<_, String>>()?)
        }
        Schema::Union(union) => {
            // Text takes any value, so it is tried first only for text.
            let mut variants: Vec<_> = (0..).zip(union.variants()).collect();
            variants.sort_by_key(|(_, it)| {
                (matches!(it, Schema::Null), matches!(it, Schema::String) != matches!(value, Value::Text(_)))
            });
            let mut tries =
                variants.iter().map(|(index, it)| Ok(Avro::Union(*index, Box::new(to_avro(value, it, names)?))));
            let first = tries.next().unwrap_or_else(|| Err(misfit(value, "of an empty union")));
            first.or_else(|cause| tries.find(Result::is_ok).unwrap_or(Err(cause)))?
        }
        Schema::Record(record) => {
            if let Some((name, _)) = coercion::fields(value)?.find(|(name, _)| !record.lookup.contains_key(*name)) {
                return Err(unknown_field(name));
            }
            let fields = record.fields.iter().map(|field| {
                let default = || field.default.as_ref().and_then(|it| Value::of(it).ok()).unwrap_or_default();
                let given = [&field.name].into_iter().chain(&field.aliases).find_map(|name| value.field(name));
                let value = given.cloned().unwrap_or_else(default);
                Ok((field.name.clone(), inside(&field.name, to_avro(&value, &field.schema, names))?))
            });
            Avro::Record(fields.collect::<Result<_, String>>()?)
        }
        _ => return Err(misfit(value, "of the schema's type")),
    })
}

/// A number is rounded to the schema's scale, as a database would.
fn digits(value: &Value, DecimalSchema { precision, scale, inner }: &DecimalSchema) -> Result<Vec<u8>, String> {
    let width = if let InnerDecimalSchema::Fixed(fixed) = inner { Some(fixed.size) } else { None };
    let number = Some(coercion::number(value)?.round(*scale as u32));
    let number = number
        .filter(|it| it.whole_digits() as usize + scale <= precision.get() && (*scale).max(width.unwrap_or(0)) < 256);
    let bytes = number.and_then(|number| number.to_be_bytes(*scale as u32, width));
    bytes.ok_or_else(|| misfit(value, &format!("within {precision} digits, {scale} of them after the point")))
}
