//! Reads the small files that people write: job files, a node's config file, a token.

use std::io;
use std::path::Path;

use keyweir::format::TextEncoding;

pub fn read(path: &Path) -> io::Result<String> {
    decode(&std::fs::read(path)?)
}

/// They are UTF-8, unless a byte order mark says otherwise.
pub fn decode(bytes: &[u8]) -> io::Result<String> {
    let text = TextEncoding::UTF_8.decode(bytes);
    text.map(String::from).map_err(|misfit| io::Error::other(format!("{misfit}; save it as UTF-8")))
}
