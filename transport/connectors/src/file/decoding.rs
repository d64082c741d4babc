//! Decodes a file's bytes, a chunk at a time, and gives the text to its format.

use keyweir_state::redo;
use memchr::memchr_iter;

use super::input::Start;
use crate::format::text::{as_format_1_read, tidy_lines};
use crate::format::{Block, Decoder, Format, Framing, Head, TextEncoding};
use crate::{ConnectorError, MissingFields, Origin, Records};

/// Reads the records of one file from its bytes.
pub(super) struct FileDecoder<T> {
    /// What new cuts are read in.
    pub encoding: TextEncoding,
    decoder: Box<dyn Decoder<T>>,
    /// For the cuts that format 1 logged, if it saw another text in the head.
    format_1: Option<Box<dyn Decoder<T>>>,
    /// How many lines the decoder was shown above the file's first.
    borrowed_lines: u64,
}

impl<T: 'static> FileDecoder<T> {
    pub fn new(format: &impl Format<Event = T>, name: &str, start: &Start) -> Result<Self, ConnectorError> {
        let (text, old_text) = (start.text(), as_format_1_read(&start.bytes));
        let decoder = format.decoder(&Head::new(name, &text, start.is_whole));
        // A record that doesn't fit is one reject, but a header that doesn't would spoil them all.
        if let Some(line) = start.first_misfit() {
            let misfit = start.encoding.misfit(format_args!("line {line} of {name}"));
            let decoder =
                decoder.as_deref().map_err(|error| error.clone().reworded(format!("{error}. Also, {misfit}")))?;
            if Trial::of(decoder, &text).first_line.is_none_or(|first| first > line) {
                return Err(ConnectorError::invalid(misfit));
            }
        }
        let format_1 = (old_text != text).then(|| format.decoder(&Head::new(name, &old_text, start.is_whole)).ok());
        Ok(Self { encoding: start.encoding, decoder: decoder?, format_1: format_1.flatten(), borrowed_lines: 0 })
    }

    /// Reads the file as if `header` stood above it. Records keep the file's own line numbers.
    pub fn below(
        header: &[u8],
        format: &impl Format<Event = T>,
        name: &str,
        start: &Start,
    ) -> Result<Self, ConnectorError> {
        let borrowed_lines = memchr_iter(b'\n', header).count() as u64;
        Ok(Self { borrowed_lines, ..Self::new(format, name, &start.below(header))? })
    }

    /// The lines of `start` that come before its first record.
    pub fn header(&self, start: &Start) -> Vec<u8> {
        let lines = Trial::of(&*self.decoder, &start.text()).first_line.map_or(0, |first| first.saturating_sub(1));
        start.bytes.split_inclusive(|byte| *byte == b'\n').take(lines as usize).flatten().copied().collect()
    }

    pub fn framing(&self) -> Framing {
        self.decoder.framing()
    }

    /// Gives `out` each of the whole records in `bytes`, which start at line `first_line`.
    pub fn decode(&self, bytes: &[u8], encoding: TextEncoding, first_line: u64, out: &mut dyn Records<T>) {
        match self.borrowed_lines {
            0 => self.decode_at(bytes, encoding, first_line, out),
            lines => self.decode_at(bytes, encoding, first_line + lines, &mut Renumbered { out, lines }),
        }
    }

    fn decode_at(&self, bytes: &[u8], encoding: TextEncoding, first_line: u64, out: &mut dyn Records<T>) {
        if redo::is_format_1() {
            let decoder = self.format_1.as_ref().unwrap_or(&self.decoder);
            return decoder.decode(&Block::new(&tidy_lines(as_format_1_read(bytes)), first_line), out);
        }
        match encoding.decode_part(bytes) {
            Some(text) => self.decoder.decode(&Block::new(&tidy_lines(text), first_line), out),
            None => self.decode_around_misfits(bytes, encoding, first_line, out),
        }
    }

    /// Rejects each record that isn't text, and decodes the runs of records between those.
    #[cold]
    fn decode_around_misfits(&self, mut bytes: &[u8], encoding: TextEncoding, mut line: u64, out: &mut dyn Records<T>) {
        let cause = encoding.misfit("the record");
        let (mut run, mut run_line) = (String::new(), line);
        while !bytes.is_empty() {
            let record;
            (record, bytes) = bytes.split_at(self.framing().first_record(bytes));
            let next_line = line + memchr_iter(b'\n', record).count() as u64;
            if let Some(text) = encoding.decode_part(record) {
                run += &text;
            } else {
                self.decoder.decode(&Block::new(&tidy_lines(std::mem::take(&mut run)), run_line), out);
                let shown = encoding.escape(record);
                out.reject(&Origin::new(line, shown.trim_end_matches(['\r', '\n']).as_bytes()), &cause);
                run_line = next_line;
            }
            line = next_line;
        }
        self.decoder.decode(&Block::new(&tidy_lines(run), run_line), out);
    }
}

/// Takes the lines of a borrowed header off each record's number.
struct Renumbered<'a, T> {
    out: &'a mut dyn Records<T>,
    lines: u64,
}

impl<T> Renumbered<'_, T> {
    fn renumber<'a>(&self, origin: &Origin<'a>) -> Origin<'a> {
        Origin { position: origin.position.saturating_sub(self.lines), ..*origin }
    }
}

impl<T> Records<T> for Renumbered<'_, T> {
    fn event(&mut self, origin: &Origin<'_>, event: T) {
        let origin = self.renumber(origin);
        self.out.event(&origin, event);
    }

    fn reject(&mut self, origin: &Origin<'_>, cause: &str) {
        let origin = self.renumber(origin);
        self.out.reject(&origin, cause);
    }

    fn untimed(&mut self, origin: &Origin<'_>, event: T, cause: &str) {
        let origin = self.renumber(origin);
        self.out.untimed(&origin, event, cause);
    }

    fn note(&mut self, text: &str) {
        self.out.note(text);
    }

    fn missing_fields(&mut self, missing: &MissingFields) {
        self.out.missing_fields(missing);
    }
}

/// What a decoder makes of a head.
#[derive(Default)]
pub(super) struct Trial {
    /// Where the first record is, whether or not it can be used.
    first_line: Option<u64>,
    pub has_event: bool,
}

impl Trial {
    pub fn of<T: 'static>(decoder: &dyn Decoder<T>, head: &str) -> Self {
        let mut trial = Self::default();
        decoder.decode(&Block::new(head, 1), &mut trial);
        trial
    }
}

impl<T> Records<T> for Trial {
    fn event(&mut self, origin: &Origin<'_>, _: T) {
        self.first_line.get_or_insert(origin.position);
        self.has_event = true;
    }

    fn reject(&mut self, origin: &Origin<'_>, _: &str) {
        self.first_line.get_or_insert(origin.position);
    }

    fn note(&mut self, _: &str) {}
}
