//! What format 1 stored of a group, and what each value becomes. Types that haven't changed stand for themselves.

use std::collections::{BTreeMap, VecDeque};

use bytes::Bytes;
use keyweir_behaviours::runner::{self, format_1::MigrateRevision};
use keyweir_state::codec::{self, CodecError};
use keyweir_state::keyed::{Changes, StoredCells};
use keyweir_state::parcel::Bound;
use keyweir_state::version::Version;
use keyweir_state::{Key, StoreId, Timestamp};
use serde::Deserialize;

use crate::assignment::{self, Member};
use crate::edge::{self, Flow, NumberedParcel, Peer, Switch};
use crate::entry::{self, AddedSplit, ConsumerMark, ReadPoint, Receipt, Skip, Written};
use crate::machine::{HEADER_ROW, Outbox, SplitState, Switching};
use crate::machine::{sink, source, stage};
use crate::replication;
use crate::tally::{self, Rejected};

/// What a group is, which its rows don't say.
#[derive(Clone, Copy, Debug)]
pub enum Kind<'a> {
    /// A source.
    Source,
    /// A key group of the stage with this description.
    Stage(&'a str),
    /// A sink's writer.
    Sink,
}

/// Adds to `rows` what a row of a group's snapshot has become.
pub fn migrate_row(
    kind: Kind<'_>,
    key: &[u8],
    value: &[u8],
    migrate_revision: MigrateRevision<'_>,
    rows: &mut Changes,
) -> Result<(), CodecError> {
    let header = match kind {
        Kind::Source if key == HEADER_ROW => {
            codec::encode(&source::Header::from(codec::decode::<SourceHeader>(value)?))
        }
        Kind::Stage(_) if key == HEADER_ROW => {
            let mut header = stage::Header::from(codec::decode::<StageHeader>(value)?);
            header.switching.revision = header.switching.revision.map(migrate_revision);
            codec::encode(&header)
        }
        Kind::Sink if key == HEADER_ROW => {
            codec::encode(&sink::Header { written: codec::decode(value)?, ..sink::Header::default() })
        }
        Kind::Stage(description) => {
            return runner::format_1::migrate_row(description, key, value, migrate_revision, rows);
        }
        Kind::Source | Kind::Sink => value.to_vec(),
    };
    rows.set(key, &header);
    Ok(())
}

/// What a log entry has become. It is marked, so that it is [redone](keyweir_state::redo) by its own rules.
pub fn migrate_entry(entry: &[u8], migrate_revision: MigrateRevision<'_>) -> Result<Bytes, CodecError> {
    let Entry { mut body, clock } = codec::decode(entry)?;
    if let Body::PlanVersion { revision, .. } = &mut body {
        *revision = revision.take().map(migrate_revision);
    }
    Ok(entry::Entry { is_format_1: true, ..entry::Entry::new(body.into(), clock) }.encode(Version::FORMAT_2))
}

#[derive(Deserialize)]
struct Entry {
    body: Body,
    clock: Timestamp,
}

#[derive(Deserialize)]
enum Body {
    Skip(Skip),
    Tick,
    Batch { from: Peer, after: u64, parcel: Option<NumberedParcel>, frontier: Option<Frontier> },
    Acknowledged(Vec<ConsumerMark>),
    Decision(Box<Decision>),
    Written(Written),
    Renumber(u64),
    PlanVersion { version: u32, revision: Option<Vec<u8>> },
}

impl From<Body> for entry::EntryBody {
    fn from(body: Body) -> Self {
        match body {
            Body::Skip(skip) => Self::Skip(skip),
            Body::Tick => Self::Tick,
            Body::Batch { from, after, parcel, frontier } => {
                Self::Batch(edge::Batch { from, after, parcel, frontier: frontier.map(Into::into) })
            }
            Body::Acknowledged(marks) => Self::Acknowledged(marks),
            Body::Decision(decision) => Self::Decision(Box::new((*decision).into())),
            Body::Written(written) => Self::Written(written),
            Body::Renumber(floor) => Self::Renumber(floor),
            Body::PlanVersion { version, revision } => Self::PlanVersion { version, revision },
        }
    }
}

#[derive(Deserialize)]
struct Frontier {
    stamp: u64,
    flow: Flow,
    watermark: Timestamp,
    latest: Timestamp,
    bound: Option<Bound>,
    switch: Option<Switch>,
}

impl From<Frontier> for edge::Frontier {
    fn from(Frontier { stamp, flow, watermark, latest, bound, switch }: Frontier) -> Self {
        Self { stamp, flow, watermark, latest, bound, switch, ..Self::default() }
    }
}

#[derive(Deserialize)]
struct Tally {
    read: u64,
    left_out: u64,
    late: u64,
    rejected: u64,
    unused: u64,
    written: u64,
    done: u64,
    size: u64,
    examples: Vec<Rejected>,
    notes: Vec<String>,
}

impl From<Tally> for tally::Tally {
    fn from(Tally { read, left_out, late, rejected, unused, written, done, size, examples, notes }: Tally) -> Self {
        Self { read, left_out, late, rejected, unused, written, done, size, examples, notes, ..Self::default() }
    }
}

#[derive(Deserialize)]
struct Cut {
    rank: u32,
    end: ReadPoint,
    clock: Timestamp,
    progress: u64,
    receipts: Vec<Receipt>,
}

impl From<Cut> for entry::Cut {
    fn from(Cut { rank, end, clock, progress, receipts }: Cut) -> Self {
        let (records, told, halted_at, resumes_after) = Default::default();
        Self { rank, end, clock, progress, receipts, records, told, halted_at, resumes_after, is_format_1: true }
    }
}

#[derive(Deserialize)]
struct Decision {
    added: Vec<AddedSplit>,
    cut: Option<Cut>,
    finished: Option<u32>,
    tally: Tally,
    frontier: Frontier,
    acknowledged: u64,
}

impl From<Decision> for entry::Decision {
    fn from(Decision { added, cut, finished, tally, frontier, acknowledged }: Decision) -> Self {
        let (cut, tally, frontier) = (cut.map(Into::into), tally.into(), frontier.into());
        Self { added, cut, finished, obsolete: Vec::new(), tally, frontier, acknowledged }
    }
}

#[derive(Deserialize)]
struct SourceHeader {
    splits: BTreeMap<u32, SplitState>,
    pending: VecDeque<(Cut, Frontier)>,
    frontier: Frontier,
    tally: Tally,
    stored_receipts: StoredCells,
}

impl From<SourceHeader> for source::Header {
    fn from(SourceHeader { splits, pending, frontier, tally, stored_receipts }: SourceHeader) -> Self {
        let pending = pending
            .into_iter()
            .map(|(cut, frontier)| source::PendingCut { cut: cut.into(), frontier: frontier.into() })
            .collect();
        Self {
            splits,
            obsolete: Default::default(),
            pending,
            frontier: frontier.into(),
            tally: tally.into(),
            stored_receipts,
            unfinished: None,
        }
    }
}

#[derive(Deserialize)]
struct StageHeader {
    producers: Vec<(u64, Frontier)>,
    input: Flow,
    latest: Option<Timestamp>,
    origins: BTreeMap<u64, Key>,
    outbox: Outbox,
    frontier: Frontier,
    has_due: bool,
    honoured: Vec<Skip>,
    missed_a_skip: bool,
    tally: Tally,
    runner: runner::format_1::Header,
    switching: Switching,
}

impl From<StageHeader> for stage::Header {
    fn from(old: StageHeader) -> Self {
        Self {
            producers: old
                .producers
                .into_iter()
                .map(|(parcel, frontier)| stage::Producer { parcel, frontier: frontier.into() })
                .collect(),
            input: old.input,
            latest: old.latest,
            origins: old.origins,
            outbox: old.outbox,
            frontier: old.frontier.into(),
            has_due: old.has_due,
            honoured: old.honoured,
            missed_a_skip: old.missed_a_skip,
            tally: old.tally.into(),
            runner: old.runner.into(),
            switching: old.switching,
        }
    }
}

/// An [`Assignment`](assignment::Assignment) of format 1.
#[derive(Deserialize)]
pub struct Assignment {
    version: u64,
    epoch: u64,
    primary: StoreId,
    claim: u64,
    in_sync: Vec<Member>,
    joining: Vec<Member>,
    loss_epoch: u64,
    outcome: Option<Tally>,
}

impl From<Assignment> for assignment::Assignment {
    fn from(Assignment { version, epoch, primary, claim, in_sync, joining, loss_epoch, outcome }: Assignment) -> Self {
        Self { version, epoch, primary, claim, in_sync, joining, loss_epoch, outcome: outcome.map(Into::into) }
    }
}

#[derive(Deserialize)]
struct Promise {
    epoch: u64,
    assignment: Assignment,
    ticket: u64,
    seeded: u64,
    is_partial: bool,
}

/// What a copy's promise has become.
pub fn migrate_promise(promise: &[u8]) -> Result<Vec<u8>, CodecError> {
    let Promise { epoch, assignment, ticket, seeded, is_partial } = codec::decode(promise)?;
    Ok(codec::encode(&replication::HardState { epoch, assignment: assignment.into(), ticket, seeded, is_partial }))
}
