//! Reads a JSON array of objects as JSON Lines, in bounded memory.

use std::io::{self, Read};

use super::text::ByteReader;

/// Puts each item of the array on a line of its own, by changing punctuation in place. So a line's number is its item's.
pub(super) struct ArrayLines {
    inner: ByteReader,
    depth: u64,
    in_string: bool,
    after_backslash: bool,
    /// What is left to give of [`CUT_OFF`].
    ending: &'static [u8],
}

/// Follows an array that ends between two items, and is rejected as any line that isn't JSON is.
const CUT_OFF: &[u8] = b"\n(the array is not closed, so the file may be cut off)\n";

impl ArrayLines {
    pub fn new(inner: ByteReader) -> Self {
        Self { inner, depth: 0, in_string: false, after_backslash: false, ending: CUT_OFF }
    }

    fn translate(&mut self, byte: u8) -> u8 {
        if self.in_string {
            // No string spans lines, so a lost quote needn't spoil the rest of the file.
            self.in_string = byte != b'\n' && (byte != b'"' || self.after_backslash);
            self.after_backslash = byte == b'\\' && !self.after_backslash;
            return byte;
        }
        let outer = self.depth;
        match byte {
            b'"' => self.in_string = true,
            b'[' | b'{' => self.depth += 1,
            b']' | b'}' => self.depth = self.depth.saturating_sub(1),
            _ => {}
        }
        match (byte, outer) {
            (b'[', 0) | (b'\n' | b'\r', _) => b' ',
            (b',' | b']', 1) => b'\n',
            _ => byte,
        }
    }
}

impl Read for ArrayLines {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.inner.read(buffer)?;
        if length == 0 && self.depth == 1 {
            return self.ending.read(buffer);
        }
        for byte in &mut buffer[..length] {
            *byte = self.translate(*byte);
        }
        Ok(length)
    }
}
