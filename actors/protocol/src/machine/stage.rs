use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use keyweir_behaviours::Behaviour;
use keyweir_behaviours::runner::{self, Effects, Finding, Query, Revise, Runner};
use keyweir_state::keyed::{Changes, FETCHED_AT_ONCE, Rows, StateError};
use keyweir_state::parcel::{Parcel, ParcelReader, Phase};
use keyweir_state::{Key, Place, StageId, Timestamp, codec};
use serde::{Deserialize, Serialize};

use super::amending::{Agreement, Amending};
use super::recent::{Changed, Recent};
use super::{Fault, Outbox, load_header, misplaced};
use crate::activity::Activity;
use crate::bugs::Bug;
use crate::edge::{Batch, Flow, Frontier, Mark, Peers};
use crate::emit::{Emit, Packer, Packing, Step, position};
use crate::entry::{Body, Entry, Skip};
use crate::tally::Tally;

/// What all the groups of a stage share. The sizes decide where parcels are cut, so they are fixed for a job's life.
#[derive(Clone)]
pub struct StageSetup {
    /// The stage.
    pub id: StageId,
    /// Its name.
    pub name: Key,
    /// The stages before this one are sources.
    pub first_stage: StageId,
    /// The groups that send to it.
    pub producers: Peers,
    /// How its results are packed.
    pub packing: Packing,
    /// See [`Tuning::outbox_bytes`](crate::Tuning::outbox_bytes).
    pub outbox_bytes: usize,
    /// See [`Tuning::parcel_bytes`](crate::Tuning::parcel_bytes).
    pub parcel_bytes: usize,
    /// See [`Tuning::steps_per_entry`](crate::Tuning::steps_per_entry).
    pub steps_per_entry: u32,
    /// How long each key's past is kept, if it is.
    pub history: Option<Duration>,
}

/// A [`StageMachine`], whatever its behaviour.
pub trait Stage: Send {
    /// See [`Machine::apply`](super::Machine::apply).
    fn apply(&mut self, index: u64, entry: Entry, skips: &[Skip]) -> Result<(), Fault>;
    /// Adds the rows that changed to `changes`, and returns the header.
    fn save(&mut self, changes: &mut Changes) -> Result<Vec<u8>, StateError>;
    /// See [`Machine::shrink`](super::Machine::shrink).
    fn shrink(&mut self, budget: usize);
    /// See [`Machine::size`](super::Machine::size).
    fn size(&self) -> (usize, usize);
    /// Its results that are not yet acknowledged.
    fn outbox(&self) -> &Outbox;
    /// How far its results have come.
    fn frontier(&self) -> &Frontier;
    /// How far it has come with a producer.
    fn mark(&self, producer: usize) -> Mark;
    /// The number of the last amendment in its log.
    fn announced(&self) -> u32;
    /// Whether all its producers have ended.
    fn has_all_input(&self) -> bool;
    /// What it has left out and rejected.
    fn tally(&self) -> &Tally;
    /// What it has done lately.
    fn activity(&self) -> &Activity;
    /// Whether it has timers or events to fire, which it does at the next entry that finds room in the outbox.
    fn has_due(&self) -> bool;
    /// When its first processing-time timer is due.
    fn next_clock_timer(&mut self) -> Result<Option<Timestamp>, StateError>;
    /// Whether the last entry was a skip of a step that it had already made, so that it differs from other copies.
    fn missed_a_skip(&self) -> bool;
    /// A key's own state, encoded.
    fn state(&mut self, key: &Key) -> Result<Option<Vec<u8>>, StateError>;
    /// The same for the first `limit` keys that are `from` or above.
    fn page(&self, from: &Key, limit: usize) -> Result<Vec<(Key, Vec<u8>)>, StateError>;
    /// What has changed in a table after the change with this number. From the first call on, it keeps recent changes.
    fn changed_after(&mut self, change: u64) -> Changed;
    /// Answers a person's question about a key.
    fn inspect(&mut self, key: &Key, query: &Query) -> Result<Finding, StateError>;
    /// Whether it has expired history, which it lets go of at the next entry.
    fn has_expired_history(&self) -> bool;
    /// Whether a rule has fired since the last call.
    fn take_rule_fired(&mut self) -> bool;
}

#[derive(Default, Serialize, Deserialize)]
struct Header {
    /// For each producer, its last parcel and frontier.
    producers: Vec<(u64, Frontier)>,
    /// Whether more input is coming, and the latest time behind it.
    input: (Flow, Option<Timestamp>),
    /// The name of each stream that has sent something, for the positions of rejects.
    origins: BTreeMap<u64, Key>,
    outbox: Outbox,
    frontier: Frontier,
    has_due: bool,
    /// The skips that were honoured, until their own entries are reached.
    honoured: Vec<Skip>,
    missed_a_skip: bool,
    tally: Tally,
    runner: runner::Header,
    amending: Amending,
}

/// One key group of a stage.
pub struct StageMachine<B: Behaviour> {
    setup: StageSetup,
    runner: Runner<B>,
    next: Step<B::Output>,
    packer: Packer,
    header: Header,
    recent: Option<Recent>,
}

impl<B: Behaviour> StageMachine<B> {
    /// Restores it from a snapshot. Its results go to `next`.
    pub fn restore(
        setup: StageSetup,
        behaviour: Arc<B>,
        reviser: Option<Arc<dyn Revise<B>>>,
        next: Step<B::Output>,
        rows: Arc<dyn Rows>,
    ) -> Result<Self, StateError> {
        let mut header: Header = load_header(&*rows)?;
        header.producers.resize_with(setup.producers.count(), Default::default);
        let stream = setup.id.stream(0);
        let mut packer = Packer::new(setup.packing.clone(), stream, setup.name.clone());
        (packer.parcel_bytes, packer.tally) = (setup.parcel_bytes, header.tally.clone());
        let mut runner = Runner::new(behaviour, stream, rows.clone(), header.runner.clone()).with_reviser(reviser)?;
        if let Some(length) = setup.history {
            runner.keep_history(length, rows);
        }
        Ok(Self { runner, setup, next, packer, header, recent: None })
    }

    fn consume(&mut self, batch: Batch) -> Result<(), runner::Fault> {
        let producer = self.setup.producers.index(batch.from).ok_or_else(|| misplaced("a batch from a stranger"))?;
        let (mark, known) = &mut self.header.producers[producer];
        let parcel = batch.parcel.filter(|(number, _)| number > mark || Bug::IgnoreMarks.is_planted());
        let frontier = batch.frontier.filter(|frontier| frontier.stamp > known.stamp);
        if let Some((number, parcel)) = parcel {
            *mark = number.max(*mark);
            self.take_events(&parcel)?;
        }
        if let Some(frontier) = frontier {
            self.header.producers[producer].1 = frontier;
            self.follow_producers()?;
        }
        Ok(())
    }

    fn take_events(&mut self, parcel: &Parcel) -> Result<(), runner::Fault> {
        self.header.origins.entry(parcel.stream).or_insert_with(|| parcel.origin.clone());
        let mut effects =
            Outlet { packer: &mut self.packer, next: &self.next, origins: &self.header.origins, setup: &self.setup };
        let mut reader = ParcelReader::new(parcel);
        let (mut ahead, mut expected) = (self.runner.wants_notice().then(|| ParcelReader::new(parcel)), Vec::new());
        while reader.advance().map_err(|_| misplaced("a malformed batch"))? {
            if let Some(ahead) = ahead.as_mut().filter(|_| expected.is_empty()) {
                while expected.len() < FETCHED_AT_ONCE && ahead.advance() == Ok(true) {
                    expected.push((std::mem::take(&mut ahead.key), ahead.place.time));
                }
                self.runner.expect(&expected);
            }
            expected.pop();
            effects.packer.activity.taken += u64::from(reader.folded.max(1));
            match reader.folded {
                0 => self.runner.event(&reader.key, &reader.place, reader.payload(), &mut effects)?,
                events => self.runner.part(&reader.key, &reader.place, (events, reader.payload()), &mut effects)?,
            }
            if let Some(recent) = self.recent.as_mut().filter(|recent| recent.last() < self.runner.last_change()) {
                recent.push((reader.key.clone(), self.runner.encoded_state(&reader.key)?.unwrap_or_default()));
            }
        }
        Ok(())
    }

    /// The group's watermark is the lowest among its running producers'.
    fn follow_producers(&mut self) -> Result<(), StateError> {
        let frontiers = || self.header.producers.iter().map(|(_, frontier)| frontier);
        match self.header.amending.agreement(frontiers()) {
            Agreement::Settled => {}
            Agreement::Awaited => return Ok(()),
            Agreement::Reached(amended) => {
                self.header.amending.taken = Some(amended);
                self.header.amending.text.take().map_or(Ok(()), |text| self.runner.revise(text, amended.from))?;
            }
        }
        let watermarks =
            |flow| frontiers().filter(move |frontier| frontier.flow == flow).map(|frontier| frontier.watermark);
        let latest = frontiers().map(|frontier| frontier.latest).max().unwrap_or(Timestamp::MIN);
        let flow = if let Some(lowest) = watermarks(Flow::Running).min() {
            self.runner.advance(lowest);
            Flow::Running
        } else if let Some(lowest) = watermarks(Flow::Idle).min() {
            self.runner.advance(lowest);
            self.runner.idle(latest);
            Flow::Idle
        } else {
            self.runner.end(latest);
            Flow::Ended
        };
        self.header.input = (flow, Some(latest));
        Ok(())
    }

    fn step(&mut self, body: Body) -> Result<(), runner::Fault> {
        match body {
            Body::Batch(batch) => self.consume(batch)?,
            Body::Acknowledged(marks) => self.header.outbox.acknowledge(marks),
            Body::Skip(skip) => match self.header.honoured.iter().position(|honoured| *honoured == skip) {
                Some(at) => drop(self.header.honoured.remove(at)),
                None => self.header.missed_a_skip = true,
            },
            Body::Renumber(floor) => {
                self.header.outbox.renumber(floor);
                self.header.frontier.stamp = self.header.frontier.stamp.max(floor);
            }
            Body::Amendment(version, text) if version > self.header.amending.announced => {
                (self.header.amending.announced, self.header.amending.text) = (version, text);
                self.follow_producers()?;
            }
            Body::Amendment(..) | Body::Tick | Body::Decision(_) | Body::Written(_) => {}
        }
        let mut effects =
            Outlet { packer: &mut self.packer, next: &self.next, origins: &self.header.origins, setup: &self.setup };
        let room = self.setup.outbox_bytes.saturating_sub(self.header.outbox.bytes());
        for _ in 0..self.setup.steps_per_entry {
            if effects.packer.bytes >= room || !self.runner.fire_next(&mut effects)? {
                break;
            }
        }
        Ok(())
    }
}

impl<B: Behaviour> Stage for StageMachine<B> {
    fn apply(&mut self, index: u64, entry: Entry, skips: &[Skip]) -> Result<(), Fault> {
        self.header.missed_a_skip = false;
        self.runner.set_clock(entry.clock);
        self.packer.clock = entry.clock;
        self.runner.begin(skips.iter().map(|skip| (skip.step, skip.cause.clone())).collect());
        self.header.honoured.extend_from_slice(skips);
        self.step(entry.body).map_err(|fault| match fault {
            runner::Fault::State(error) => Fault::State(error),
            runner::Fault::Panic { step, message, key, place } => Fault::Panic {
                skip: Skip { index, step, cause: format!("stage `{}` panicked: {message}", self.setup.name) },
                position: position_of(&self.setup, &self.header.origins, &key, &place),
            },
        })?;
        for (consumer, parcel) in self.packer.finish() {
            self.header.outbox.push(consumer, parcel);
        }
        self.runner.expire_history(self.setup.steps_per_entry as usize)?;
        let reach = self.runner.reach()?;
        let (input, latest) = self.header.input;
        let is_busy = reach.has_due || self.packer.is_halted();
        let known = &mut self.header.frontier;
        let frontier = Frontier {
            stamp: known.stamp,
            flow: if is_busy { Flow::Running } else { input },
            watermark: reach.watermark,
            latest: latest.unwrap_or(Timestamp::MIN),
            bound: reach.bound,
            amended: self.header.amending.taken,
        };
        // A change of `latest` alone isn't worth a message: it matters only when the flow changes too.
        let has_moved = (frontier.flow, frontier.watermark, &frontier.bound)
            != (known.flow, known.watermark, &known.bound)
            || frontier.amended != known.amended;
        if has_moved && !self.packer.is_halted() {
            *known = Frontier { stamp: known.stamp + 1, ..frontier };
        }
        self.header.has_due = reach.has_due;
        Ok(())
    }

    fn save(&mut self, changes: &mut Changes) -> Result<Vec<u8>, StateError> {
        self.header.runner = self.runner.save(changes)?;
        self.header.tally.clone_from(&self.packer.tally);
        Ok(codec::encode(&self.header))
    }

    fn shrink(&mut self, budget: usize) {
        self.runner.shrink(budget);
    }

    fn size(&self) -> (usize, usize) {
        (self.runner.dirty(), self.runner.memory_bytes())
    }

    fn outbox(&self) -> &Outbox {
        &self.header.outbox
    }

    fn frontier(&self) -> &Frontier {
        &self.header.frontier
    }

    fn mark(&self, producer: usize) -> Mark {
        let (parcel, frontier) = &self.header.producers[producer];
        Mark { parcel: *parcel, stamp: frontier.stamp }
    }

    fn announced(&self) -> u32 {
        self.header.amending.announced
    }

    fn has_all_input(&self) -> bool {
        self.header.input.0 == Flow::Ended
    }

    fn tally(&self) -> &Tally {
        &self.packer.tally
    }

    fn activity(&self) -> &Activity {
        &self.packer.activity
    }

    fn has_due(&self) -> bool {
        self.header.has_due
    }

    fn next_clock_timer(&mut self) -> Result<Option<Timestamp>, StateError> {
        self.runner.next_clock_timer()
    }

    fn missed_a_skip(&self) -> bool {
        self.header.missed_a_skip
    }

    fn state(&mut self, key: &Key) -> Result<Option<Vec<u8>>, StateError> {
        self.runner.encoded_state(key)
    }

    fn changed_after(&mut self, change: u64) -> Changed {
        self.recent.get_or_insert_with(|| Recent::new(self.runner.last_change())).after(change)
    }

    fn page(&self, from: &Key, limit: usize) -> Result<Vec<(Key, Vec<u8>)>, StateError> {
        self.runner.page(from, limit)
    }

    fn inspect(&mut self, key: &Key, query: &Query) -> Result<Finding, StateError> {
        self.runner.inspect(key, query, &|place| position_of(&self.setup, &self.header.origins, key, place))
    }

    fn has_expired_history(&self) -> bool {
        self.runner.has_expired_history()
    }

    fn take_rule_fired(&mut self) -> bool {
        self.runner.take_rule_fired()
    }
}

/// Where the event or timer at `place` came from.
fn position_of(setup: &StageSetup, origins: &BTreeMap<u64, Key>, key: &Key, place: &Place) -> String {
    match origins.get(&place.stream) {
        Some(origin) => position(origin, place, place.stream >= setup.first_stage.stream(0)),
        None => position(&setup.name, &Place { key: key.clone(), ..place.clone() }, true),
    }
}

/// Takes what the behaviour gives out, and runs it through the fused stages.
struct Outlet<'a, T> {
    packer: &'a mut Packer,
    next: &'a Step<T>,
    origins: &'a BTreeMap<u64, Key>,
    setup: &'a StageSetup,
}

impl<T> Effects<T> for Outlet<'_, T> {
    fn emit(&mut self, output: T, phase: Phase, place: Place) {
        self.packer.set_phase(phase);
        (self.next)(output, &mut Emit { packer: self.packer, place, watermark: Timestamp::MIN, text: None });
    }

    fn reject(&mut self, cause: &str, key: &Key, place: &Place, event: Option<String>) {
        let position = position_of(self.setup, self.origins, key, place);
        // The reject's parcel has this stage's stream, so the event's own must go into the position that makes its id.
        let origin = xxhash_rust::xxh3::xxh3_64_with_seed(place.key.as_str().as_bytes(), place.stream);
        let place = Place { key: key.clone(), position: place.position ^ origin, ..place.clone() };
        let mut emit = Emit { packer: self.packer, place, watermark: Timestamp::MIN, text: None };
        emit.reject_at(position, Some(self.setup.name.as_str()), cause, event.unwrap_or_default().as_bytes());
    }

    fn leave_out(&mut self) {
        self.packer.tally.left_out += 1;
    }
}
