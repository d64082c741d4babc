use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use keyweir_behaviours::output::AddressedParcel;
use keyweir_behaviours::output::{Emit, FusedOperator, Packer, Packing, RejectSubject, position};
use keyweir_behaviours::runner::{self, CallError, Effects, Finding, Query, Revise, Runner, Trigger, Untimed};
use keyweir_behaviours::{Behaviour, Reject};
use keyweir_state::keyed::{Changes, FETCHED_AT_ONCE, Rows, StateError};
use keyweir_state::parcel::{Parcel, ParcelReader, Phase};
use keyweir_state::{Key, Place, StageId, Timestamp, codec, redo};
use serde::{Deserialize, Serialize};

use super::inputs::InputProgress;
use super::recent::{Changed, RecentChanges};
use super::switching::{Agreement, Switching};
use super::{ApplyError, Beginning, Footprint, Outbox, PanickedStep, load_header, misplaced};
use crate::activity::Activity;
use crate::edge::{Batch, Flow, Frontier, Mark, NumberedParcel, Peer, Peers};
use crate::entry::{Entry, EntryBody, Skip};
use crate::tally::Tally;
use keyweir_behaviours::bugs::Bug;

/// What all the groups of a stage share. The sizes decide where parcels are cut, so they are fixed for a job's life.
#[derive(Clone)]
pub struct StageSetup {
    /// The stage.
    pub id: StageId,
    /// Its name.
    pub name: Key,
    /// The [`Place::stream`] of its results.
    pub stream: u64,
    /// The job's sources, past and present.
    pub sources: BTreeSet<StageId>,
    /// Whether its work depends on its producers' watermarks.
    pub follows_time: bool,
    /// The groups that send to it.
    pub producers: Peers,
    /// Those of their stages that have no event time, if others have.
    pub untimed: BTreeMap<StageId, Untimed>,
    /// Whether all its events are one stage's windows. Those never wait for a quiet stream, so it releases none: an idle
    /// source may still close more, which must be taken in order.
    pub reads_only_windows: bool,
    /// Whether it is a table, where the order of events makes no difference.
    pub is_table: bool,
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
pub trait AnyStageMachine: Send {
    /// See [`Machine::apply`](super::Machine::apply).
    fn apply(&mut self, index: u64, entry: Entry, skips: &[Skip]) -> Result<(), ApplyError>;
    /// See [`Machine::begin`](super::Machine::begin).
    fn begin(&mut self, beginning: &Beginning);
    /// Adds the rows that changed to `changes`, and returns the header.
    fn save(&mut self, changes: &mut Changes) -> Result<Vec<u8>, StateError>;
    /// See [`Machine::shrink`](super::Machine::shrink).
    fn shrink(&mut self, budget: usize);
    /// See [`Machine::footprint`](super::Machine::footprint).
    fn footprint(&self) -> Footprint;
    /// Its results that are not yet acknowledged.
    fn outbox(&self) -> &Outbox;
    /// How far its results have come.
    fn frontier(&self) -> &Frontier;
    /// How far it has come with a producer.
    fn mark(&self, producer: usize) -> Mark;
    /// The number of the last plan version in its log.
    fn announced(&self) -> u32;
    /// Whether all its producers have ended.
    fn has_all_input(&self) -> bool;
    /// The latest time that its timed sources have had.
    fn latest(&self) -> Timestamp;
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
    /// See [`Runner::count_keys`].
    fn count_keys(&self, from: &Key) -> Result<(u64, Option<Key>), StateError>;
    /// How many events wait for the watermark.
    fn waiting_events(&self) -> u64;
    /// Whether it has expired history, which it lets go of at the next entry.
    fn has_expired_history(&self) -> bool;
    /// Whether a rule has fired since the last call.
    fn take_snapshot_wanted(&mut self) -> bool;
}

/// The last parcel and the last frontier that a group has had from one producer.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Producer {
    pub parcel: u64,
    pub frontier: Frontier,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Header {
    pub producers: Vec<Producer>,
    /// Whether more input is coming.
    pub input: Flow,
    /// The latest time that its timed sources have had.
    pub latest: Option<Timestamp>,
    /// The name of each stream that has sent something, for the positions of rejects.
    pub origins: BTreeMap<u64, Key>,
    pub outbox: Outbox,
    pub frontier: Frontier,
    pub has_due: bool,
    /// The skips that were honoured, until their own entries are reached.
    pub honoured: Vec<Skip>,
    pub missed_a_skip: bool,
    pub tally: Tally,
    pub runner: runner::Header,
    pub switching: Switching,
}

/// One key group of a stage.
pub struct StageMachine<B: Behaviour> {
    setup: StageSetup,
    runner: Runner<B>,
    next: FusedOperator<B::Output>,
    packer: Packer,
    header: Header,
    recent: Option<RecentChanges>,
}

impl<B: Behaviour> StageMachine<B> {
    /// Restores it from a snapshot. Its results go to `next`.
    pub fn restore(
        setup: StageSetup,
        behaviour: Arc<B>,
        reviser: Option<Arc<dyn Revise<B>>>,
        next: FusedOperator<B::Output>,
        rows: Arc<dyn Rows>,
    ) -> Result<Self, StateError> {
        let mut header: Header = load_header(&*rows)?;
        header.producers.resize_with(setup.producers.count(), Default::default);
        let stream = setup.stream;
        let mut packer = Packer::new(setup.packing.clone(), stream, setup.name.clone());
        (packer.parcel_bytes, packer.tally) = (setup.parcel_bytes, header.tally.clone());
        let mut runner = Runner::new(behaviour, stream, rows.clone(), header.runner.clone()).with_reviser(reviser)?;
        if let Some(length) = setup.history {
            runner.keep_history(length, rows);
        }
        packer.watermark = runner.watermark();
        Ok(Self { runner, setup, next, packer, header, recent: None })
    }

    fn consume(&mut self, batch: Batch) -> Result<(), CallError> {
        if !self.setup.untimed.is_empty() && !self.setup.is_table {
            self.runner.await_reference(InputProgress::of_all(&self.progress_of_producers(), false).awaits_reference);
        }
        let producer = self.setup.producers.index(batch.from).ok_or_else(|| misplaced("a batch from a stranger"))?;
        let Producer { parcel: mark, frontier: known } = &mut self.header.producers[producer];
        assert!(batch.after <= *mark || Bug::AcceptGaps.is_planted(), "the log lacks a parcel before this batch");
        let parcel = batch.parcel.filter(|it| it.number > *mark || Bug::IgnoreMarks.is_planted());
        let mut frontier = batch.frontier.filter(|frontier| frontier.stamp > known.stamp);
        if let Some(sealed) = frontier.as_mut().filter(|it| !self.setup.follows_time && it.flow != Flow::Ended) {
            *sealed = Frontier { stamp: sealed.stamp, is_sealed: sealed.is_sealed, ..Frontier::default() };
        }
        if let Some(NumberedParcel { number, parcel }) = parcel {
            *mark = number.max(*mark);
            self.take_events(batch.from.stage, &parcel)?;
        }
        if let Some(frontier) = frontier {
            self.header.producers[producer].frontier = frontier;
            self.follow_producers()?;
        }
        Ok(())
    }

    fn take_events(&mut self, producer: StageId, parcel: &Parcel) -> Result<(), CallError> {
        let is_result = !self.setup.sources.contains(&producer);
        let untimed = self.setup.untimed.get(&producer).copied().filter(|_| !redo::is_format_1());
        // A source has already rejected what is late. A stage may give a result that is behind its own watermark, as it
        // does for a record that arrives so.
        let is_planted = Bug::IdleOvertakesResults.is_planted() || Bug::PauseCancelsLag.is_planted();
        let is_never_late = (is_result || self.runner.orders_events()) && !redo::is_format_1() && !is_planted;
        let is_window = self.runner.is_window();
        self.header.origins.entry(parcel.stream).or_insert_with(|| parcel.origin.clone());
        let mut effects = ResultCollector {
            packer: &mut self.packer,
            next: &self.next,
            origins: &self.header.origins,
            setup: &self.setup,
        };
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
            let (key, place, payload) = (&reader.key, &reader.place, reader.payload());
            match (reader.folded, untimed) {
                // What a stage made of a reference row has no time, and so is in no window.
                (0, None) if is_result && place.time == Timestamp::MIN && is_window => effects.leave_out(),
                (0, None) if is_never_late && self.runner.is_late(place.time) => {
                    self.runner.overdue_event(key, place, payload, &mut effects)?;
                }
                (0, None) => self.runner.event(key, place, payload, &mut effects)?,
                (0, Some(input)) => self.runner.untimed_event(input, is_result, (key, place, payload), &mut effects)?,
                (events, _) => self.runner.partial(key, place, (events, payload), &mut effects)?,
            }
            RecentChanges::note(&mut self.recent, &mut self.runner)?;
        }
        Ok(())
    }

    fn progress_of_producers(&self) -> Vec<InputProgress> {
        let StageSetup { id, sources, producers, untimed, .. } = &self.setup;
        let reads_stages =
            producers.iter().any(|Peer { stage, .. }| !sources.contains(&stage) && !untimed.contains_key(&stage));
        let progress = |(Peer { stage, .. }, Producer { frontier, .. }): (Peer, &Producer)| {
            InputProgress::of(frontier, *id, untimed.get(&stage).copied(), reads_stages)
        };
        producers.iter().zip(&self.header.producers).map(progress).collect()
    }

    fn follow_producers(&mut self) -> Result<(), StateError> {
        // Time would overtake the calls in the backlog. It is taken up when they have been made.
        if self.runner.is_suspended() {
            return Ok(());
        }
        let producers = self.progress_of_producers();
        let all = InputProgress::of_all(&producers, self.runner.orders_events());
        match self.header.switching.agreement(&producers) {
            Agreement::Settled => {}
            Agreement::Awaited => return Ok(()),
            Agreement::Reached(switch) => {
                self.header.switching.taken = Some(switch);
                self.header.switching.revision.take().map_or(Ok(()), |text| self.runner.revise(text, switch.from))?;
            }
        }
        if all.flow == Flow::Ended {
            self.runner.end(all.latest);
        } else {
            self.runner.advance(all.watermark);
            if !self.setup.reads_only_windows {
                self.runner.release(all.released, all.ever_released);
            }
        }
        (self.header.input, self.header.latest) = (all.flow, self.header.latest.max(Some(all.latest)));
        self.packer.watermark = self.runner.watermark();
        Ok(())
    }

    fn step(&mut self, body: EntryBody) -> Result<(), CallError> {
        match body {
            EntryBody::Batch(batch) => self.consume(batch)?,
            EntryBody::Acknowledged(marks) => self.header.outbox.acknowledge(marks),
            EntryBody::Skip(skip) => match self.header.honoured.iter().position(|honoured| *honoured == skip) {
                Some(at) => drop(self.header.honoured.remove(at)),
                None => self.header.missed_a_skip = true,
            },
            EntryBody::Renumber(floor) => {
                self.header.outbox.renumber(floor);
                self.header.frontier.stamp = self.header.frontier.stamp.max(floor);
            }
            EntryBody::PlanVersion { version, revision } if version > self.header.switching.announced => {
                (self.header.switching.announced, self.header.switching.revision) = (version, revision);
                self.follow_producers()?;
            }
            EntryBody::PlanVersion { .. }
            | EntryBody::Tick
            | EntryBody::Decision(_)
            | EntryBody::Written(_)
            | EntryBody::Refused(..)
            | EntryBody::Begin(_)
            | EntryBody::Load(_) => {}
        }
        // Not even a clock timer may give a result after the cut.
        if self.header.frontier.is_sealed { Ok(()) } else { self.fire_due() }
    }

    /// Whether it has all its input from before a cut, and has taken any change of rules in that.
    fn has_sealed_input(&self) -> bool {
        let frontiers = || self.header.producers.iter().map(|producer| &producer.frontier);
        frontiers().all(Frontier::is_last)
            && frontiers().any(|frontier| frontier.is_sealed)
            && matches!(self.header.switching.agreement(&self.progress_of_producers()), Agreement::Settled)
    }

    /// Makes the calls that are due, for as long as the outbox has room.
    fn fire_due(&mut self) -> Result<(), CallError> {
        let room = self.setup.outbox_bytes.saturating_sub(self.header.outbox.bytes());
        for _ in 0..self.setup.steps_per_entry {
            let Self { packer, next, header, setup, runner, .. } = self;
            let was_suspended = runner.is_suspended();
            if packer.bytes >= room
                || !runner.fire_next(&mut ResultCollector { packer, next, origins: &header.origins, setup })?
            {
                break;
            }
            RecentChanges::note(&mut self.recent, &mut self.runner)?;
            if was_suspended {
                self.follow_producers()?;
            }
        }
        Ok(())
    }
}

impl<B: Behaviour> AnyStageMachine for StageMachine<B> {
    fn apply(&mut self, index: u64, entry: Entry, skips: &[Skip]) -> Result<(), ApplyError> {
        self.header.missed_a_skip = false;
        self.runner.settle_utc_windows(self.header.latest.unwrap_or(Timestamp::MIN))?;
        self.runner.set_clock(entry.clock);
        self.packer.clock = entry.clock;
        self.runner.begin(skips.iter().map(|skip| (skip.step, skip.cause.clone())).collect());
        self.header.honoured.extend_from_slice(skips);
        self.step(entry.body).map_err(|error| match error {
            CallError::State(error) => ApplyError::State(error),
            CallError::Panic { step, message, key, place } => ApplyError::Panic(PanickedStep {
                skip: Skip { index, step, cause: format!("stage `{}` panicked: {message}", self.setup.name) },
                position: position_of(&self.setup, &self.header.origins, &key, &place),
            }),
        })?;
        for AddressedParcel { consumer, parcel } in self.packer.finish() {
            self.header.outbox.push(consumer, parcel);
        }
        self.runner.tidy(self.setup.steps_per_entry as usize)?;
        let reach = self.runner.reach()?;
        let is_busy = reach.has_due || self.packer.is_halted();
        let is_sealed = self.header.frontier.is_sealed || !reach.has_due && self.has_sealed_input();
        let known = &mut self.header.frontier;
        let frontier = Frontier {
            stamp: known.stamp + 1,
            flow: if is_busy { Flow::Running } else { self.header.input },
            watermark: reach.watermark,
            raised: Vec::new(),
            released: reach.released,
            ever_released: [known.ever_released, reach.released, reach.ever_released]
                .into_iter()
                .flatten()
                .filter(|time| *time > reach.watermark)
                .max(),
            latest: self.header.latest.unwrap_or(Timestamp::MIN),
            bound: reach.bound,
            switch: self.header.switching.taken,
            is_sealed,
        };
        // A halted group lets no time pass. At a cut it holds no sink back either, since its state is dropped there.
        let frontier = match self.packer.is_halted() {
            true if is_sealed => {
                Frontier { stamp: frontier.stamp, switch: frontier.switch, bound: None, is_sealed, ..known.clone() }
            }
            true => known.clone(),
            false => frontier,
        };
        if frontier.is_news_after(known) && !known.is_sealed {
            *known = frontier;
        }
        self.header.has_due = reach.has_due && !is_sealed;
        Ok(())
    }

    fn begin(&mut self, beginning: &Beginning) {
        let Header { producers, outbox, frontier, .. } = &mut self.header;
        producers.fill_with(Producer::default);
        (*outbox, frontier.stamp, frontier.is_sealed) = (Outbox::default(), frontier.stamp + 1, false);
        beginning.forgive(&mut self.packer.tally);
        self.runner.visit_keys(beginning.visits);
    }

    fn save(&mut self, changes: &mut Changes) -> Result<Vec<u8>, StateError> {
        self.header.runner = self.runner.save(changes)?;
        self.header.tally.clone_from(&self.packer.tally);
        Ok(codec::encode(&self.header))
    }

    fn shrink(&mut self, budget: usize) {
        self.runner.shrink(budget);
    }

    fn footprint(&self) -> Footprint {
        Footprint { dirty_rows: self.runner.dirty(), memory_bytes: self.runner.memory_bytes() }
    }

    fn outbox(&self) -> &Outbox {
        &self.header.outbox
    }

    fn frontier(&self) -> &Frontier {
        &self.header.frontier
    }

    fn mark(&self, producer: usize) -> Mark {
        let Producer { parcel, frontier } = &self.header.producers[producer];
        Mark { parcel: *parcel, stamp: frontier.stamp }
    }

    fn announced(&self) -> u32 {
        self.header.switching.announced
    }

    fn has_all_input(&self) -> bool {
        self.header.input == Flow::Ended
    }

    fn latest(&self) -> Timestamp {
        self.header.latest.unwrap_or(Timestamp::MIN)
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
        if self.header.frontier.is_sealed { Ok(None) } else { self.runner.next_clock_timer() }
    }

    fn missed_a_skip(&self) -> bool {
        self.header.missed_a_skip
    }

    fn state(&mut self, key: &Key) -> Result<Option<Vec<u8>>, StateError> {
        self.runner.encoded_state(key)
    }

    fn changed_after(&mut self, change: u64) -> Changed {
        self.recent.get_or_insert_with(|| RecentChanges::new(self.runner.last_change())).after(change)
    }

    fn page(&self, from: &Key, limit: usize) -> Result<Vec<(Key, Vec<u8>)>, StateError> {
        self.runner.page(from, limit)
    }

    fn inspect(&mut self, key: &Key, query: &Query) -> Result<Finding, StateError> {
        self.runner.inspect(key, query, &|place| position_of(&self.setup, &self.header.origins, key, place))
    }

    fn count_keys(&self, from: &Key) -> Result<(u64, Option<Key>), StateError> {
        self.runner.count_keys(from)
    }

    fn waiting_events(&self) -> u64 {
        self.runner.waiting_events()
    }

    fn has_expired_history(&self) -> bool {
        self.runner.has_expired_history()
    }

    fn take_snapshot_wanted(&mut self) -> bool {
        self.runner.take_rule_fired()
    }
}

/// Where the event or timer at `place` came from.
fn position_of(setup: &StageSetup, origins: &BTreeMap<u64, Key>, key: &Key, place: &Place) -> String {
    match origins.get(&place.stream) {
        Some(origin) => position(origin, place, !setup.sources.contains(&StageId::of_stream(place.stream))),
        None => position(&setup.name, &Place { key: key.clone(), ..place.clone() }, true),
    }
}

/// Takes what the behaviour gives out, and runs it through the fused stages.
struct ResultCollector<'a, T> {
    packer: &'a mut Packer,
    next: &'a FusedOperator<T>,
    origins: &'a BTreeMap<u64, Key>,
    setup: &'a StageSetup,
}

impl<T> Effects<T> for ResultCollector<'_, T> {
    fn emit(&mut self, output: T, phase: Phase, place: Place, trigger: Trigger<'_>) {
        self.packer.set_phase(phase);
        let subject = RejectSubject::Result(trigger);
        (self.next)(output, &mut Emit { packer: self.packer, place, watermark: Timestamp::MIN, subject });
    }

    fn reject(&mut self, reject: &Reject, key: &Key, place: &Place, event: Option<String>) {
        let position = position_of(self.setup, self.origins, key, place);
        // The reject's parcel has this stage's stream, so the event's own must go into the position that makes its id.
        let origin = xxhash_rust::xxh3::xxh3_64_with_seed(place.key.as_str().as_bytes(), place.stream);
        let place = Place { key: key.clone(), position: place.position ^ origin, ..place.clone() };
        let subject = RejectSubject::Result(Trigger::default());
        let mut emit = Emit { packer: self.packer, place, watermark: Timestamp::MIN, subject };
        emit.reject_at(position, Some(self.setup.name.as_str()), reject, event.unwrap_or_default().as_bytes());
    }

    fn leave_out(&mut self) {
        self.packer.tally.left_out += 1;
    }

    fn out_of_order(&mut self) {
        self.packer.tally.out_of_order += 1;
    }
}
