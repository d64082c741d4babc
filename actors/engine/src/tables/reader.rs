//! Reads the changes of one of a table's groups, in the order of their numbers.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use async_trait::async_trait;
use keyweir_connectors::message::{Message, MessageFormat};
use keyweir_connectors::{ConnectorError, Read, SplitReader, stored};
use keyweir_protocol::machine::Changed;
use keyweir_runtime::Core;
use keyweir_runtime::messages::{Reply, Request};
use keyweir_state::{GroupId, Key, Timestamp, codec};

use super::source::{NodeLink, is_live};
use super::{TableAddress, TableState};

/// Each split's last chunk stays in the source's snapshot, so chunks are small.
const CHUNK_BYTES: usize = 32 << 10;
/// How much one pass over a group's rows keeps. A larger group takes several.
const PASS_BYTES: usize = 2 << 20;
const PAGE_ROWS: u32 = 512;
/// A quiet group is asked this much later each time, up to the longest pause. Each answer costs a round of its copies.
const PAUSE_STEP: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_millis(300);

/// A row may have changed again by the time that a chunk is repeated, so a cursor is the chunk itself. A message's
/// position is the number of its change.
fn messages_of(cursor: &[u8]) -> Result<Vec<Message>, ConnectorError> {
    stored::decode(cursor, "a table's rows")
}

fn last_change(messages: &[Message]) -> u64 {
    messages.last().map_or(0, Message::position)
}

/// The number and the time of the change that gave a stored state.
fn change_of(state: &[u8]) -> Result<(u64, Timestamp), ConnectorError> {
    let (start, _) = codec::take::<TableState<()>>(state).map_err(ConnectorError::failed)?;
    Ok(start.map_or((0, Timestamp::MIN), |(place, change, ())| (change, place.time)))
}

pub(super) struct TableReader<T> {
    node: NodeLink,
    name: String,
    group: GroupId,
    format: MessageFormat<T>,
    /// The changes up to this one have been read, or are in `ready`.
    fetched: u64,
    ready: VecDeque<Message>,
    pause: Duration,
}

impl<T: Send + 'static> TableReader<T> {
    pub fn new(
        node: NodeLink,
        name: &str,
        group: GroupId,
        format: MessageFormat<T>,
        cursor: Option<&[u8]>,
    ) -> Result<Self, ConnectorError> {
        let fetched = last_change(&cursor.map(messages_of).transpose()?.unwrap_or_default());
        Ok(Self { node, name: name.to_owned(), group, format, fetched, ready: VecDeque::new(), pause: Duration::ZERO })
    }

    fn unreachable(&self, cause: impl std::fmt::Display) -> ConnectorError {
        ConnectorError::transient(format!("table `{}` can't be read: {cause}", self.name))
    }

    async fn ask(&self, core: &Core, request: Request) -> Result<Reply, ConnectorError> {
        core.ask(self.group, request).await.map_err(|error| self.unreachable(error))
    }

    /// Fills `ready`, unless nothing has changed.
    async fn fetch(&mut self, core: &Core) -> Result<(), ConnectorError> {
        let table = core.job(self.group.job).and_then(|job| TableAddress::of(&job, self.group.stage));
        let table = table.ok_or_else(|| self.unreachable("this node isn't running its job"))?;
        while self.ready.is_empty() {
            let (states, reached) = match self.ask(core, Request::Changes(self.fetched)).await? {
                Reply::Changed(Changed::States(states)) if states.is_empty() => break,
                Reply::Changed(Changed::States(states)) => {
                    let reached = self.fetched + states.len() as u64;
                    (states, reached)
                }
                Reply::Changed(Changed::UpTo(last)) => self.pass(core, last).await?,
                _ => return Err(self.unreachable("it gave another request's answer")),
            };
            for (key, state) in states {
                let ((change, time), row) = (change_of(&state)?, table.json(&state).map_err(ConnectorError::failed)?);
                self.ready.push_back(Message::new(change, row).at(Some(time)).with("_key", key.as_str()));
            }
            self.fetched = reached;
        }
        Ok(())
    }

    /// Goes through the group's rows for the earliest of those whose last change is unread, and no later than `last`.
    /// It says up to which change that reaches. A row that changes meanwhile gets a later number, so it isn't missed.
    async fn pass(&self, core: &Core, mut last: u64) -> Result<(Vec<(Key, Vec<u8>)>, u64), ConnectorError> {
        let (mut earliest, mut bytes, mut from) = (BTreeMap::new(), 0, Some(Key::default()));
        while let Some(key) = from {
            let Reply::States(page) = self.ask(core, Request::Page(key, PAGE_ROWS)).await? else {
                return Err(self.unreachable("it gave another request's answer"));
            };
            from = page.get(PAGE_ROWS as usize - 1).map(|(key, _)| Key::new(&format!("{key}\0")));
            for (key, state) in page {
                let (change, _) = change_of(&state)?;
                if change > self.fetched && change <= last {
                    bytes += state.len();
                    earliest.insert(change, (key, state));
                }
                while bytes > PASS_BYTES
                    && earliest.len() > 1
                    && let Some((change, (_, state))) = earliest.pop_last()
                {
                    (bytes, last) = (bytes - state.len(), change - 1);
                }
            }
        }
        Ok((earliest.into_values().collect(), last))
    }
}

#[async_trait]
impl<T: Send + 'static> SplitReader<T> for TableReader<T> {
    async fn read(&mut self, repeat: Option<&[u8]>) -> Result<Read<T>, ConnectorError> {
        if let Some(cursor) = repeat {
            let messages = messages_of(cursor)?;
            self.fetched = last_change(&messages);
            return Ok(Read::Chunk(self.format.chunk(messages, cursor.to_vec())));
        }
        let core = self.node.core()?;
        if self.ready.is_empty() {
            if !is_live(&core, self.group) {
                return Ok(Read::End);
            }
            if !self.pause.is_zero() {
                core.sleep(self.pause).await;
            }
            self.fetch(&core).await?;
        }
        let (mut messages, mut bytes) = (Vec::new(), 0);
        while let Some(message) = self.ready.pop_front_if(|_| bytes < CHUNK_BYTES) {
            bytes += message.size();
            messages.push(message);
        }
        if messages.is_empty() {
            self.pause = (self.pause + PAUSE_STEP).min(LONGEST_PAUSE);
            return Ok(Read::CaughtUp);
        }
        self.pause = Duration::ZERO;
        let cursor = stored::encode(&messages);
        Ok(Read::Chunk(self.format.chunk(messages, cursor)))
    }
}
