use std::sync::Arc;
use std::time::Duration;

use keyweir::Timestamp;
use serde::{Deserialize, Serialize};

use super::Size;

/// The event time that an input covers. It starts before 1970, so that negative times are met too.
const FIRST_MILLIS: i64 = -3_000;
const SPAN_MILLIS: i64 = 20_000;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Event {
    /// No two events have the same.
    pub id: u32,
    pub key: String,
    pub millis: i64,
    pub value: i64,
}

impl Event {
    pub fn time(&self) -> Timestamp {
        Timestamp::from_millis(self.millis)
    }

    /// What every job's first filter keeps.
    pub fn is_kept(&self) -> bool {
        self.value > 0
    }
}

#[derive(Clone, Debug)]
pub struct Record {
    /// When it can first be read.
    pub available_at: Duration,
    /// `None` for a record that doesn't parse.
    pub event: Option<Event>,
}

pub fn generate(random: &mut fastrand::Rng, size: Size, is_endless: bool) -> Vec<Arc<[Record]>> {
    let count = random.usize(1..=3);
    let (each, has_hot_key, disorder) = (size.records / count, random.u8(..4) == 0, random.i64(1..=600));
    let mut id = 0;
    let mut split = |rank: usize| {
        let record = |index: usize| {
            id += 1;
            // A finite source's splits are read one after another, and an endless one's side by side.
            let share = if is_endless {
                index as f64 / each as f64
            } else {
                (rank * each + index) as f64 / (count * each) as f64
            };
            let early = if random.u8(..4) == 0 { random.i64(0..disorder) } else { 0 };
            let key = if has_hot_key && random.bool() { 0 } else { random.u32(..size.keys) };
            // Coarse times make ties common.
            let millis = (FIRST_MILLIS + SPAN_MILLIS * index as i64 / each as i64 - early) / 20 * 20;
            let event = Event { id, key: format!("k{key}"), millis, value: random.i64(-5..100) };
            Record { available_at: size.span.mul_f64(share), event: (random.u8(..100) > 0).then_some(event) }
        };
        let mut records: Vec<_> = (0..each).map(record).collect();
        if is_endless {
            // The filter drops it, but it moves the watermark past every window and timer.
            let event = Event { id: 0, key: String::new(), millis: 100 * SPAN_MILLIS, value: 0 };
            records.push(Record { available_at: size.span, event: Some(event) });
        }
        records.into()
    };
    (0..count).map(&mut split).collect()
}
