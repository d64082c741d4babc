//! Protobuf's messages as Keyweir's values, and back. Fields have the names that the `.proto` file gives them.

use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use keyweir_state::Value;
use prost::Message;
use prost::encoding::{decode_varint, encode_varint};
use prost_reflect::{
    DynamicMessage, FieldDescriptor, FileDescriptor, Kind, MapKey, MessageDescriptor, ReflectMessage, Value as Proto,
};
use protox::file::{ChainFileResolver, File, FileResolver, GoogleFileResolver};

use super::coercion::{self, inside, misfit, unknown_field, whole};
use super::definition::{Codec, DecodeMessage, Definition, EncodeMessage, Language, Wanted, read_file};
use crate::binary;

pub(super) const LANGUAGE: Language = Language { name: "protobuf", load, compile };

/// What the schema's own file is called, among those that it imports.
const ROOT: &str = "the schema";
const TIMESTAMP: &str = "google.protobuf.Timestamp";

/// The parser calls itself for each level of braces.
const MOST_DEPTH: i32 = 32;
const MOST_FILES: usize = 100;

fn cause(error: protox::Error) -> String {
    // Only this form has the line and the column.
    format!("{error:?}")
}

fn parse(name: &str, text: &str) -> Result<File, protox::Error> {
    // Confluent's clients may register a file as it was compiled.
    if let Some(file) =
        BASE64_STANDARD.decode(text).ok().and_then(|it| File::decode_file_descriptor_proto(&it[..]).ok())
    {
        let mut file = file.file_descriptor_proto().clone();
        file.name = Some(name.to_owned());
        return Ok(File::from_file_descriptor_proto(file));
    }
    let mut depths = text.bytes().scan(0, |depth: &mut i32, byte| {
        *depth = (*depth + i32::from(byte == b'{') - i32::from(byte == b'}')).max(0);
        Some(*depth)
    });
    match depths.any(|depth| depth > MOST_DEPTH) {
        true => Err(protox::Error::new(format!("{name} is nested more than {MOST_DEPTH} deep"))),
        false => File::from_source(name, text),
    }
}

/// A file's imports are found from its own folder.
fn load(path: &Path) -> Result<Definition, String> {
    fn import(
        folder: &Path,
        name: &str,
        text: &str,
        depth: usize,
        all: &mut Vec<(String, String)>,
    ) -> Result<(), String> {
        for name in &parse(name, text).map_err(cause)?.file_descriptor_proto().dependency {
            if name.starts_with("google/protobuf/") || all.iter().any(|(known, _)| known == name) {
                continue;
            }
            if depth + all.len() > MOST_FILES {
                return Err(format!("it imports itself, or more than {MOST_FILES} files"));
            }
            let text = inside(name, read_file(&folder.join(name)))?;
            import(folder, name, &text, depth + 1, all)?;
            all.push((name.clone(), text));
        }
        Ok(())
    }
    let (text, mut references) = (read_file(path)?, Vec::new());
    import(path.parent().unwrap_or(path), ROOT, &text, 0, &mut references)?;
    Ok(Definition { text, references })
}

impl FileResolver for Definition {
    fn open_file(&self, name: &str) -> Result<File, protox::Error> {
        let reference = self.references.iter().find(|(known, _)| known == name).map(|(_, text)| text);
        let text = if name == ROOT { Some(&self.text) } else { reference };
        parse(name, text.ok_or_else(|| protox::Error::file_not_found(name))?)
    }
}

struct ProtobufCodec {
    file: FileDescriptor,
    message: MessageDescriptor,
    is_framed: bool,
    /// Whether a framed message says which of the file's it is. It doesn't if the file is the reader's own.
    follows_indexes: bool,
}

fn compile(Wanted { written, read, message, is_framed }: Wanted<'_>) -> Result<Box<dyn Codec>, String> {
    let mut resolver = ChainFileResolver::new();
    resolver.add(GoogleFileResolver::new());
    resolver.add(read.unwrap_or(written).clone());
    let pool = protox::Compiler::with_file_resolver(resolver).open_file(ROOT).map_err(cause)?.descriptor_pool();
    let file = pool.get_file_by_name(ROOT).ok_or("it is empty")?;
    let found = match message {
        Some(name) => pool.get_message_by_name(name).or_else(|| file.messages().find(|it| it.name() == name)),
        None => file.messages().next(),
    };
    let message = found.ok_or_else(|| format!("it has no message {}", message.unwrap_or("at all")))?;
    Ok(Box::new(ProtobufCodec { file, message, is_framed, follows_indexes: read.is_none() }))
}

impl ProtobufCodec {
    /// Takes the list that says which of a file's messages follows. Its numbers are doubled, and an empty one is the first.
    fn indexed(&self, bytes: &mut &[u8]) -> Option<MessageDescriptor> {
        let mut next = || decode_varint(bytes).ok().map(|doubled| (doubled / 2) as usize);
        let count = next().filter(|count| *count <= MOST_DEPTH as usize)?;
        let indexes: Vec<_> = (0..count).map(|_| next()).collect::<Option<_>>()?;
        if !self.follows_indexes {
            return Some(self.message.clone());
        }
        let outer = self.file.messages().nth(indexes.first().copied().unwrap_or(0))?;
        indexes.iter().skip(1).try_fold(outer, |outer, index| outer.child_messages().nth(*index))
    }
}

impl Codec for ProtobufCodec {
    fn decoder(&self) -> Result<DecodeMessage<'_>, String> {
        Ok(Box::new(|mut bytes| {
            let kind = if self.is_framed { self.indexed(&mut bytes) } else { Some(self.message.clone()) };
            let message = DynamicMessage::decode(kind.ok_or("it names no message of its schema")?, bytes);
            message.map(|message| from_message(&message)).map_err(|error| error.to_string())
        }))
    }

    fn encoder(&self) -> Result<EncodeMessage<'_>, String> {
        let mut indexes: Vec<u64> = self.message.path().iter().skip(1).step_by(2).map(|index| *index as u64).collect();
        indexes.truncate(if indexes == [0] { 0 } else { usize::MAX });
        Ok(Box::new(move |value, out| {
            let list = [indexes.len() as u64].into_iter().chain(indexes.iter().copied());
            list.filter(|_| self.is_framed).for_each(|number| encode_varint(2 * number, out));
            to_message(value, &self.message)?.encode(out).map_err(|error| error.to_string())
        }))
    }
}

/// The one field of a message such as `google.protobuf.StringValue`.
fn wrapped(message: &MessageDescriptor) -> Option<FieldDescriptor> {
    message.get_field(1).filter(|_| message.parent_file().name() == "google/protobuf/wrappers.proto")
}

fn from_message(message: &DynamicMessage) -> Value {
    let descriptor = message.descriptor();
    let field = |field: &FieldDescriptor| match field.supports_presence() && !message.has_field(field) {
        true => Value::Null,
        false => from_proto(&message.get_field(field), &field.kind()),
    };
    if descriptor.full_name() == TIMESTAMP {
        let part = |number| message.get_field_by_number(number);
        let (seconds, nanos) =
            (part(1).and_then(|it| it.as_i64()).unwrap_or(0), part(2).and_then(|it| it.as_i32()).unwrap_or(0));
        let all = seconds.checked_mul(1_000_000_000).and_then(|all| all.checked_add(nanos.into()));
        return all.map_or_else(|| binary::instant(seconds, 1_000_000_000), |all| binary::instant(all, 1));
    }
    let object = || Value::Object(descriptor.fields().map(|it| (it.name().into(), field(&it))).collect());
    wrapped(&descriptor).map_or_else(object, |only| field(&only))
}

fn from_proto(value: &Proto, kind: &Kind) -> Value {
    match value {
        Proto::Bool(truth) => (*truth).into(),
        Proto::I32(number) => i64::from(*number).into(),
        Proto::I64(number) => (*number).into(),
        Proto::U32(number) => i64::from(*number).into(),
        Proto::U64(number) => Value::Number((*number).into()),
        Proto::F32(float) => binary::single(*float),
        Proto::F64(float) => binary::double(*float),
        Proto::String(text) => text.as_str().into(),
        Proto::Bytes(bytes) => bytes.to_vec().into(),
        Proto::EnumNumber(number) => match kind.as_enum().and_then(|it| it.get_value(*number)) {
            Some(known) => known.name().into(),
            None => i64::from(*number).into(),
        },
        Proto::Message(message) => from_message(message),
        Proto::List(items) => Value::List(items.iter().map(|item| from_proto(item, kind)).collect()),
        Proto::Map(entries) => {
            let inner = kind.as_message().map_or(Kind::Bool, |entry| entry.map_entry_value_field().kind());
            let name = |key: &MapKey| from_proto(&key.clone().into(), kind).to_string();
            coercion::sorted(entries.iter().map(|(key, value)| (name(key), from_proto(value, &inner))))
        }
    }
}

fn to_message(value: &Value, descriptor: &MessageDescriptor) -> Result<DynamicMessage, String> {
    let mut message = DynamicMessage::new(descriptor.clone());
    if descriptor.full_name() == TIMESTAMP {
        let nanos = coercion::time(value)?.as_nanos();
        message.set_field_by_number(1, Proto::I64(nanos.div_euclid(1_000_000_000)));
        message.set_field_by_number(2, Proto::I32(nanos.rem_euclid(1_000_000_000) as i32));
    } else if let Some(only) = wrapped(descriptor) {
        message.set_field(&only, to_proto(value, &only.kind())?);
    } else {
        for (name, value) in coercion::fields(value)? {
            let field = descriptor.get_field_by_name(name).ok_or_else(|| unknown_field(name))?;
            if !value.is_null() {
                message.set_field(&field, inside(name, to_field(value, &field))?);
            }
        }
    }
    Ok(message)
}

fn to_field(value: &Value, field: &FieldDescriptor) -> Result<Proto, String> {
    match field.kind() {
        Kind::Message(entry) if field.is_map() => {
            let (keys, values) = (entry.map_entry_key_field().kind(), entry.map_entry_value_field().kind());
            let entry = |(name, value): (&str, _)| {
                let key =
                    name.parse::<bool>().ok().filter(|_| keys == Kind::Bool).map_or_else(|| name.into(), Value::Bool);
                Ok((to_proto(&key, &keys)?.into_map_key().ok_or("a map has such keys")?, to_proto(value, &values)?))
            };
            coercion::fields(value)?.map(entry).collect::<Result<_, String>>().map(Proto::Map)
        }
        kind if field.is_list() => {
            coercion::items(value)?.iter().map(|it| to_proto(it, &kind)).collect::<Result<_, _>>().map(Proto::List)
        }
        kind => to_proto(value, &kind),
    }
}

fn to_proto(value: &Value, kind: &Kind) -> Result<Proto, String> {
    Ok(match kind {
        Kind::Bool => Proto::Bool(coercion::truth(value)?),
        Kind::Int32 | Kind::Sint32 | Kind::Sfixed32 => Proto::I32(whole(value)?),
        Kind::Int64 | Kind::Sint64 | Kind::Sfixed64 => Proto::I64(whole(value)?),
        Kind::Uint32 | Kind::Fixed32 => Proto::U32(whole(value)?),
        Kind::Uint64 | Kind::Fixed64 => Proto::U64(whole(value)?),
        Kind::Float => Proto::F32(coercion::number(value)?.to_f64() as f32),
        Kind::Double => Proto::F64(coercion::number(value)?.to_f64()),
        Kind::String => Proto::String(coercion::text(value)?),
        Kind::Bytes => Proto::Bytes(coercion::bytes(value)?.into()),
        Kind::Enum(it) => {
            let number = it.get_value_by_name(&value.to_string()).map(|it| it.number()).or_else(|| whole(value).ok());
            Proto::EnumNumber(number.ok_or_else(|| misfit(value, "one of the schema's names"))?)
        }
        Kind::Message(it) => Proto::Message(to_message(value, it)?),
    })
}
