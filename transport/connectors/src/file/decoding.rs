//! Decodes a file's bytes, a chunk at a time, and gives the text to its format.

use keyweir_state::redo;
use memchr::memchr_iter;

use super::detection::{Detected, Trial, detect};
use super::input::RawHead;
use super::text::TextForm;
use crate::format::text::{as_format_1_read, tidy_lines};
use crate::format::{Block, Decoder, Format, Framing, Head, TextEncoding};
use crate::{ConnectorError, MissingFields, Origin, Records};

/// Reads the records of one file from its bytes.
pub(super) struct FileDecoder<T> {
    /// What new cuts are read in.
    pub encoding: TextEncoding,
    pub decoder: Box<dyn Decoder<T>>,
    /// For the cuts that format 1 logged, if it saw another text in the head.
    format_1: Option<Box<dyn Decoder<T>>>,
    /// For the cuts that were made before the job was given another encoding.
    former: Option<Former<T>>,
    /// How many lines the decoder was shown above the file's first.
    borrowed_lines: u64,
}

struct Former<T> {
    encoding: TextEncoding,
    decoder: Box<dyn Decoder<T>>,
}

impl<T: 'static> FileDecoder<T> {
    /// Reads by the layout that was `logged`. Format 1 logged none, and another encoding makes another text of the head.
    /// The layout is then detected here, from a head that has been checked to be the same.
    pub fn new(
        format: &impl Format<Event = T>,
        name: &str,
        start: &RawHead,
        logged: Option<&Detected>,
    ) -> Result<Self, ConnectorError> {
        let read_by = |start: &RawHead, detected: &Detected| {
            format.decoder(&Head::new(name, &start.text(), start.is_whole).with_layout(&detected.layout))
        };
        let (encoding, mut format_1, mut former) = (start.form.encoding, None, None);
        let decoder = match logged {
            Some(logged) if logged.encoding == encoding.stored() => read_by(start, logged)?,
            Some(logged) => {
                let encoding = encoding.restored(&logged.encoding);
                let old_start = RawHead { form: TextForm { encoding, ..start.form }, ..start.clone() };
                former = Some(Former { encoding, decoder: read_by(&old_start, logged)? });
                read_by(start, &detect(format, name, start)?)?
            }
            None => {
                let old_text = Some(as_format_1_read(&start.bytes)).filter(|old_text| *old_text != start.text());
                format_1 = old_text.and_then(|text| format.decoder(&Head::new(name, &text, start.is_whole)).ok());
                read_by(start, &detect(format, name, start)?)?
            }
        };
        Ok(Self { encoding, decoder, format_1, former, borrowed_lines: 0 })
    }

    /// Reads the file as if `header` stood above it. Records keep the file's own line numbers.
    pub fn below(
        header: &[u8],
        format: &impl Format<Event = T>,
        name: &str,
        start: &RawHead,
        logged: Option<&Detected>,
    ) -> Result<Self, ConnectorError> {
        let borrowed_lines = memchr_iter(b'\n', header).count() as u64;
        Ok(Self { borrowed_lines, ..Self::new(format, name, &start.below(header), logged)? })
    }

    /// The lines of `start` that come before its first record.
    pub fn header(&self, start: &RawHead) -> Vec<u8> {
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
        let former = self.former.as_ref().filter(|former| former.encoding.stored() == encoding.stored());
        let decoder = former.map_or(&*self.decoder, |former| &*former.decoder);
        match encoding.decode_part(bytes) {
            Some(text) => decoder.decode(&Block::new(&tidy_lines(text), first_line), out),
            None => Self::decode_around_misfits(decoder, bytes, encoding, first_line, out),
        }
    }

    /// Rejects each record that isn't text, and decodes the runs of records between those.
    #[cold]
    fn decode_around_misfits(
        decoder: &dyn Decoder<T>,
        mut bytes: &[u8],
        encoding: TextEncoding,
        mut line: u64,
        out: &mut dyn Records<T>,
    ) {
        let cause = encoding.misfit("the record");
        let (mut run, mut run_line) = (String::new(), line);
        while !bytes.is_empty() {
            let record;
            (record, bytes) = bytes.split_at(decoder.framing().first_record(bytes));
            let next_line = line + memchr_iter(b'\n', record).count() as u64;
            if let Some(text) = encoding.decode_part(record) {
                run += &text;
            } else {
                decoder.decode(&Block::new(&tidy_lines(std::mem::take(&mut run)), run_line), out);
                let shown = encoding.escape(record);
                out.reject(&Origin::new(line, shown.trim_end_matches(['\r', '\n']).as_bytes()), &cause);
                run_line = next_line;
            }
            line = next_line;
        }
        decoder.decode(&Block::new(&tidy_lines(run), run_line), out);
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

    fn leave_out(&mut self, origin: &Origin<'_>) {
        let origin = self.renumber(origin);
        self.out.leave_out(&origin);
    }

    fn note(&mut self, text: &str) {
        self.out.note(text);
    }

    fn missing_fields(&mut self, missing: &MissingFields) {
        self.out.missing_fields(missing);
    }
}
