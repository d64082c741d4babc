//! Reads groups' rows from the nodes that have pinned them, and gives rows to groups that have yet to begin.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use keyweir_state::keyed::StoredRow;
use keyweir_state::{GroupId, StoreId};

use crate::messages::{Packet, Reply, Request, ToGroup};
use crate::node::{Core, PATIENCE};
use crate::{Error, ErrorKind};

/// A request that is lost is made again after this long. One for a first page waits for a log to be replayed.
const PAGE_PATIENCE: Duration = Duration::from_secs(2);
const PAGE_ATTEMPTS: usize = 15;
/// A loader sends its rows once it has this much in all, or a quarter of it for one group.
const LOAD_BYTES: usize = 2 << 20;

fn wrong_answer() -> Error {
    Error::unavailable("a read got another request's answer; try again")
}

/// Some groups, each as it was when it was pinned. Dropping it lets them go.
pub(crate) struct Pinned {
    pub core: Arc<Core>,
    pub reader: u64,
    unread: BTreeMap<GroupId, StoreId>,
    nodes: BTreeSet<StoreId>,
    from: Vec<u8>,
}

impl Pinned {
    pub fn new(core: Arc<Core>) -> Self {
        Self { reader: core.random(), core, unread: BTreeMap::new(), nodes: BTreeSet::new(), from: Vec::new() }
    }

    pub async fn pin(&mut self, groups: impl IntoIterator<Item = GroupId>, held_at: Option<u32>) -> Result<(), Error> {
        let (core, request) = (&self.core, Request::Pin { reader: self.reader, held_at });
        let groups = Vec::from_iter(groups);
        self.nodes.extend(groups.iter().filter_map(|group| Some(core.view().assignment(*group)?.primary)));
        // A pin ends its hold, so it can't be asked for twice.
        let pin = async |group: GroupId| match held_at.is_some() {
            true => core.ask_once(group, request.clone(), PAGE_PATIENCE).await,
            false => core.ask(group, request.clone()).await,
        };
        let replies = try_join_all(groups.iter().map(|group| pin(*group))).await?;
        for (group, reply) in groups.iter().zip(replies) {
            let Reply::Pinned(store) = reply else { return Err(wrong_answer()) };
            self.unread.insert(*group, store);
            self.nodes.insert(store);
        }
        Ok(())
    }

    /// The next rows, group by group in the order of their ids, or `None` after the last.
    pub async fn next_page(&mut self) -> Result<Option<(GroupId, Vec<StoredRow>)>, Error> {
        let mut attempts = 0;
        while let Some((&group, &store)) = self.unread.first_key_value() {
            let request = Request::Rows(self.reader, self.from.clone());
            let is_alive = |core: &Core| core.view().members.alive.contains_key(&store);
            match self.core.ask_node(store, group, request, PAGE_PATIENCE).await {
                Ok(Reply::Rows(rows)) if !rows.is_empty() => {
                    self.from = [&rows[rows.len() - 1].0[..], &[0]].concat();
                    return Ok(Some((group, rows)));
                }
                Ok(Reply::Rows(_)) => (_, self.from, attempts) = (self.unread.remove(&group), Vec::new(), 0),
                Ok(_) => return Err(wrong_answer()),
                Err(error) if error.kind() == ErrorKind::NotFound => {
                    return Err(Error::unavailable(format!("{error}; try again")));
                }
                Err(error)
                    if error.kind() == ErrorKind::Unavailable && attempts < PAGE_ATTEMPTS && is_alive(&self.core) =>
                {
                    attempts += 1
                }
                Err(error) => return Err(error),
            }
        }
        Ok(None)
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        for store in &self.nodes {
            let request = ToGroup::Request((self.core.me(), 0), Request::Unpin(self.reader));
            self.core.send(*store, Packet::Group(GroupId::default(), request));
        }
    }
}

/// Gathers rows for groups that have yet to begin the plan of one cut. Giving a group a row twice does no harm.
pub struct Loader {
    core: Arc<Core>,
    cut: u32,
    rows: BTreeMap<GroupId, (usize, Vec<StoredRow>)>,
}

impl Loader {
    pub fn new(core: Arc<Core>, cut: u32) -> Self {
        Self { core, cut, rows: BTreeMap::new() }
    }

    pub fn add(&mut self, group: GroupId, row: StoredRow) {
        let (bytes, rows) = self.rows.entry(group).or_default();
        *bytes += row.0.len() + row.1.len();
        rows.push(row);
    }

    pub async fn send_if_full(&mut self) -> Result<(), Error> {
        let (all, most) = self.rows.values().fold((0, 0), |(all, most), (bytes, _)| (all + bytes, most.max(*bytes)));
        if all.max(4 * most) >= LOAD_BYTES { self.send().await } else { Ok(()) }
    }

    /// Returns once every row so far is committed.
    pub async fn send(&mut self) -> Result<(), Error> {
        let (core, cut) = (&self.core, self.cut);
        let load = async |(group, (_, rows)): (GroupId, (usize, Vec<StoredRow>))| {
            core.within(PATIENCE, core.until(|view| view.assignment(group).map(drop))).await.transpose()?;
            core.ask(group, Request::Load(cut, rows)).await
        };
        try_join_all(std::mem::take(&mut self.rows).into_iter().map(load)).await.map(drop)
    }
}
