//! Reads one of a table's groups as a split.

use std::collections::VecDeque;
use std::time::Duration;

use async_trait::async_trait;
use keyweir_connectors::message::{Message, MessageFormat};
use keyweir_connectors::{ConnectorError, Read, SplitReader, stored};
use keyweir_runtime::Core;
use keyweir_state::GroupId;

use super::TableAddress;
use super::fetching::{change_of, pass, recent};
use super::source::{NodeLink, is_live};

/// Each split's last chunk stays in the source's snapshot, so chunks are small.
const CHUNK_BYTES: usize = 32 << 10;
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

    /// Fills `ready`, unless nothing has changed.
    async fn fetch(&mut self, core: &Core) -> Result<(), ConnectorError> {
        let table = core.job(self.group.job).and_then(|job| TableAddress::of(&job, self.group.stage));
        let table = table.ok_or_else(|| self.unreachable("this node isn't running its job"))?;
        while self.ready.is_empty() {
            let (changes, reached) =
                match recent(core, self.group, self.fetched).await.map_err(|it| self.unreachable(it))? {
                    Ok(changes) if changes.is_empty() => break,
                    Ok(changes) => {
                        let reached = self.fetched + changes.len() as u64;
                        (changes, reached)
                    }
                    Err(last) => pass(core, self.group, self.fetched, last).await.map_err(|it| self.unreachable(it))?,
                };
            for (change, key, state) in changes.into_iter().filter(|(.., state)| !state.is_empty()) {
                let read = change_of(&state).and_then(|(_, time)| Ok((time, table.json(&state)?)));
                let (time, row) = read.map_err(ConnectorError::failed)?;
                self.ready.push_back(Message::new(change, row).at(Some(time)).with("_key", key.as_str()));
            }
            self.fetched = reached;
        }
        Ok(())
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
