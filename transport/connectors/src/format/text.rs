//! The one place where bytes become text. Their encoding is that of their byte order mark, or else the one that the user
//! stated, or else UTF-8. Nothing is guessed, and no byte is ever replaced.

use std::borrow::Cow;
use std::fmt::{self, Write};
#[cfg(feature = "file")]
use std::io::{self, BufRead, BufReader, Read};
use std::str::FromStr;

use encoding_rs::{DecoderResult, Encoding, UTF_8};
use memchr::memchr2_iter;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::quote;
use crate::ConnectorError;

/// A byte order mark, as text.
pub(crate) const MARK: &str = "\u{feff}";

/// The character encoding of input that has no byte order mark. It is parsed from any label that browsers know, such as
/// `windows-1252`, `shift_jis` or `utf-16le`.
///
/// ```
/// # use keyweir_connectors::format::TextEncoding;
/// let cyrillic: TextEncoding = "windows-1251".parse()?;
/// assert_eq!(cyrillic.decode(b"\xc4\xe0").unwrap(), "Да");
/// assert!(TextEncoding::UTF_8.decode(b"\xc4\xe0").is_err());
/// # Ok::<(), keyweir_connectors::ConnectorError>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TextEncoding {
    /// What the input was written in.
    written: &'static Encoding,
    /// What its bytes are in by now, which is UTF-8 once they have been transcoded.
    current: &'static Encoding,
    is_from_mark: bool,
    /// What messages call the setting.
    option: &'static str,
}

/// Bytes that aren't text in their encoding.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line} is not {encoding} text")]
pub struct NotText {
    line: usize,
    encoding: TextEncoding,
}

impl NotText {
    /// The same, with the setting to change. `subject` stands in place of the line's number.
    pub fn advice(&self, subject: impl fmt::Display) -> String {
        self.encoding.misfit(subject)
    }

    /// The first line that doesn't fit, counted from 1.
    pub fn line(&self) -> usize {
        self.line
    }
}

impl TextEncoding {
    /// The default.
    pub const UTF_8: Self = Self { written: UTF_8, current: UTF_8, is_from_mark: false, option: "`encoding`" };

    /// What messages call the setting, in place of `encoding`, as a program with its own flags wants.
    pub fn option_name(self, option: &'static str) -> Self {
        Self { option, ..self }
    }

    /// The text of a whole document or message, without its byte order mark.
    pub fn decode(self, bytes: &[u8]) -> Result<Cow<'_, str>, NotText> {
        let encoding = self.or_marked(bytes);
        let bytes = &bytes[Encoding::for_bom(bytes).map_or(0, |(_, length)| length)..];
        encoding.decode_part(bytes).ok_or_else(|| {
            let (before, _) = encoding.pieces(bytes).next().unwrap_or_default();
            NotText { line: before.split('\n').count(), encoding }
        })
    }

    /// The encoding of input that begins with `start`.
    pub(crate) fn or_marked(self, start: &[u8]) -> Self {
        match Encoding::for_bom(start) {
            Some((marked, _)) => Self { written: marked, current: marked, is_from_mark: true, ..self },
            None => self,
        }
    }

    /// The text of some whole lines. UTF-8 is only checked, and not copied.
    pub(crate) fn decode_part(self, bytes: &[u8]) -> Option<Cow<'_, str>> {
        if self.is_utf_8() {
            return simdutf8::basic::from_utf8(bytes).ok().map(Cow::Borrowed);
        }
        self.current.decode_without_bom_handling_and_without_replacement(bytes)
    }

    pub(crate) fn is_utf_8(self) -> bool {
        self.current == UTF_8
    }

    /// `bytes` for people, with those that don't fit spelt as `\xe9`.
    pub(crate) fn escape(self, bytes: &[u8]) -> String {
        let mut shown = String::with_capacity(bytes.len());
        for (text, misfit) in self.pieces(bytes) {
            shown += &text;
            misfit.iter().for_each(|byte| _ = write!(shown, "\\x{byte:02x}"));
        }
        shown
    }

    /// Each stretch of text in `bytes`, with the bytes after it that don't fit.
    fn pieces(self, bytes: &[u8]) -> impl Iterator<Item = (String, &[u8])> {
        let (mut decoder, mut at, mut has_ended) = (self.current.new_decoder_without_bom_handling(), 0, false);
        std::iter::from_fn(move || {
            let mut text = String::new();
            while !has_ended {
                text.reserve(256);
                let (result, read) = decoder.decode_to_string_without_replacement(&bytes[at..], &mut text, true);
                at += read;
                match result {
                    DecoderResult::OutputFull => {}
                    DecoderResult::InputEmpty => has_ended = true,
                    DecoderResult::Malformed(length, after) => {
                        let end = at.saturating_sub(after.into());
                        return Some((text, &bytes[end.saturating_sub(length.into())..end]));
                    }
                }
            }
            (!text.is_empty()).then_some((text, &[][..]))
        })
    }

    /// Says that `subject` doesn't fit, and what to do.
    pub(crate) fn misfit(self, subject: impl fmt::Display) -> String {
        let option = self.option;
        match self.is_from_mark {
            true => format!("{subject} is not {self} text, as the byte order mark says, which overrides {option}"),
            false if self.written == UTF_8 => {
                format!("{subject} is not UTF-8 text; set {option} to what it is, such as windows-1252")
            }
            false => format!("{subject} is not {self} text; set {option} to what it is"),
        }
    }
}

#[cfg(feature = "file")]
impl TextEncoding {
    /// Whether line ends, quotes and commas are the bytes that they are in ASCII, so that records can be found, and
    /// sought, before they are decoded.
    pub(crate) fn can_be_cut(self) -> bool {
        self.current.is_ascii_compatible()
    }

    /// Whether the second byte of a character can look like a bracket or a backslash.
    pub(crate) fn hides_punctuation(self) -> bool {
        !self.is_utf_8() && !self.current.is_single_byte()
    }

    /// What messages call the setting.
    pub(crate) fn option(self) -> &'static str {
        self.option
    }

    /// What a cursor keeps of it, which is nothing for UTF-8.
    pub(crate) fn stored(self) -> &'static [u8] {
        if self.is_utf_8() { b"" } else { self.current.name().as_bytes() }
    }

    /// The encoding that gave `stored`, which is this one unless the setting has changed.
    pub(crate) fn restored(self, stored: &[u8]) -> Self {
        let written = Encoding::for_label(stored).unwrap_or(UTF_8);
        if written == self.current { self } else { Self { written, current: written, ..self } }
    }

    /// Turns `reader` into UTF-8 as it is read, and gives the encoding to decode that with.
    pub(crate) fn transcode<R: Read>(self, reader: R) -> (Self, Transcoder<R>) {
        let (reader, decoder) = (BufReader::new(reader), Some(self.current.new_decoder_with_bom_removal()));
        (Self { current: UTF_8, ..self }, Transcoder { reader, decoder, text: io::Cursor::default() })
    }
}

impl Default for TextEncoding {
    fn default() -> Self {
        Self::UTF_8
    }
}

impl FromStr for TextEncoding {
    type Err = ConnectorError;

    fn from_str(label: &str) -> Result<Self, Self::Err> {
        let written = Encoding::for_label_no_replacement(label.as_bytes()).ok_or_else(|| {
            let examples = "utf-8, windows-1252, iso-8859-2, shift_jis, gbk or utf-16le";
            ConnectorError::invalid(format!("{} is not an encoding; use a name such as {examples}", quote(label)))
        })?;
        Ok(Self { written, current: written, ..Self::UTF_8 })
    }
}

impl fmt::Display for TextEncoding {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.written.name())
    }
}

/// It is stored by its name.
impl Serialize for TextEncoding {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.written.name())
    }
}

impl<'de> Deserialize<'de> for TextEncoding {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
    }
}

/// Gives UTF-8. Where its input doesn't fit it gives a byte that no UTF-8 has, so that just that record is rejected.
#[cfg(feature = "file")]
pub(crate) struct Transcoder<R> {
    reader: BufReader<R>,
    /// `None` after the end.
    decoder: Option<encoding_rs::Decoder>,
    text: io::Cursor<Vec<u8>>,
}

#[cfg(feature = "file")]
impl<R: Read> Read for Transcoder<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        const TEXT_BYTES: usize = 4096;
        const NOT_UTF_8: u8 = 0xff;

        while self.text.fill_buf()?.is_empty()
            && let Some(decoder) = &mut self.decoder
        {
            let (bytes, mut text) = (self.reader.fill_buf()?, vec![0; TEXT_BYTES]);
            let is_last = bytes.is_empty();
            let (result, read, written) = decoder.decode_to_utf8_without_replacement(bytes, &mut text, is_last);
            self.reader.consume(read);
            text.truncate(written);
            match result {
                DecoderResult::Malformed(..) => text.push(NOT_UTF_8),
                DecoderResult::InputEmpty if is_last => self.decoder = None,
                _ => {}
            }
            self.text = io::Cursor::new(text);
        }
        self.text.read(buffer)
    }
}

/// `line` without what stands before its text. Files that were joined end to end have byte order marks inside, and one
/// that was truncated under its writer starts with NULs.
pub(crate) fn line_text(mut line: &[u8]) -> &[u8] {
    // Format 1 took the NULs for a part of the line.
    let without_nul = |line| <[u8]>::strip_prefix(line, b"\0").filter(|_| !keyweir_state::redo::is_format_1());
    while let Some(rest) = line.strip_prefix(MARK.as_bytes()).or_else(|| without_nul(line)) {
        line = rest;
    }
    line
}

/// `text` without byte order marks and NULs at the starts of its lines.
pub fn tidy_lines<'a>(text: impl Into<Cow<'a, str>>) -> Cow<'a, str> {
    let text = text.into();
    let (bytes, mut tidy, mut copied) = (text.as_bytes(), String::new(), 0);
    for at in memchr2_iter(0, MARK.as_bytes()[0], bytes).filter(|&at| at == 0 || bytes[at - 1] == b'\n') {
        let start = bytes.len() - line_text(&bytes[at..]).len();
        if start > at {
            tidy += &text[copied..at];
            copied = start;
        }
    }
    if copied == 0 { text } else { Cow::Owned(tidy + &text[copied..]) }
}

/// A file's lines as format 1 read them, for what it logged: each one that isn't UTF-8 is Windows-1252.
#[cfg(feature = "file")]
pub(crate) fn as_format_1_read(lines: &[u8]) -> String {
    let windows = |line| encoding_rs::WINDOWS_1252.decode_without_bom_handling(line).0;
    let lines = lines.strip_prefix(MARK.as_bytes()).unwrap_or(lines).split_inclusive(|&byte| byte == b'\n');
    lines.map(|line| str::from_utf8(line).map_or_else(|_| windows(line), Cow::Borrowed)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mark_overrides_the_setting() {
        let stated: TextEncoding = "latin1".parse().unwrap();
        for bytes in [&b"\xe9"[..], b"\xef\xbb\xbf\xc3\xa9", b"\xff\xfe\xe9\0", b"\xfe\xff\0\xe9"] {
            assert_eq!(stated.decode(bytes).unwrap(), "é");
        }
        assert!("klingon".parse::<TextEncoding>().unwrap_err().to_string().contains("`klingon` is not an encoding"));
    }

    #[test]
    fn bytes_that_don_t_fit_are_named_and_never_replaced() {
        let error = TextEncoding::UTF_8.decode(b"a\nb\n\xe9\n").unwrap_err();
        assert_eq!(error.to_string(), "line 3 is not UTF-8 text");
        assert_eq!(TextEncoding::UTF_8.escape(b"\xffCaf\xe9, \xc3\xa9\xe2\x82"), r"\xffCaf\xe9, é\xe2\x82");
        assert_eq!("shift_jis".parse::<TextEncoding>().unwrap().escape(b"\x95\x5c\x95,"), r"表\x95,");
    }

    #[test]
    fn only_the_starts_of_lines_are_tidied() {
        assert_eq!(tidy_lines("\u{feff}a\0\n\0\0\u{feff}b\u{feff}\n！\n\0"), "a\0\nb\u{feff}\n！\n");
    }
}
