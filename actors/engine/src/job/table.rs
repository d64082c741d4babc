use futures_util::future::try_join_all;
use keyweir_runtime::messages::{Reply, Request};
use keyweir_state::codec::{self, Data};
use keyweir_state::{AsKey, GroupId, Key};

use super::Job;
use crate::handle::Handle;
use crate::table_changes::TableChanges;
use crate::tables::{TableAddress, TableState};
use crate::{Error, ErrorKind};

/// The most rows in a page.
const MAX_PAGE_ROWS: usize = 10_000;

/// Reads a [table](crate::Keyed::table), from any node, while its job runs and after it has finished. A read sees every
/// event that the key's group committed before it began.
#[derive(Clone, Debug)]
pub struct Table {
    node: Handle,
    at: TableAddress,
}

/// Some rows of a [`Table`], in the order of their keys.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Page<T> {
    /// Each key, with its row.
    pub rows: Vec<(Key, T)>,
    /// What to pass as `after` for the next page, if there is one.
    pub next: Option<Key>,
}

impl Job {
    /// The job's table with this name.
    pub fn table(&self, name: &str) -> Result<Table, Error> {
        let table = TableAddress::in_job(&*self.running()?, name).map(|at| Table::new(self.node.clone(), &at));
        table.ok_or_else(|| Error::new(ErrorKind::NotFound, format!("job `{}` has no table {name:?}", self.name())))
    }
}

fn typed<T: Data>(state: &[u8]) -> Result<T, Error> {
    let wrong = || Error::invalid(format!("the table's rows are not of type `{}`", std::any::type_name::<T>()));
    match codec::take::<TableState<T>>(state) {
        Ok((Some((.., row)), [])) => Ok(row),
        _ => Err(wrong()),
    }
}

impl Table {
    pub(crate) fn new(node: Handle, at: &TableAddress) -> Self {
        Self { node, at: at.clone() }
    }

    /// Its rows, and then each change of them. With the [id](crate::TableChanges::next) of a change, it goes on after that.
    pub fn changes(&self, after: Option<&str>) -> Result<TableChanges, Error> {
        TableChanges::new(self.node.clone(), self.at.now(self.node.core())?, after)
    }

    async fn read(&self, at: &TableAddress, index: u32, request: Request) -> Result<Vec<(Key, Vec<u8>)>, Error> {
        match self.node.core().ask(GroupId { index, ..at.first }, request).await? {
            Reply::States(states) => Ok(states),
            _ => Err(Error::unavailable("a read got another request's answer; try again")),
        }
    }

    async fn state(&self, key: Key) -> Result<Option<Vec<u8>>, Error> {
        let at = self.at.now(self.node.core())?;
        Ok(self.read(&at, key.group(at.groups), Request::State(key)).await?.pop().map(|(_, state)| state))
    }

    async fn states<T>(
        &self,
        after: Option<&Key>,
        limit: usize,
        row: impl Fn(&[u8]) -> Result<T, Error>,
    ) -> Result<Page<T>, Error> {
        if !(1..=MAX_PAGE_ROWS).contains(&limit) {
            return Err(Error::invalid(format!("a page's limit is {limit}, and must be from 1 to {MAX_PAGE_ROWS}")));
        }
        let from = after.map_or_else(Key::default, Key::successor);
        let at = self.at.now(self.node.core())?;
        // Keys are spread evenly, so each group is asked for a few times its share. Where one had more to give, the page
        // ends at its last key, since others of its keys may lie just after that.
        let share = (limit + 1).min(8 + 3 * limit / at.groups as usize);
        let pages =
            try_join_all((0..at.groups).map(|index| self.read(&at, index, Request::Page(from.clone(), share as u32))))
                .await?;
        let sure_up_to =
            pages.iter().filter(|page| page.len() == share).filter_map(|page| Some(page.last()?.0.clone())).min();
        let mut states: Vec<_> =
            pages.into_iter().flatten().filter(|(key, _)| sure_up_to.as_ref().is_none_or(|last| key <= last)).collect();
        states.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        let has_more = states.len() > limit || sure_up_to.is_some();
        states.truncate(limit);
        let next = states.last().filter(|_| has_more).map(|(key, _)| key.clone());
        Ok(Page {
            rows: states.into_iter().map(|(key, state)| Ok((key, row(&state)?))).collect::<Result<_, Error>>()?,
            next,
        })
    }

    /// The row of `key`. `T` must be the type that went into the table.
    pub async fn get<T: Data>(&self, key: impl AsKey) -> Result<Option<T>, Error> {
        self.state(key.as_key()).await?.map(|state| typed(&state)).transpose()
    }

    /// The row of `key`, as JSON.
    pub async fn get_json(&self, key: impl AsKey) -> Result<Option<String>, Error> {
        self.state(key.as_key()).await?.map(|state| self.at.json(&state)).transpose()
    }

    /// Up to `limit` rows, at most 10,000, whose keys come after `after`.
    pub async fn page<T: Data>(&self, after: Option<&Key>, limit: usize) -> Result<Page<T>, Error> {
        self.states(after, limit, typed).await
    }

    /// As [`Table::page`], with each row as JSON.
    pub async fn page_json(&self, after: Option<&Key>, limit: usize) -> Result<Page<String>, Error> {
        self.states(after, limit, |state| self.at.json(state)).await
    }
}
