//! The Kinesis sink's flow control against simulated shards: first with more to write than they take, then with little.

mod shards;

use std::collections::BTreeSet;
use std::time::Duration;

use keyweir::Key;
use keyweir_connectors::kinesis_flow::{FlowAction, FlowControl};
use keyweir_protocol::Tuning;

use self::shards::{Counting, Shards};
use crate::checkers::{Checkers, Violation};
use crate::outcome::RunOutcome;
use crate::world::{World, WorldState};

const RESHARD_AT: Duration = Duration::from_secs(40);
const FLOOD_ENDS_AT: Duration = Duration::from_secs(80);
const TRICKLE_ENDS_AT: Duration = Duration::from_secs(150);
/// What "enough keys" is. With far fewer, chance alone gives some shard much more than its share.
const KEYS_A_SHARD: u32 = 2000;
const LEAST_USAGE: f64 = 0.85;
/// Sending everything again and again would fill the stream too, and must not pass.
const MOST_REFUSED: f64 = 0.25;

/// What a seed picks.
#[derive(Debug)]
struct Conditions {
    first_shards: u32,
    /// How many there are after the stream is resharded.
    later_shards: u32,
    counting: Counting,
    writers: u32,
    keeps_order: bool,
    round_trip_ms: u64,
    record_bytes: usize,
    failures_per_thousand: u32,
}

impl Conditions {
    fn new(random: &mut fastrand::Rng) -> Self {
        let (few, writers) = (random.u32(1..=5), random.u32(1..=8));
        let [first_shards, later_shards] = [[few, few], [few, 2 * few], [2 * few, few]][random.usize(..3)];
        // A writer moves at most 500 records a round trip, so a large stream far away needs more writers.
        let longest_round_trip_ms = u64::from(200 * writers / first_shards.max(later_shards)).min(80);
        Self {
            first_shards,
            later_shards,
            counting: if random.bool() { Counting::TokenBucket } else { Counting::FixedWindow },
            writers,
            keeps_order: random.u8(..4) > 0,
            round_trip_ms: random.u64(4..=longest_round_trip_ms),
            record_bytes: [100, 1000, 5000, 20_000][random.usize(..4)],
            failures_per_thousand: random.u32(..2),
        }
    }
}

struct KinesisRecord {
    key: usize,
    /// Counts its key's records from 0.
    number: u64,
    bytes: usize,
}

/// One key, and how many of its records were made and stored.
struct TrackedKey {
    text: String,
    hash: u32,
    made: u64,
    stored: u64,
}

enum Phase {
    Polling,
    Sending(Vec<usize>),
    Answering(Vec<bool>),
}

struct KinesisWriter {
    flow: FlowControl,
    keys: Vec<usize>,
    records: Vec<KinesisRecord>,
    phase: Phase,
    /// When it hears of the resharding.
    learns_at: Duration,
}

struct KinesisRun {
    conditions: Conditions,
    shards: Shards,
    keys: Vec<TrackedKey>,
    sent: u64,
    refused: u64,
}

fn check(holds: bool, checker: &'static str, message: impl FnOnce() -> String) -> Result<(), Violation> {
    if holds { Ok(()) } else { Err(Violation { checker, message: message() }) }
}

pub fn run(random: &mut fastrand::Rng) -> RunOutcome {
    let (conditions, world) = (Conditions::new(random), World::new(random.u64(..), Checkers::default()));
    let (mut description, mut state) = (format!("Kinesis flow control, {conditions:?}"), world.state());
    let key = |_| {
        let text = format!("{:016x}", random.u64(..));
        TrackedKey { text, hash: random.u32(..), made: 0, stored: 0 }
    };
    let keys = (0..KEYS_A_SHARD * conditions.first_shards.max(conditions.later_shards)).map(key).collect();
    let shards = Shards::new(conditions.first_shards, conditions.counting);
    let violation = KinesisRun { conditions, shards, keys, sent: 0, refused: 0 }.go(&mut state, &mut description).err();
    let reached = std::mem::take(&mut state.reached);
    RunOutcome {
        description,
        job_file: None,
        trace: state.trace_hash(),
        violation,
        reached,
        duration: state.now,
        notes: Vec::new(),
    }
}

impl KinesisRun {
    fn go(mut self, state: &mut WorldState, description: &mut String) -> Result<(), Violation> {
        let mut writers: Vec<_> = (0..self.conditions.writers).map(|index| self.writer(index, state)).collect();
        let mut due: BTreeSet<_> = (0..writers.len()).map(|index| (Duration::ZERO, index)).collect();
        let mut run_until = |run: &mut Self, state: &mut WorldState, end: Duration| {
            while let Some((now, index)) = due.first().copied().filter(|(at, _)| *at < end) {
                due.pop_first();
                state.now = now;
                due.insert((run.step(&mut writers[index], state)?, index));
            }
            Ok::<_, Violation>(())
        };
        run_until(&mut self, state, RESHARD_AT)?;
        if self.conditions.later_shards != self.shards.count() {
            self.shards.reshard(RESHARD_AT, self.conditions.later_shards);
            state.reach("Kinesis resharded");
        }
        run_until(&mut self, state, FLOOD_ENDS_AT)?;
        let (usage, refused) = (self.shards.usage(FLOOD_ENDS_AT), self.refused as f64 / self.sent as f64);
        let figures = format!("{:.1}% of capacity, {:.1}% of records refused", 100.0 * usage, 100.0 * refused);
        *description += &format!("; {figures}");
        check(usage >= LEAST_USAGE && refused <= MOST_REFUSED, "capacity", || figures)?;

        run_until(&mut self, state, TRICKLE_ENDS_AT + Duration::from_secs(1))?;
        let sleep = writers.iter().map(|writer| writer.flow.sleep()).max().unwrap_or_default();
        check(sleep.is_zero(), "capacity", || format!("a writer still sleeps for {sleep:?}, with little to write"))?;
        match self.keys.iter().find(|key| key.stored != key.made) {
            Some(TrackedKey { text, made, stored, .. }) => Err(Violation {
                checker: "results",
                message: format!("{stored} of {made} records of {text} are stored"),
            }),
            None => Ok(()),
        }
    }

    fn writer(&self, index: u32, state: &mut WorldState) -> KinesisWriter {
        let Conditions { first_shards, writers, keeps_order, .. } = self.conditions;
        KinesisWriter {
            flow: FlowControl::new(first_shards, writers, keeps_order),
            keys: (0..self.keys.len()).filter(|key| Key::new(&self.keys[*key].text).group(writers) == index).collect(),
            records: Vec::new(),
            phase: Phase::Polling,
            learns_at: RESHARD_AT + state.micros(0, 4_000_000),
        }
    }

    /// Moves a writer on, and says when it is next due.
    fn step(&mut self, writer: &mut KinesisWriter, state: &mut WorldState) -> Result<Duration, Violation> {
        let (now, round_trip_micros) = (state.now, 1000 * self.conditions.round_trip_ms);
        let arrival = now + state.micros(round_trip_micros / 4, round_trip_micros * 3 / 4);
        if now >= writer.learns_at {
            writer.flow.handle_shards(self.shards.count());
        }
        match std::mem::replace(&mut writer.phase, Phase::Polling) {
            Phase::Sending(request) => writer.phase = Phase::Answering(self.put(&writer.records, &request, state)?),
            Phase::Answering(stored) => {
                writer.flow.handle_reply(now, &stored);
                return Ok(now);
            }
            Phase::Polling => match writer.flow.poll(now) {
                FlowAction::Send(request) => writer.phase = Phase::Sending(request),
                FlowAction::Wait(until) => return Ok(until),
                FlowAction::Done if now >= TRICKLE_ENDS_AT => return Ok(Duration::MAX),
                FlowAction::Done if now >= FLOOD_ENDS_AT => {
                    self.give(writer, 2, state);
                    return Ok(now + Duration::from_millis(500));
                }
                FlowAction::Done => {
                    let most = Tuning::default().write_bytes / self.conditions.record_bytes;
                    self.give(writer, most.min(writer.flow.batch_limit()), state);
                    return Ok(now + Duration::from_millis(1));
                }
            },
        }
        Ok(arrival)
    }

    /// Gives a writer its next write, as the engine would.
    fn give(&mut self, writer: &mut KinesisWriter, count: usize, state: &mut WorldState) {
        let (random, bytes) = (&mut state.random, self.conditions.record_bytes);
        let record = |_| {
            let key = writer.keys[random.usize(..writer.keys.len())];
            self.keys[key].made += 1;
            KinesisRecord { key, number: self.keys[key].made - 1, bytes: random.usize(bytes / 2..=bytes * 3 / 2) }
        };
        writer.records = (0..count).map(record).collect();
        let records = writer.records.iter().map(|record| (self.keys[record.key].text.as_str(), record.bytes));
        writer.flow.handle_records(state.now, records);
    }

    /// Does what Kinesis does with a request, which is to take its records in any order.
    fn put(
        &mut self,
        records: &[KinesisRecord],
        request: &[usize],
        state: &mut WorldState,
    ) -> Result<Vec<bool>, Violation> {
        let (count, bytes) = (request.len(), request.iter().map(|index| records[*index].bytes).sum::<usize>());
        let is_allowed = (1..=500).contains(&count) && bytes <= 5 << 20;
        check(is_allowed, "capacity", || format!("a request has {count} records of {bytes} bytes"))?;
        let (mut order, mut stored): (Vec<_>, _) = ((0..count).collect(), vec![false; count]);
        state.random.shuffle(&mut order);
        for at in order {
            let (record, may_fail) = (&records[request[at]], state.now < FLOOD_ENDS_AT);
            let key = &mut self.keys[record.key];
            let fails = may_fail && state.chance(self.conditions.failures_per_thousand);
            stored[at] = !fails && self.shards.put(state.now, key.hash, record.bytes);
            if stored[at] {
                let is_in_order = record.number == key.stored || !self.conditions.keeps_order;
                check(is_in_order, "results", || format!("record {} of {} is out of order", record.number, key.text))?;
                key.stored += 1;
            }
        }
        let refused = stored.iter().filter(|is_stored| !**is_stored).count() as u64;
        (self.sent, self.refused) = (self.sent + count as u64, self.refused + refused);
        state.trace(count as u64, &refused.to_le_bytes());
        if refused > 0 {
            state.reach("Kinesis throttled");
        }
        Ok(stored)
    }
}
