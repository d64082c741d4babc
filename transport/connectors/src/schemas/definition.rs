//! What Avro and Protobuf have in common.

use std::io::Read;
use std::path::Path;

use keyweir_state::Value;
use serde::{Deserialize, Serialize};

use crate::format::TextEncoding;

/// Of a schema, with all that it refers to.
pub(super) const MOST_SCHEMA_BYTES: usize = 1 << 20;

/// A schema's text, and the name and the text of each that it needs, in an order in which they can be read.
#[derive(Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct Definition {
    pub text: String,
    pub references: Vec<(String, String)>,
}

pub(super) fn read_file(path: &Path) -> Result<String, String> {
    let mut bytes = Vec::new();
    let read =
        std::fs::File::open(path).and_then(|file| file.take(MOST_SCHEMA_BYTES as u64 + 1).read_to_end(&mut bytes));
    if read.map_err(|error| error.to_string())? > MOST_SCHEMA_BYTES {
        return Err("it is over 1 MiB".to_owned());
    }
    TextEncoding::UTF_8.decode(&bytes).map(String::from).map_err(|misfit| format!("{misfit}; save it as UTF-8"))
}

pub(super) struct Wanted<'a> {
    pub written: &'a Definition,
    pub read: Option<&'a Definition>,
    #[cfg_attr(not(feature = "protobuf"), allow(dead_code))]
    pub message: Option<&'a str>,
    /// Whether messages are framed for a registry.
    #[cfg_attr(not(feature = "protobuf"), allow(dead_code))]
    pub is_framed: bool,
}

pub(super) struct Language {
    pub name: &'static str,
    pub load: fn(&Path) -> Result<Definition, String>,
    pub compile: fn(Wanted<'_>) -> Result<Box<dyn Codec>, String>,
}

/// Each gives the cause of a misfit as its error. A message is without its zero and its schema's id.
pub(super) type DecodeMessage<'a> = Box<dyn Fn(&[u8]) -> Result<Value, String> + 'a>;
pub(super) type EncodeMessage<'a> = Box<dyn Fn(&Value, &mut Vec<u8>) -> Result<(), String> + 'a>;

/// A schema, ready for many messages at a time.
pub(super) trait Codec: Send + Sync {
    fn decoder(&self) -> Result<DecodeMessage<'_>, String>;
    fn encoder(&self) -> Result<EncodeMessage<'_>, String>;
}
