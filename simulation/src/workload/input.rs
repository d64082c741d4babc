//! Draws a job's input: its records, and how their splits appear, end, fall silent and come back.
//!
//! Whether a record is late must not depend on timing, or no batch model could know. So an endless input comes in
//! *acts*, and no record is read until those of earlier acts are committed. Even acts hold the bulk. Between two of them
//! lies a pause, after which each split first gives a few *stragglers*: records that are within its lag of the greatest
//! time so far, and so must be kept however long the pause was.

use std::time::Duration;

use keyweir::Timestamp;
use keyweir::format::Syntax;
use serde::{Deserialize, Serialize};

use super::Size;

/// A millisecond. The model's times are nanoseconds, since a window's result has the time of its last one.
pub const MS: i64 = 1_000_000;
/// The time of an untimed source's events, which sorts them first.
pub const UNTIMED: i64 = i64::MIN;
/// The event time that an input covers. It starts before 1970, so that negative times are met too.
const FIRST: i64 = -3_000 * MS;
const SPAN: i64 = 20_000 * MS;
/// Coarse times make ties common.
const GRAIN: i64 = 20 * MS;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Event {
    /// No two records have the same.
    pub id: u32,
    pub key: String,
    pub nanos: i64,
    pub value: i64,
}

impl Event {
    pub fn time(&self) -> Timestamp {
        Timestamp::from_nanos(self.nanos)
    }

    /// What every job's first filter keeps.
    pub fn is_kept(&self) -> bool {
        self.value > 0
    }

    pub fn json(&self) -> String {
        let Self { id, key, nanos, value } = self;
        let time = if *nanos == UNTIMED { String::new() } else { format!(r#","t":{}"#, nanos / MS) };
        format!(r#"{{"id":{id},"k":"{key}"{time},"v":{value}}}"#)
    }
}

#[derive(Clone, Debug)]
pub struct Record {
    pub event: Event,
    /// Whether its text can't be read, so that its event is never seen.
    pub is_malformed: bool,
    /// When it can first be read, if its act has begun by then.
    pub available_at: Duration,
    pub act: usize,
    /// Whether its split says that it has caught up while it waits for the act, and so goes idle.
    pub follows_silence: bool,
}

#[derive(Clone, Debug, Default)]
pub struct FeedSplit {
    pub records: Vec<Record>,
    /// It is listed only once this split has ended.
    pub parent: Option<u32>,
    /// It is listed only once its first record can be read.
    pub is_listed_late: bool,
    /// It ends after its last record. Otherwise it falls silent.
    pub ends: bool,
}

/// One source, and all that it gives.
#[derive(Clone, Debug)]
pub struct Feed {
    pub name: &'static str,
    pub is_endless: bool,
    pub is_timed: bool,
    pub lag: Option<Duration>,
    /// How long a split is silent before it is idle.
    pub idle: Duration,
    pub syntax: Syntax,
    pub splits: Vec<FeedSplit>,
}

impl Feed {
    /// A source with no records yet.
    pub fn new(name: &'static str, is_endless: bool, is_timed: bool, random: &mut fastrand::Rng) -> Self {
        let has_lag = is_timed && (is_endless || random.u8(..5) > 0);
        let longest_lag = [0, 400, 400, 400, 1200][random.usize(..5)];
        let lag = has_lag.then(|| Duration::from_millis(random.u64(0..=longest_lag)));
        let idle = Duration::from_millis(random.u64(100..1000));
        let syntax = if random.bool() { Syntax::Csv } else { Syntax::JsonLines };
        Self { name, is_endless, is_timed, lag, idle, syntax, splits: Vec::new() }
    }

    /// Whether it goes on moving event time.
    pub fn is_live(&self) -> bool {
        self.is_endless && self.is_timed
    }

    pub fn lag_nanos(&self) -> Option<i64> {
        self.lag.map(|lag| lag.as_nanos() as i64)
    }

    pub fn split_name(&self, rank: usize) -> String {
        format!("{}{rank}", self.name)
    }

    /// The line before each split's records, if there is one.
    pub fn header(&self) -> Option<&'static str> {
        (self.syntax == Syntax::Csv).then_some(if self.is_timed { "id,k,t,v" } else { "id,k,v" })
    }

    pub fn line_number(&self, index: usize) -> u64 {
        (index + 1 + usize::from(self.header().is_some())) as u64
    }

    pub fn text(&self, record: &Record) -> String {
        let Event { id, key, nanos, value } = &record.event;
        match (self.syntax, record.is_malformed) {
            (Syntax::Csv, _) if !self.is_timed => format!("{id},{key},{value}"),
            (Syntax::Csv, false) => format!("{id},{key},{},{value}", nanos / MS),
            (Syntax::Csv, true) => format!("{id},{key},never,{value}"),
            (_, false) => record.event.json(),
            (_, true) => format!(r#"{{"id":{id},"k":"#),
        }
    }
}

/// What lies between two even acts.
#[derive(Clone, Copy, Debug)]
pub enum Pause {
    /// Only the splits that were away are silent. The rest wait for them, as if they were slow.
    Partial,
    /// Every split is silent for this long.
    Total(Duration),
}

/// How much an endless input is silent.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Silence {
    /// Never all at once, until a record far ahead has closed every window.
    Never,
    Sometimes,
    /// All at once, at least once on the way.
    Always,
}

#[derive(Default)]
pub struct Input {
    pub feeds: Vec<Feed>,
    pub pauses: Vec<Pause>,
    /// Whether it falls silent for good with windows open and events waiting.
    pub ends_quietly: bool,
}

impl Input {
    /// Gives each of `feeds` its splits.
    pub fn new(feeds: Vec<Feed>, size: Size, silence: Silence, random: &mut fastrand::Rng) -> Self {
        let mut input = Self { feeds, pauses: Vec::new(), ends_quietly: false };
        if input.feeds.iter().any(Feed::is_live) {
            input.ends_quietly = silence != Silence::Never && random.bool();
            for _ in 0..random.usize(usize::from(silence == Silence::Always)..=2) {
                let is_total = silence == Silence::Always || silence == Silence::Sometimes && random.u8(..3) > 0;
                let length = input.long_silence().mul_f64([0.4, 1.0, 1.0, 1.5][random.usize(..4)]);
                input.pauses.push(if is_total { Pause::Total(length) } else { Pause::Partial });
            }
        }
        let (has_hot_key, disorder) = (random.u8(..4) == 0, random.i64(1..=600) * MS);
        Author { random, size, has_hot_key, disorder, last_id: 0, greatest: i64::MIN }.write(&mut input);
        input
    }

    pub fn is_endless(&self) -> bool {
        self.feeds.iter().any(|feed| feed.is_endless)
    }

    /// Whether events that wait may be applied before the watermark has passed them.
    pub fn falls_silent(&self) -> bool {
        self.ends_quietly || self.pauses.iter().any(|pause| matches!(pause, Pause::Total(_)))
    }

    /// A silence in which every source does all that silence makes it do. Each looks at its clock twice a second.
    pub fn long_silence(&self) -> Duration {
        let patience = self.feeds.iter().map(|feed| feed.idle.max(feed.lag.unwrap_or_default())).max();
        patience.unwrap_or_default() + Duration::from_millis(1200)
    }

    /// How many total pauses come before an act.
    pub fn silences_before(&self, act: usize) -> usize {
        self.pauses[..act.div_ceil(2)].iter().filter(|pause| matches!(pause, Pause::Total(_))).count()
    }

    /// Its sources and silences, each followed by a comma.
    pub fn describe(&self) -> String {
        let mut text = String::new();
        for Feed { splits, is_endless, is_timed, .. } in &self.feeds {
            let records: usize = splits.iter().map(|split| split.records.len()).sum();
            let (end, time) = (if *is_endless { "endless" } else { "finite" }, if *is_timed { "" } else { " untimed" });
            text += &format!("{records} records in {} {end}{time} splits, ", splits.len());
        }
        text.extend(self.pauses.iter().map(|pause| match pause {
            Pause::Partial => "a partial pause, ".to_owned(),
            Pause::Total(length) => format!("a silence of {length:.1?}, "),
        }));
        text + if self.ends_quietly { "a quiet end, " } else { "" }
    }

    pub fn records(&self) -> impl Iterator<Item = &Record> {
        self.feeds.iter().flat_map(|feed| &feed.splits).flat_map(|split| &split.records)
    }
}

struct Author<'a> {
    random: &'a mut fastrand::Rng,
    size: Size,
    has_hot_key: bool,
    /// How far back a record may be.
    disorder: i64,
    last_id: u32,
    /// The greatest time so far, of any source.
    greatest: i64,
}

impl Author<'_> {
    fn write(mut self, input: &mut Input) {
        let most_splits = if input.feeds.len() == 1 { 3 } else { 2 };
        for feed in &mut input.feeds {
            let split = FeedSplit { ends: !feed.is_endless, ..FeedSplit::default() };
            feed.splits = vec![split; self.random.usize(1..=most_splits)];
        }
        for round in 0..=input.pauses.len() {
            self.write_round(input, round);
        }
        for feed in input.feeds.iter_mut().filter(|feed| feed.is_live()) {
            if !input.ends_quietly {
                // The filter drops it, but it moves the watermark past every window and timer.
                let mut far =
                    Record { is_malformed: false, ..self.record(feed, 100 * SPAN, 1.0, 2 * input.pauses.len()) };
                far.event.value = 0;
                feed.splits.iter_mut().for_each(|split| split.records.push(far.clone()));
            }
            // One that stops early holds every result back, unless it ends or goes idle.
            if self.random.bool() {
                let count = feed.splits[0].records.iter().filter(|record| record.act == 0).count() / 3;
                let early = feed.splits[0].records.extract_if(..count, |record| record.event.id % 2 == 0).collect();
                feed.splits.push(FeedSplit { records: early, ends: self.random.bool(), ..FeedSplit::default() });
            }
            // A shard ends, and its child goes on.
            if let Some(first) = new_high(&feed.splits[0].records, self.random).filter(|_| self.random.bool()) {
                let records = feed.splits[0].records.split_off(first);
                feed.splits[0].ends = true;
                feed.splits.push(FeedSplit { records, parent: Some(0), ..FeedSplit::default() });
            }
        }
    }

    /// Writes an even act, and the stragglers before it. A finite source has only the first.
    fn write_round(&mut self, input: &mut Input, round: usize) {
        let Input { feeds, pauses, .. } = input;
        let (rounds, before) = (pauses.len() + 1, self.greatest);
        let each = self.size.records / feeds.iter().map(|feed| feed.splits.len()).sum::<usize>() / rounds;
        let is_total = |pause: usize| matches!(pauses.get(pause), Some(Pause::Total(_)));
        // One split is never away, which keeps a partial pause partial. It may be if a file is there to move time.
        let has_file = round == 0 && feeds.iter().any(|feed| feed.is_timed && !feed.is_endless);
        let anchor = feeds.iter().position(Feed::is_live).filter(|_| !(has_file && is_total(round)));
        for (number, feed) in feeds.iter_mut().enumerate().filter(|(_, feed)| round == 0 || feed.is_endless) {
            let splits = feed.splits.len();
            for rank in 0..splits {
                let mut records = std::mem::take(&mut feed.splits[rank].records);
                let start = round as f64 / rounds as f64;
                // A split may have been given this watermark in the pause, and until its own is higher that decides.
                let floor = feed.lag_nanos().filter(|_| round > 0).map(|lag| before - lag);
                if let Some(floor) = floor {
                    let was_away = records.iter().filter(|record| record.act == 2 * round - 2).count() < each;
                    feed.splits[rank].is_listed_late |= records.is_empty() && rank > 0 && self.random.bool();
                    for _ in 0..self.random.usize(1..=3) {
                        let time =
                            if self.random.bool() { floor } else { self.random.i64(floor / MS..=before / MS) * MS };
                        let straggler = self.record(feed, time, start, 2 * round - 1);
                        records.push(Record { follows_silence: was_away || is_total(round - 1), ..straggler });
                    }
                }
                let may_leave = feed.is_live() && round + 1 < rounds && (anchor != Some(number) || rank > 0);
                let count = if may_leave { [0, each / 3, each, each][self.random.usize(..4)] } else { each };
                let mut latest = i64::MIN;
                for index in 0..count {
                    let share = index as f64 / each as f64;
                    let early = if self.random.u8(..4) == 0 { self.random.i64(0..self.disorder) } else { 0 };
                    let time = FIRST + (SPAN as f64 * (start + share / rounds as f64)) as i64 - early;
                    let time = time / GRAIN * GRAIN;
                    let time = floor.filter(|_| latest < before).map_or(time, |floor| floor.max(time));
                    // A finite source's splits are read one after another, and an endless one's side by side.
                    let share = if feed.is_endless { share } else { (rank as f64 + share) / splits as f64 };
                    let record = self.record(feed, time, start + share / rounds as f64, 2 * round);
                    if feed.is_timed && !record.is_malformed {
                        (latest, self.greatest) = (latest.max(time), self.greatest.max(time));
                    }
                    records.push(record);
                }
                feed.splits[rank].records = records;
            }
        }
    }

    /// A record that is available once `share` of the span has gone by.
    fn record(&mut self, feed: &Feed, time: i64, share: f64, act: usize) -> Record {
        self.last_id += 1;
        let key = if self.has_hot_key && self.random.bool() { 0 } else { self.random.u32(..self.size.keys) };
        // What an endless untimed source touches depends on timing, so it leaves some keys alone.
        let key = if feed.is_endless && !feed.is_timed { key / 2 * 2 } else { key };
        let nanos = if feed.is_timed { time } else { UNTIMED };
        Record {
            event: Event { id: self.last_id, key: format!("k{key}"), nanos, value: self.random.i64(-5..100) },
            is_malformed: feed.is_timed && self.random.u8(..100) == 0,
            available_at: self.size.span.mul_f64(share),
            act,
            follows_silence: false,
        }
    }
}

/// The index of a record in the middle that is later than all before it.
fn new_high(records: &[Record], random: &mut fastrand::Rng) -> Option<usize> {
    let time = |record: &Record| Some(record.event.nanos).filter(|_| !record.is_malformed);
    let from = random.usize(records.len() / 4..=records.len() * 3 / 4);
    let high = records[..from].iter().filter_map(time).max();
    (from..records.len()).find(|&index| time(&records[index]) > high).filter(|&index| index > 0)
}
