//! Turns a source's messages into JSON. Each chunk is logged with the schemas that it needs, so that it decodes the same
//! after a crash, whatever has become of the registry or the file.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use async_trait::async_trait;
use serde::{Deserialize, Serialize};

use super::Schemas;
use super::definition::{Codec, DecodeMessage, Definition};
use crate::message::{Message, MessageFormat};
use crate::{
    Chunk, ConnectorError, Decode, Guarantee, Origin, Read, Records, Source, Split, SplitReader, SplitStatus, stored,
};

/// A cache is emptied when it has so many schemas.
const MOST_CACHED: usize = 1000;

impl Schemas {
    /// Reads the `messages` of a source whose format is [`MessageFormat::whole`]. Each is given to `format` as JSON.
    pub fn source<T>(self, messages: impl Source<Event = Message>, format: MessageFormat<T>) -> SchemaSource<T> {
        let shared = Shared { schemas: self, format, fetched: Mutex::default(), compiled: Mutex::default() };
        SchemaSource { messages: Box::new(messages), shared: Arc::new(shared) }
    }
}

/// See [`Schemas::source`].
pub struct SchemaSource<T> {
    messages: Box<dyn Source<Event = Message>>,
    shared: Arc<Shared<T>>,
}

type Compiled = Arc<Result<Box<dyn Codec>, String>>;

struct Shared<T> {
    schemas: Schemas,
    format: MessageFormat<T>,
    fetched: Mutex<HashMap<u32, Definition>>,
    /// By the schema that wrote, and the one that reads.
    compiled: Mutex<HashMap<(Definition, Option<Definition>), Compiled>>,
}

fn cache<K, V>(cache: &Mutex<HashMap<K, V>>) -> MutexGuard<'_, HashMap<K, V>> {
    let mut cache = cache.lock().unwrap_or_else(PoisonError::into_inner);
    if cache.len() >= MOST_CACHED {
        cache.clear();
    }
    cache
}

#[derive(Default, Serialize, Deserialize)]
struct Logged {
    /// The file's schema.
    own: Option<Definition>,
    /// By its id, each schema that a message names, or why there is none. It is absent if there is no registry.
    named: Option<BTreeMap<u32, Result<Definition, String>>>,
    /// A message that its source couldn't read has the cause.
    messages: Vec<(Message, Option<String>)>,
    notes: Vec<String>,
}

impl Records<Message> for Logged {
    fn event(&mut self, _: &Origin<'_>, message: Message) {
        self.messages.push((message, None));
    }

    fn reject(&mut self, origin: &Origin<'_>, cause: &str) {
        self.messages.push((Message::new(origin.position, origin.text), Some(cause.to_owned())));
    }

    fn note(&mut self, text: &str) {
        if self.notes.iter().all(|note| note != text) {
            self.notes.push(text.to_owned());
        }
    }
}

/// The id of a message's schema, and the rest of it.
fn unframed(message: &Message) -> Option<(u32, &[u8])> {
    let (id, rest) = message.payload().strip_prefix(&[0])?.split_first_chunk()?;
    Some((u32::from_be_bytes(*id), rest))
}

struct Reader<T> {
    messages: Box<dyn SplitReader<Message>>,
    shared: Arc<Shared<T>>,
    own: Option<Definition>,
}

#[async_trait]
impl<T: Send + 'static> SplitReader<T> for Reader<T> {
    async fn read(&mut self, repeat: Option<&[u8]>) -> Result<Read<T>, ConnectorError> {
        let Chunk { records, cursor, bytes, progress, on_commit, .. } = match self.messages.read(repeat).await? {
            Read::Chunk(chunk) => chunk,
            Read::CaughtUp => return Ok(Read::CaughtUp),
            Read::End => return Ok(Read::End),
            Read::Handover(handover) => return Ok(Read::Handover(handover)),
            Read::Wait(wait) => return Ok(Read::Wait(wait)),
        };
        let (Shared { schemas, fetched, .. }, mut logged) =
            (&*self.shared, Logged { own: self.own.clone(), ..Logged::default() });
        records.decode(&mut logged);
        if let Some(registry) = &schemas.registry {
            let mut named = BTreeMap::new();
            for (id, _) in logged.messages.iter().filter_map(|(message, _)| unframed(message)) {
                if named.contains_key(&id) {
                    continue;
                }
                let known = cache(fetched).get(&id).cloned();
                let found =
                    if let Some(known) = known { Ok(known) } else { registry.schema(schemas.language, id).await? };
                cache(fetched).extend(found.clone().map(|definition| (id, definition)));
                named.insert(id, found);
            }
            logged.named = Some(named);
        }
        let records = stored::encode(&logged);
        let chunk = Chunk::new(Undecoded { logged, shared: self.shared.clone() }, cursor, bytes + records.len());
        Ok(Read::Chunk(Chunk { progress, on_commit, ..chunk.logged(records) }))
    }
}

struct Undecoded<T> {
    logged: Logged,
    shared: Arc<Shared<T>>,
}

impl<T> Undecoded<T> {
    /// By the id that messages have, if they have one.
    fn codecs(&self) -> BTreeMap<Option<u32>, Compiled> {
        let (Logged { own, named, .. }, Shared { schemas, compiled, .. }) = (&self.logged, &*self.shared);
        let compile = |written: &Definition, read: Option<&Definition>| {
            let compile =
                || Arc::new(schemas.compile(written, read).map_err(|cause| format!("its schema is wrong: {cause}")));
            cache(compiled).entry((written.clone(), read.cloned())).or_insert_with(compile).clone()
        };
        let codec = |found: &Result<_, String>| match found {
            Ok(written) => compile(written, own.as_ref()),
            Err(cause) => Arc::new(Err(cause.clone())),
        };
        match named {
            Some(named) => named.iter().map(|(id, found)| (Some(*id), codec(found))).collect(),
            None => own.iter().map(|own| (None, compile(own, None))).collect(),
        }
    }
}

impl<T: Send + 'static> Decode<T> for Undecoded<T> {
    fn decode(&self, out: &mut dyn Records<T>) {
        let (codecs, language) = (self.codecs(), self.shared.schemas.language.name);
        let decoders = codecs
            .iter()
            .map(|(id, codec)| (*id, (**codec).as_ref().map_err(String::clone).and_then(|it| it.decoder())));
        let decoders: BTreeMap<_, Result<DecodeMessage<'_>, String>> = decoders.collect();
        let as_json = |message: &Message| {
            let (id, bytes) = match (&self.logged.named, unframed(message)) {
                (None, _) => (None, message.payload()),
                (Some(_), Some((id, rest))) => (Some(id), rest),
                (Some(_), None) => return Err("the message doesn't start with a zero and a schema's id".to_owned()),
            };
            let value = decoders[&id].as_ref()?(bytes).map_err(|cause| {
                let advice = if id.is_none() && unframed(message).is_some() {
                    "; if it has a schema's id, set `registry`"
                } else {
                    ""
                };
                format!(
                    "the message doesn't fit its {language} schema: {}{advice}",
                    crate::format::excerpt(&cause, 200)
                )
            });
            Ok(message.with_payload(value?.to_json()))
        };
        self.logged.notes.iter().for_each(|note| out.note(note));
        let mut run = Vec::new();
        for (message, fault) in &self.logged.messages {
            match fault.clone().map_or_else(|| as_json(message), Err) {
                Ok(json) => run.push(json),
                Err(cause) => {
                    self.shared.format.decode(&std::mem::take(&mut run), out);
                    out.reject(&Origin::new(message.position(), message.payload()), &cause);
                }
            }
        }
        self.shared.format.decode(&run, out);
    }
}

#[async_trait]
impl<T: Send + 'static> Source for SchemaSource<T> {
    type Event = T;

    fn describe(&self) -> String {
        format!(
            "{}, which is {} read as {}",
            self.messages.describe(),
            self.shared.schemas.language.name,
            self.shared.format.describe()
        )
    }

    fn is_finite(&self) -> bool {
        self.messages.is_finite()
    }

    fn is_partitioned(&self) -> bool {
        self.messages.is_partitioned()
    }

    fn consumes(&self) -> bool {
        self.messages.consumes()
    }

    fn guarantee(&self) -> Guarantee {
        self.messages.guarantee()
    }

    fn caveat(&self) -> Option<&'static str> {
        self.messages.caveat()
    }

    async fn splits(&self, known: &[SplitStatus]) -> Result<Vec<Split>, ConnectorError> {
        self.messages.splits(known).await
    }

    async fn obsolete(&self, known: &[SplitStatus]) -> Vec<u32> {
        self.messages.obsolete(known).await
    }

    /// A job that resumes doesn't need its registry for what is in its log already.
    async fn verify(&self, known: &[SplitStatus]) -> Result<(), ConnectorError> {
        self.shared.format.check()?;
        if known.is_empty() {
            self.shared.schemas.check()?;
            if let Some(registry) = &self.shared.schemas.registry {
                registry.reach().await?;
            }
        }
        self.messages.verify(known).await
    }

    async fn open(&self, split: &Split, cursor: Option<&[u8]>) -> Result<Box<dyn SplitReader<T>>, ConnectorError> {
        let own = self.shared.schemas.load()?;
        Ok(Box::new(Reader { messages: self.messages.open(split, cursor).await?, shared: self.shared.clone(), own }))
    }

    fn restore(&self, _: &Split, records: &[u8]) -> Result<Box<dyn Decode<T>>, ConnectorError> {
        Ok(Box::new(Undecoded { logged: stored::decode(records, "messages")?, shared: self.shared.clone() }))
    }
}
