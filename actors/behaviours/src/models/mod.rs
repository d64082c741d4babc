//! Every behaviour and aggregate against a naive model, on seeded random input, with restores.

mod aggregates;
mod builtin;
pub(crate) mod format_1;
mod steps;
mod windows;

use std::ops::Range;
use std::time::Duration;

use fastrand::Rng;
use keyweir_state::Timestamp;
use serde::{Deserialize, Serialize};

use crate::Behaviour;
use crate::harness::Harness;

const KEYS: [&str; 3] = ["a", "b", "c"];

/// An event. Its time is in nanoseconds, so that being off by one shows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Sample {
    id: usize,
    key: usize,
    time: i64,
    value: i64,
    /// The watermark that it meets.
    watermark: i64,
}

/// Out-of-order events around the epoch, with ties, quiet stretches and, for most seeds, some late ones.
fn samples(rng: &mut Rng, step: i64) -> Vec<Sample> {
    let (disorder, stride) = (rng.i64(1..30) * step, rng.i64(1..6) * step);
    let lag = (rng.u8(..4) > 0).then(|| rng.i64(0..25) * step);
    let (mut now, mut latest, mut watermark) = (-60 * step, i64::MIN, i64::MIN);
    let make = |id| {
        now += if rng.u8(..20) == 0 { rng.i64(0..50 * step) } else { rng.i64(0..=stride) };
        if let Some(lag) = lag.filter(|_| rng.bool()) {
            watermark = latest.saturating_sub(lag);
        }
        let time = now - rng.i64(0..disorder);
        latest = latest.max(time);
        Sample { id, key: rng.usize(..KEYS.len()), time, value: rng.i64(-9..10), watermark }
    };
    (0..60).map(make).collect()
}

/// Feeds the samples and the end, restoring now and then.
fn run<B: Behaviour<Event = Sample>>(behaviour: B, samples: &[Sample], rng: &mut Rng) -> Harness<B> {
    let mut harness = Harness::new(behaviour);
    if rng.u8(..4) == 0 {
        harness = harness.restore_after_each_input();
    }
    for sample in samples {
        harness.watermark(at(sample.watermark));
        if rng.u8(..8) == 0 {
            harness.restore();
        }
        harness.event(KEYS[sample.key], at(sample.time), *sample);
    }
    harness.end();
    harness
}

/// The samples that are not below their watermark, by time, then key, then arrival.
fn in_time(samples: &[Sample]) -> Vec<Sample> {
    let mut kept: Vec<_> = samples.iter().copied().filter(|sample| sample.time >= sample.watermark).collect();
    kept.sort_by_key(|sample| (sample.time, sample.key));
    kept
}

fn seeded(seeds: Range<u64>) -> impl Iterator<Item = (u64, Rng)> {
    seeds.map(|seed| (seed, Rng::with_seed(seed)))
}

fn at(nanos: i64) -> Timestamp {
    Timestamp::from_nanos(nanos)
}

fn nanos(count: i64) -> Duration {
    Duration::from_nanos(count.unsigned_abs())
}
