//! Gets the changes of one of a table's groups, in the order of their numbers.

use std::collections::BTreeMap;

use keyweir_protocol::machine::Changed;
use keyweir_runtime::messages::{Reply, Request};
use keyweir_runtime::{Core, Error, ErrorKind};
use keyweir_state::{GroupId, Key, Timestamp, codec};

use super::TableState;

/// How much one pass over a group's rows keeps. A larger group takes several.
const PASS_BYTES: usize = 2 << 20;
const PAGE_ROWS: u32 = 512;

/// The number of a change, its key, and the state that it gave. That of a deletion is empty.
pub(crate) type Numbered = (u64, Key, Vec<u8>);

/// The number and the time of the change that gave a stored state.
pub(crate) fn change_of(state: &[u8]) -> Result<(u64, Timestamp), Error> {
    let (start, _) = codec::take::<TableState<()>>(state).map_err(|error| Error::new(ErrorKind::Failed, error))?;
    Ok(start.map_or((0, Timestamp::MIN), |(place, change, ())| (change, place.time)))
}

fn wrong_answer() -> Error {
    Error::unavailable("it gave another request's answer")
}

/// The changes after the one with the number `after`, if the group still has them all. Otherwise the number of its last.
pub(crate) async fn recent(core: &Core, group: GroupId, after: u64) -> Result<Result<Vec<Numbered>, u64>, Error> {
    match core.ask(group, Request::Changes(after)).await? {
        Reply::Changed(Changed::States(states)) => {
            Ok(Ok((after + 1..).zip(states).map(|(change, (key, state))| (change, key, state)).collect()))
        }
        Reply::Changed(Changed::UpTo(last)) => Ok(Err(last)),
        _ => Err(wrong_answer()),
    }
}

/// Goes through the group's rows for the earliest of those whose last change is above `after`, and no later than `last`.
/// It says up to which change that reaches. A row that changes meanwhile gets a later number, so it isn't missed.
pub(crate) async fn pass(
    core: &Core,
    group: GroupId,
    after: u64,
    mut last: u64,
) -> Result<(Vec<Numbered>, u64), Error> {
    let (mut earliest, mut bytes, mut from) = (BTreeMap::new(), 0, Some(Key::default()));
    while let Some(key) = from {
        let Reply::States(page) = core.ask(group, Request::Page(key, PAGE_ROWS)).await? else {
            return Err(wrong_answer());
        };
        from = page.get(PAGE_ROWS as usize - 1).map(|(key, _)| key.successor());
        for (key, state) in page {
            let (change, _) = change_of(&state)?;
            if change > after && change <= last {
                bytes += state.len();
                earliest.insert(change, (change, key, state));
            }
            while bytes > PASS_BYTES
                && earliest.len() > 1
                && let Some((change, (.., state))) = earliest.pop_last()
            {
                (bytes, last) = (bytes - state.len(), change - 1);
            }
        }
    }
    Ok((earliest.into_values().collect(), last))
}
