//! Turns messages into events.

use std::borrow::Cow;
use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex, PoisonError};

use keyweir_state::{Value, redo};

use super::{Message, line};
use crate::format::{self, Block, Decoder, Format, Head, Layout, Relocated, TextEncoding};
use crate::{Chunk, ConnectorError, Decode, MissingFields, Origin, Records};

/// What a format's messages call its input.
const NAME: &str = "the message";
const EMPTY_NOTE: &str = "messages with no payload, such as tombstones, are not records, and were passed over";

/// How many of a chunk's messages are searched for the fields that none has had yet.
const SAMPLED_MESSAGES: usize = 32;

/// How each message becomes one event. A message whose payload is empty or blank is not a record.
pub struct MessageFormat<T>(Arc<Conversion<T>>);

impl<T> Clone for MessageFormat<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

type Convert<T> = Box<dyn Fn(&Message) -> Result<T, String> + Send + Sync>;

enum Conversion<T> {
    Text(TextFormat<T>),
    Custom(Convert<T>),
}

struct TextFormat<T> {
    format: Box<dyn Format<Event = T>>,
    /// The columns of CSV, or `None` for JSON.
    columns: Option<Vec<String>>,
    /// The fields that the format reads, and that could be attributes.
    attributes: Vec<String>,
    /// The start of a file of such messages, unless the format must see a record to choose its fields.
    head: Option<String>,
    /// The layout of that file.
    layout: Box<Layout>,
    /// The fields that no message has had since this process began, or `None` before the first.
    missing_fields: Mutex<Option<BTreeSet<String>>>,
    /// See [`MessageFormat::among_others`].
    leaves_others_out: bool,
}

impl<T: Send + 'static> MessageFormat<T> {
    /// Reads each payload as one JSON value, with `format`.
    pub fn json(format: impl Format<Event = T>) -> Self {
        Self::text(Box::new(format), None, false)
    }

    /// The same for a feed that sends greetings and heartbeats too. A message in which `format` finds nothing that it can
    /// read is left out, with a note. It is for a format that chooses its fields by what it sees.
    pub fn among_others(format: impl Format<Event = T>) -> Self {
        Self::text(Box::new(format), None, true)
    }

    /// Reads each payload as one row that has these columns, with `format`. Its delimiter is a comma, unless `format`
    /// states another.
    pub fn csv(format: impl Format<Event = T>, columns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self::text(Box::new(format), Some(columns.into_iter().map(Into::into).collect()), false)
    }

    /// Reads each message with `convert`, which must be a pure function. An error rejects it, with that cause.
    pub fn custom(convert: impl Fn(&Message) -> Result<T, String> + Send + Sync + 'static) -> Self {
        Self(Arc::new(Conversion::Custom(Box::new(convert))))
    }

    fn text(format: Box<dyn Format<Event = T>>, columns: Option<Vec<String>>, leaves_others_out: bool) -> Self {
        let (fields, mut attributes) = (format.fields(), Vec::new());
        for name in fields.iter().flatten().filter(|name| name.starts_with('_')) {
            if !attributes.iter().chain(columns.iter().flatten()).any(|known| known == name) {
                attributes.push(name.clone());
            }
        }
        let mut layout = format.stated_layout();
        if columns.is_some() {
            let delimiter = layout.delimiter.or(Some(','));
            layout = Layout {
                delimiter,
                skip_lines: Some(0),
                header_lines: Some(1),
                unit_lines: Some(0),
                columns: None,
                ..layout
            };
        }
        let head = match &columns {
            Some(columns) => Some(line::csv_header(&attributes, columns, layout.delimiter.unwrap_or(','))),
            None => fields.map(|_| "{}\n".to_owned()),
        };
        let layout = Box::new(layout);
        Self(Arc::new(Conversion::Text(TextFormat {
            format,
            columns,
            attributes,
            head,
            layout,
            missing_fields: Mutex::default(),
            leaves_others_out,
        })))
    }

    /// The settings that decide what is read, for [`Source::describe`](crate::Source::describe).
    pub fn describe(&self) -> String {
        match &*self.0 {
            Conversion::Text(TextFormat { format, columns: Some(columns), .. }) => {
                format!("{} with the columns {}", format.describe(), columns.join(", "))
            }
            Conversion::Text(text) => text.format.describe(),
            Conversion::Custom(_) => "a format of the program's own".to_owned(),
        }
    }

    /// Fails if the format's settings are wrong, which would otherwise reject every message.
    pub fn check(&self) -> Result<(), ConnectorError> {
        match &*self.0 {
            Conversion::Text(text @ TextFormat { head: Some(head), .. }) => text.decoder(head).map(drop),
            _ => Ok(()),
        }
    }

    /// Whether any attribute may be read. If not, a reader needn't copy keys and headers.
    pub(crate) fn reads_attributes(&self) -> bool {
        !matches!(&*self.0, Conversion::Text(text) if text.attributes.is_empty())
    }

    /// Whether a payload with no byte order mark is read as UTF-8, if it is read as text at all.
    pub(crate) fn reads_utf_8(&self) -> bool {
        !matches!(&*self.0, Conversion::Text(text) if !text.format.text_encoding().is_utf_8())
    }

    /// A chunk of `messages`, which are in the order of their positions.
    pub fn chunk(&self, messages: Vec<Message>, cursor: Vec<u8>) -> Chunk<T> {
        let bytes = messages.iter().map(Message::size).sum();
        Chunk::new(Undecoded { format: self.clone(), messages }, cursor, bytes)
    }

    /// Whether every message is JSON in UTF-8 that one decoder reads, with no attribute.
    pub(super) fn reads_only_json(&self) -> bool {
        matches!(&*self.0, Conversion::Text(TextFormat { columns: None, head: Some(_), .. }))
            && !self.reads_attributes()
            && self.reads_utf_8()
    }

    /// Decodes the payloads of `count` such messages, one on each line, and says whether it could.
    pub(super) fn decode_lines<'a>(
        &self,
        lines: &str,
        count: usize,
        origin: impl Fn(usize) -> Origin<'a>,
        out: &mut dyn Records<T>,
    ) -> bool {
        let Conversion::Text(text @ TextFormat { head: Some(head), .. }) = &*self.0 else { return false };
        let Some(Ok(decoder)) = (count > 0).then(|| text.decoder(head)) else { return false };
        text.report_missing_fields(lines.lines(), out);
        decoder.decode(&Block::new(lines, FIRST_LINE), &mut Relocated::new(FIRST_LINE, count, origin, out));
        true
    }

    pub(crate) fn decode(&self, messages: &[Message], out: &mut dyn Records<T>) {
        let convert = match &*self.0 {
            Conversion::Text(text) => return text.decode(messages, out),
            Conversion::Custom(convert) => convert,
        };
        for message in messages {
            if message.payload.is_empty() {
                out.note(EMPTY_NOTE);
                continue;
            }
            match convert(message) {
                Ok(event) => out.event(&origin(message), event),
                Err(cause) => out.reject(&origin(message), &cause),
            }
        }
    }
}

impl MessageFormat<Message> {
    /// Gives each message as it is.
    pub fn whole() -> Self {
        Self::custom(|message| Ok(message.clone()))
    }
}

impl MessageFormat<Value> {
    /// Reads each payload as JSON, with exact numbers. An object gets the message's key, if it has one, as `_key`.
    pub fn values() -> Self {
        Self::custom(|message| {
            let text = TextEncoding::UTF_8.decode(&message.payload).map_err(|misfit| misfit.advice(NAME))?;
            let mut json = String::new();
            line::json(text.trim(), message, &["_key".to_owned()], &mut json);
            format::json_value(json.trim_end())
        })
    }
}

struct Undecoded<T> {
    format: MessageFormat<T>,
    messages: Vec<Message>,
}

impl<T: Send + 'static> Decode<T> for Undecoded<T> {
    fn decode(&self, out: &mut dyn Records<T>) {
        self.format.decode(&self.messages, out);
    }
}

fn origin(message: &Message) -> Origin<'_> {
    Origin { time: message.time, ..Origin::new(message.position, &message.payload) }
}

impl<T: Send + 'static> TextFormat<T> {
    fn decoder(&self, head: &str) -> Result<Box<dyn Decoder<T>>, ConnectorError> {
        self.format.decoder(&Head::new(NAME, head, false).with_layout(&self.layout))
    }

    /// `None` for JSON.
    fn delimiter(&self) -> Option<u8> {
        self.layout.delimiter_byte().filter(|_| self.columns.is_some())
    }

    /// A file's head shows a misspelt field, but JSON messages are read with no head.
    fn report_missing_fields<'a>(&self, payloads: impl Iterator<Item = &'a str>, out: &mut dyn Records<T>) {
        let lock = || self.missing_fields.lock().unwrap_or_else(PoisonError::into_inner);
        if self.columns.is_some() || self.head.is_none() {
            return;
        }
        // Said with each chunk, since the one that had the last of them may never be committed.
        if lock().as_ref().is_some_and(BTreeSet::is_empty) {
            return out.missing_fields(&MissingFields::new());
        }
        let sample: String = payloads.take(SAMPLED_MESSAGES).map(|payload| payload.replace('\n', " ") + "\n").collect();
        let decoder = self.decoder(&sample);
        let Some(mut missing) = decoder.ok().and_then(|decoder| decoder.missing_fields().cloned()) else { return };
        missing.retain(|field, _| !self.attributes.contains(field));
        lock().get_or_insert_with(|| missing.keys().cloned().collect()).retain(|field| missing.contains_key(field));
        out.missing_fields(&missing);
    }

    /// Consecutive messages that one decoder reads go to it as one block, which is much faster than one by one.
    fn decode(&self, messages: &[Message], out: &mut dyn Records<T>) {
        let payloads: Vec<_> = messages.iter().map(|message| self.payload(message)).collect();
        self.report_missing_fields(payloads.iter().filter_map(|payload| payload.as_deref().ok()), out);
        let mut decoders: HashMap<Vec<&str>, Box<dyn Decoder<T>>> = HashMap::new();
        let (mut run, mut shape) = (MessageLines::default(), Vec::new());
        for (message, payload) in messages.iter().zip(&payloads) {
            let payload = payload.as_deref().map(str::trim);
            let next_shape = match payload {
                Ok("") => {
                    out.note(EMPTY_NOTE);
                    continue;
                }
                Ok(payload) if self.head.is_none() => format::json_names(payload).collect(),
                _ => Vec::new(),
            };
            if payload.is_err() || next_shape != shape || self.columns.is_some() {
                run.decode(decoders.get(&shape).map(Box::as_ref), out);
                shape = next_shape;
            }
            let payload = match payload {
                Ok(payload) => payload,
                Err(cause) => {
                    let shown = self.format.text_encoding().escape(&message.payload);
                    out.reject(&Origin { text: shown.as_bytes(), ..origin(message) }, cause);
                    continue;
                }
            };
            match self.delimiter() {
                Some(delimiter) => line::csv(payload, message, &self.attributes, delimiter.into(), &mut run.text),
                None => line::json(payload, message, &self.attributes, &mut run.text),
            }
            run.messages.push(message);
            if run.messages.len() == 1 && !decoders.contains_key(&shape) {
                match self.decoder(self.head.as_ref().unwrap_or(&run.text)) {
                    Ok(decoder) => drop(decoders.insert(shape.clone(), decoder)),
                    Err(_) if self.leaves_others_out => {
                        out.note(&format!(
                            "messages that have the fields {} are left out",
                            format::quote(&shape.join(", "))
                        ));
                        // A subscription that failed would otherwise look like a quiet market.
                        let lower = payload.to_lowercase();
                        if ["error", "fail", "invalid"].iter().any(|word| lower.contains(word)) {
                            out.note(&format!("warning: a message says {}", format::excerpt(payload, 300)));
                        }
                        out.leave_out(&origin(message));
                        run = MessageLines::default();
                    }
                    Err(error) => {
                        out.reject(&origin(message), &error.to_string());
                        run = MessageLines::default();
                    }
                }
            }
        }
        run.decode(decoders.get(&shape).map(Box::as_ref), out);
    }

    fn payload<'a>(&self, message: &'a Message) -> Result<Cow<'a, str>, String> {
        let bytes = &message.payload;
        let text = match redo::is_format_1() {
            // It read nothing but UTF-8.
            true if str::from_utf8(bytes).is_err() => return Err(TextEncoding::UTF_8.misfit("the message")),
            true => TextEncoding::UTF_8.decode(bytes),
            false => self.format.text_encoding().decode(bytes),
        };
        let text = text.map_err(|misfit| misfit.advice("the message"))?;
        if self.delimiter().is_some_and(|delimiter| format::count_csv_rows(text.trim(), delimiter) > 1) {
            return Err("the message has more than one row".to_owned());
        }
        Ok(text)
    }
}

/// Messages spelt as lines, one each.
#[derive(Default)]
struct MessageLines<'a> {
    text: String,
    messages: Vec<&'a Message>,
}

/// The line after a header.
const FIRST_LINE: u64 = 2;

impl MessageLines<'_> {
    fn decode<T: 'static>(&mut self, decoder: Option<&dyn Decoder<T>>, out: &mut dyn Records<T>) {
        if let Some(decoder) = decoder.filter(|_| !self.messages.is_empty()) {
            let (count, origin) = (self.messages.len(), |index: usize| origin(self.messages[index]));
            decoder.decode(&Block::new(&self.text, FIRST_LINE), &mut Relocated::new(FIRST_LINE, count, origin, out));
        }
        self.text.clear();
        self.messages.clear();
    }
}
