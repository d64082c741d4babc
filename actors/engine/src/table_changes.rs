//! Follows all of a table's groups, for a program or a client of the HTTP API.

use std::collections::VecDeque;
use std::time::Duration;

use futures_util::future::try_join_all;
use keyweir_plan::operators::OperatorKind;
use keyweir_runtime::{Core, Error, ErrorKind};
use keyweir_state::{GroupId, Key, codec};

use crate::handle::Handle;
use crate::tables::TableAddress;
use crate::tables::fetching::{Numbered, pass, recent};

/// A quiet table is asked this much later each time, up to the longest pause.
const PAUSE_STEP: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_millis(200);
/// An answer may have a quarter of a MiB.
const GROUPS_AT_ONCE: usize = 64;

/// One thing that has happened to a table.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum TableChange {
    /// A key has this row, as JSON.
    Row(Key, String),
    /// A key's row is gone.
    Deleted(Key),
    /// Deletions may have been missed, or the table has moved. Forget every row: those that it has now follow.
    Reset,
}

/// A table's rows and changes, from [`Table::changes`](crate::Table::changes). A key's changes come in order, and none twice. A
/// reader that falls far behind gets only the latest of those that it missed.
#[derive(Debug)]
pub struct TableChanges {
    node: Handle,
    table: TableAddress,
    /// For each group, the number of the last change that was given.
    given: Vec<u64>,
    /// For each, the last change whose row a pass may give without any deletion being missed.
    sure_up_to: Vec<Option<u64>>,
    /// What is fetched: each change after the index of its group.
    ready: VecDeque<(usize, Numbered)>,
    next_group: usize,
    must_reset: bool,
}

impl TableChanges {
    pub(crate) fn new(node: Handle, table: TableAddress, after: Option<&str>) -> Result<Self, Error> {
        let (given, sure_up_to, ready) = Default::default();
        let mut changes =
            Self { node, table: table.clone(), given, sure_up_to, ready, next_group: 0, must_reset: false };
        changes.start(table);
        if let Some(id) = after {
            let read = hex::decode(id).ok().and_then(|id| codec::decode::<(GroupId, Vec<u64>)>(&id).ok());
            let (first, given) = read.ok_or_else(|| Error::invalid("that is not the id of a table's change"))?;
            changes.must_reset = (first, given.len()) != (changes.table.first, changes.given.len());
            if !changes.must_reset {
                changes.sure_up_to = given.iter().map(|given| Some(0).filter(|_| *given > 0)).collect();
                changes.given = given;
            }
        }
        Ok(changes)
    }

    fn start(&mut self, table: TableAddress) {
        let groups = table.groups as usize;
        (self.table, self.given, self.sure_up_to, self.next_group) = (table, vec![0; groups], vec![None; groups], 0);
        self.ready.clear();
    }

    /// Waits for the next change, and gives it with its id. Dropping the call loses nothing. It fails with `NotFound` once
    /// the table is gone.
    pub async fn next(&mut self) -> Result<(TableChange, String), Error> {
        let (core, mut pause) = (self.node.core().clone(), Duration::ZERO);
        let change = loop {
            if std::mem::take(&mut self.must_reset) {
                self.start(self.table.now(&core)?);
                break TableChange::Reset;
            }
            if let Some((group, (number, key, state))) = self.ready.pop_front() {
                self.given[group] = number;
                break if state.is_empty() {
                    TableChange::Deleted(key)
                } else {
                    TableChange::Row(key, self.table.json(&state)?)
                };
            }
            let outcome = self.fetch(&core).await;
            let table = self.table.now(&core)?;
            self.must_reset |= table.first != self.table.first;
            if core.view().is_gone(table.first) && core.job(table.first.job).is_none() {
                return Err(Error::new(ErrorKind::NotFound, "the table's job was cancelled"));
            }
            outcome.or_else(|error| if self.must_reset { Ok(()) } else { Err(error) })?;
            if self.ready.is_empty() && self.next_group == 0 {
                pause = (pause + PAUSE_STEP).min(LONGEST_PAUSE);
                core.sleep(pause).await;
            }
        };
        Ok((change, hex::encode(codec::encode(&(self.table.first, &self.given)))))
    }

    fn may_delete(&self, core: &Core) -> bool {
        let Some(job) = core.job(self.table.first.job) else { return true };
        let table = job.dataflow.plan.operators.iter().find(|it| it.stage.as_ref() == Some(&self.table.name));
        !table.is_some_and(|it| {
            matches!(&*it.kind, OperatorKind::Table(table) if table.expire.is_none()) && it.upserts().is_none()
        })
    }

    /// Asks the next few groups. At most one of them is passed through, since that takes the most memory.
    async fn fetch(&mut self, core: &Core) -> Result<(), Error> {
        let groups = self.next_group..self.given.len().min(self.next_group + GROUPS_AT_ONCE);
        let id = |group: usize| GroupId { index: group as u32, ..self.table.first };
        let answers = try_join_all(groups.clone().map(|group| recent(core, id(group), self.given[group]))).await?;
        for (group, answer) in groups.clone().zip(answers) {
            let changes = match answer {
                Ok(changes) => {
                    self.sure_up_to[group] = Some(0).filter(|_| self.given[group] > 0 || !changes.is_empty());
                    changes
                }
                Err(_) if !self.ready.is_empty() => continue,
                Err(last)
                    if self.given[group] > last
                        || self.given[group] >= *self.sure_up_to[group].get_or_insert(last)
                            && self.may_delete(core) =>
                {
                    self.must_reset = true;
                    return Ok(());
                }
                Err(last) => {
                    let (changes, reached) = pass(core, id(group), self.given[group], last).await?;
                    if changes.is_empty() {
                        self.given[group] = reached;
                    }
                    changes
                }
            };
            self.ready.extend(changes.into_iter().map(|change| (group, change)));
        }
        self.next_group = groups.end % self.given.len();
        Ok(())
    }
}
