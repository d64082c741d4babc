//! Turns a file's bytes into lines that can be cut: undoes compression, UTF-16, old Mac line ends and a JSON array.

use std::io::{self, BufReader, Cursor, Read, SeekFrom};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::json_array::ArrayLines;
use crate::format::{Format, Layout, LineEnds, TextEncoding, detect};
use crate::location::Contents;

pub(super) type ByteReader = Box<dyn Read + Send>;

/// How much text decides the line ends.
const SNIFF_BYTES: u64 = 16 << 10;

/// Records seldom shrink to less than a fiftieth, and nothing but a long run of repeats shrinks this far.
const MAX_RATIO: u64 = 500;
const ALWAYS_UNPACKED_BYTES: u64 = 1 << 30;

const ZIP: &[u8] = b"PK\x03\x04";
const UNREADABLE: [(&[u8], &str); 6] = [
    (b"\xfd7zXZ\0", "it is compressed with xz; pipe it in through xzcat"),
    (b"BZh91AY", "it is compressed with bzip2; pipe it in through bzcat"),
    (b"7z\xbc\xaf", "it is a 7z archive; unpack it first"),
    (
        b"PAR1\x15",
        if cfg!(feature = "parquet") {
            "it is Parquet, which can't be piped, packed or followed among other files; name it as a .parquet file"
        } else {
            "it is Parquet; build `keyweir` with its cargo feature `parquet`"
        },
    ),
    (b"\xd0\xcf\x11\xe0", "it is a workbook; save it as CSV"),
    (ZIP, "a zip can't be read from a pipe; name the file, or pipe it in through unzip -p"),
];

/// How a file's bytes become lines. What is `None` is detected.
#[derive(Clone, Copy, Default)]
pub(super) struct TextForm {
    pub encoding: TextEncoding,
    pub line_ends: Option<LineEnds>,
    pub json_array: Option<bool>,
    /// Whether the lines stand for the rows of a Parquet file.
    pub is_parquet: bool,
}

impl TextForm {
    pub fn new(encoding: TextEncoding, layout: &Layout) -> Self {
        Self { encoding, line_ends: layout.line_ends, json_array: layout.is_json_array(), is_parquet: false }
    }

    pub fn stated(format: &impl Format) -> Self {
        Self::new(format.text_encoding(), &format.stated_layout())
    }
}

/// A file's text.
pub(super) struct TextStream {
    pub reader: ByteReader,
    /// All that was detected, and the encoding that `reader` gives.
    pub form: TextForm,
    /// Whether the text is the file's own bytes, so that a position in one is the same position in the other.
    pub is_plain: bool,
    /// How many of the file's own bytes have been read.
    pub consumed: Arc<AtomicU64>,
}

impl TextStream {
    pub fn of_file(mut file: impl Contents + 'static, form: TextForm) -> io::Result<Self> {
        let mut magic = Vec::new();
        file.by_ref().take(4).read_to_end(&mut magic)?;
        file.rewind()?;
        if magic != ZIP {
            return Self::of_stream(Box::new(file), form);
        }
        let consumed = Arc::default();
        Self { reader: unzip(file, &consumed)?, form, is_plain: false, consumed }.bounded().into_lines()
    }

    pub fn of_stream(stream: ByteReader, form: TextForm) -> io::Result<Self> {
        let consumed = Arc::default();
        let reader = Box::new(Counted { inner: stream, count: Arc::clone(&consumed) });
        let mut text = Self { reader, form, is_plain: true, consumed };
        text = match text.peek(8)?.as_slice() {
            [0x1f, 0x8b, ..] => text.through(|reader| Ok(flate2::read::MultiGzDecoder::new(reader)))?.bounded(),
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => {
                text.through(zstd::Decoder::new)?.bounded()
            }
            _ => text,
        };
        text.into_lines()
    }

    fn bounded(self) -> Self {
        Self {
            reader: Box::new(Bounded { inner: self.reader, packed: Arc::clone(&self.consumed), unpacked: 0 }),
            ..self
        }
    }

    fn into_lines(mut self) -> io::Result<Self> {
        let mut start = self.peek(SNIFF_BYTES)?;
        if let Some((_, advice)) = UNREADABLE.iter().find(|(magic, _)| start.starts_with(magic)) {
            return Err(io::Error::other(*advice));
        }
        if start.get(257..262) == Some(b"ustar") && start.contains(&0) {
            return Err(io::Error::other("it is a tar archive; unpack it first"));
        }
        let (encoding, stated) = (self.form.encoding.or_marked(&start), self.form.json_array);
        let is_array = |start: &[u8]| stated.unwrap_or_else(|| detect::is_json_array(start));
        self.form.encoding = encoding;
        if !encoding.can_be_cut() || encoding.hides_punctuation() && is_array(&start) {
            let (encoding, reader) = encoding.transcode(self.reader);
            self = Self { reader: Box::new(reader), form: TextForm { encoding, ..self.form }, is_plain: false, ..self };
            start = self.peek(SNIFF_BYTES)?;
        } else if let [1..=255, 0, 1..=255, 0, ..] | [0, 1..=255, 0, 1..=255, ..] = start[..] {
            // NUL is a character of UTF-8 too, so no line would be rejected for its encoding.
            let option = encoding.option();
            return Err(io::Error::other(format!(
                "it has NULs between its letters; if it is UTF-16, set {option} to utf-16le or utf-16be"
            )));
        }
        let line_ends = *self.form.line_ends.get_or_insert_with(|| detect::line_ends(&start));
        match *self.form.json_array.insert(is_array(&start)) {
            true => self.through(|reader| Ok(ArrayLines::new(reader))),
            false if line_ends == LineEnds::Cr => self.through(|reader| Ok(ReturnsAsLineFeeds(reader))),
            false => Ok(self),
        }
    }

    /// The next `length` bytes, which stay to be read.
    fn peek(&mut self, length: u64) -> io::Result<Vec<u8>> {
        let mut start = Vec::new();
        self.reader.by_ref().take(length).read_to_end(&mut start)?;
        let rest = std::mem::replace(&mut self.reader, Box::new(io::empty()));
        // A terminal would wait for more after its end, if it were asked again.
        let rest: ByteReader = if (start.len() as u64) < length { Box::new(io::empty()) } else { rest };
        self.reader = Box::new(Cursor::new(start.clone()).chain(rest));
        Ok(start)
    }

    fn through<R: Read + Send + 'static>(self, filter: impl FnOnce(ByteReader) -> io::Result<R>) -> io::Result<Self> {
        Ok(Self { reader: Box::new(filter(self.reader)?), is_plain: false, ..self })
    }
}

/// The one file in a zip. The zip crate's own reader borrows its archive, so only the directory is left to it.
fn unzip(file: impl Contents + 'static, consumed: &Arc<AtomicU64>) -> io::Result<ByteReader> {
    let mut archive = zip::ZipArchive::new(BufReader::new(file))?;
    let mut files = Vec::new();
    for index in 0..archive.len() {
        let entry = archive.by_index_raw(index)?;
        let name = entry.name_raw();
        if name == b"[Content_Types].xml" {
            return Err(io::Error::other("it is a workbook; save it as CSV"));
        }
        if entry.is_file() && !name.starts_with(b"__MACOSX/") && !name.ends_with(b".DS_Store") {
            files.push(index);
        }
    }
    let [index] = files[..] else {
        return Err(io::Error::other(format!(
            "the zip holds {} files, not one; unpack it, and name them",
            files.len()
        )));
    };
    let entry = archive.by_index_raw(index)?;
    let (method, length, expected) = (entry.compression(), entry.compressed_size(), entry.crc32());
    let is_known = [zip::CompressionMethod::STORE, zip::CompressionMethod::DEFLATE].contains(&method);
    let Some(start) = entry.data_start().filter(|_| is_known && !entry.encrypted()) else {
        return Err(io::Error::other(
            "the zip is encrypted, or packed by a method other than deflate; unpack it first",
        ));
    };
    drop(entry);
    let mut file = archive.into_inner().into_inner();
    file.seek(SeekFrom::Start(start))?;
    let packed = Counted { inner: file.take(length), count: Arc::clone(consumed) };
    let unpacked: ByteReader = match method == zip::CompressionMethod::STORE {
        true => Box::new(packed),
        false => Box::new(flate2::read::DeflateDecoder::new(packed)),
    };
    Ok(Box::new(Checked { inner: flate2::CrcReader::new(unpacked), expected }))
}

struct Counted<R> {
    inner: R,
    count: Arc<AtomicU64>,
}

impl<R: Read> Read for Counted<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.inner.read(buffer)?;
        self.count.fetch_add(length as u64, Ordering::Relaxed);
        Ok(length)
    }
}

/// Fails once a small file has become so much text that it can only be meant to tie the reader up.
struct Bounded {
    inner: ByteReader,
    packed: Arc<AtomicU64>,
    unpacked: u64,
}

impl Read for Bounded {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.inner.read(buffer)?;
        self.unpacked += length as u64;
        if self.unpacked > ALWAYS_UNPACKED_BYTES.max(self.packed.load(Ordering::Relaxed).saturating_mul(MAX_RATIO)) {
            let advice = "if that is meant, unpack it first";
            return Err(io::Error::other(format!("it unpacks to more than {MAX_RATIO} times its size; {advice}")));
        }
        Ok(length)
    }
}

/// Fails at its end, unless what was read has the expected checksum.
struct Checked {
    inner: flate2::CrcReader<ByteReader>,
    expected: u32,
}

impl Read for Checked {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.inner.read(buffer)?;
        if length == 0 && !buffer.is_empty() && self.inner.crc().sum() != self.expected {
            return Err(io::Error::new(io::ErrorKind::InvalidData, "its checksum is wrong"));
        }
        Ok(length)
    }
}

struct ReturnsAsLineFeeds(ByteReader);

impl Read for ReturnsAsLineFeeds {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.0.read(buffer)?;
        for byte in &mut buffer[..length] {
            *byte = if *byte == b'\r' { b'\n' } else { *byte };
        }
        Ok(length)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How much text comes of a zstd frame whose blocks each repeat a line feed 128 Ki times.
    fn unpacked(blocks: usize) -> io::Result<u64> {
        let block = |is_last: bool| [2 | u8::from(is_last), 0, 0x10, b'\n'];
        let frame =
            [0x28, 0xb5, 0x2f, 0xfd, 0, 0x58].into_iter().chain((1..=blocks).flat_map(|at| block(at == blocks)));
        let packed = Box::new(Cursor::new(frame.collect::<Vec<u8>>()));
        io::copy(&mut TextStream::of_stream(packed, TextForm::default())?.reader, &mut io::sink())
    }

    #[test]
    fn a_small_file_may_become_a_gibibyte_and_no_more() {
        assert_eq!(unpacked(8192).unwrap(), ALWAYS_UNPACKED_BYTES);
        assert!(unpacked(1_000_000).unwrap_err().to_string().contains("more than 500 times its size"));
    }
}
