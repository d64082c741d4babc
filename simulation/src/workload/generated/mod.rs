//! Draws a job file: its sources, a graph of stages, and its sinks.
//!
//! Every record and every result has a key `k`, a value `v` and an `id`, so any stage can read any other.

mod model;
mod text;

pub use text::{list, source};

use super::input::{Feed, MS};
use super::rules::ALL_RULES;

/// What a stage or a sink reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Origin {
    /// The records of every source, after the filter.
    Sources,
    /// The results of the stage with this index.
    Stage(usize),
}

/// Lengths are in nanoseconds.
#[derive(Clone, Debug)]
enum GeneratedKind {
    Tumbling {
        size: i64,
    },
    Sliding {
        size: i64,
        slide: i64,
    },
    Session {
        gap: i64,
    },
    Running {
        expire: Option<i64>,
    },
    RunningOnArrival,
    Distinct {
        within: Option<i64>,
    },
    /// The rules with these letters.
    Rules(String),
}

impl GeneratedKind {
    fn new(random: &mut fastrand::Rng) -> Self {
        let [first, second] = [(); 2].map(|()| random.i64(1..=12) * 200 * MS);
        match random.u8(..12) {
            0..3 => Self::Tumbling { size: first },
            3 => Self::Sliding { size: first, slide: second.max(first / 4) },
            4 => Self::Session { gap: first / 2 },
            5..7 => Self::Running { expire: random.bool().then_some(first) },
            7..9 => Self::RunningOnArrival,
            9 => Self::Distinct { within: (random.u8(..4) > 0).then_some(first) },
            _ => {
                let surely = random.usize(..ALL_RULES.len());
                let letters = ALL_RULES.char_indices().filter(|(at, _)| *at == surely || random.bool());
                Self::Rules(letters.map(|(_, letter)| letter).collect())
            }
        }
    }

    fn is_window(&self) -> bool {
        matches!(self, Self::Tumbling { .. } | Self::Sliding { .. } | Self::Session { .. })
    }
}

#[derive(Clone, Debug)]
struct GeneratedStage {
    name: String,
    from: Origin,
    /// Whether it is keyed by a third of the ids, and not by the key that it is given.
    regroups: bool,
    kind: GeneratedKind,
    /// Whether a window gives no result for a single event.
    has_having: bool,
}

#[derive(Clone, Debug)]
pub struct GeneratedJob {
    stages: Vec<GeneratedStage>,
    /// What each sink reads.
    sinks: Vec<Vec<Origin>>,
    /// The sink whose input a table reads too.
    table: Option<usize>,
    /// Whether aggregates include a sum that has more digits than a result can.
    has_wide_sum: bool,
}

/// Draws a job's sources. If it has two, the second may be untimed.
pub fn feeds(is_endless: bool, random: &mut fastrand::Rng) -> Vec<Feed> {
    let mut feeds = vec![Feed::new("a", is_endless, true, random)];
    if random.u8(..5) < 2 {
        let (is_endless, is_timed) = (if is_endless { random.bool() } else { random.u8(..4) == 0 }, random.u8(..3) > 0);
        feeds.push(Feed::new("b", is_endless, is_timed, random));
    }
    random.shuffle(&mut feeds);
    feeds
}

impl GeneratedJob {
    pub fn new(feeds: &[Feed], random: &mut fastrand::Rng) -> Self {
        // An untimed source can't be merged into a window, and its rows have no place in a rule's span.
        let has_untimed = feeds.iter().any(|feed| !feed.is_timed);
        let count = if has_untimed { 1 } else { [0, 1, 1, 1, 1, 2, 2, 2, 2, 3][random.usize(..10)] };
        let stage = |index: usize| {
            let back = if random.u8(..4) == 0 { random.usize(..=index) } else { 0 };
            let mut kinds = std::iter::repeat_with(|| GeneratedKind::new(random));
            let kind = kinds.find(|kind| !has_untimed || matches!(kind, GeneratedKind::Running { .. }));
            GeneratedStage {
                name: format!("s{index}"),
                from: (index - back).checked_sub(1).map_or(Origin::Sources, Origin::Stage),
                kind: kind.expect("the search has no end"),
                regroups: !has_untimed && random.u8(..4) == 0,
                has_having: random.u8(..4) == 0,
            }
        };
        let stages: Vec<_> = (0..count).map(stage).collect();
        let is_read = |origin: &Origin| stages.iter().any(|stage| stage.from == *origin);
        let origins = std::iter::once(Origin::Sources).chain((0..count).map(Origin::Stage));
        let mut sinks: Vec<_> =
            origins.filter(|it| !is_read(it) || random.u8(..8) == 0 && !has_untimed).map(|it| vec![it]).collect();
        let table = (random.u8(..3) == 0).then(|| random.usize(..sinks.len()));
        // Only windows have the same columns.
        let windows: Vec<_> = (0..count).filter(|index| stages[*index].kind.is_window()).map(Origin::Stage).collect();
        if windows.len() > 1 && random.u8(..3) == 0 {
            sinks.push(windows);
        }
        Self { stages, sinks, table, has_wide_sum: random.u8(..3) == 0 }
    }

    /// One stage of tumbling windows, and a sink.
    pub fn tumbling() -> Self {
        let (name, kind) = ("s0".to_owned(), GeneratedKind::Tumbling { size: 1000 * MS });
        let stages = vec![GeneratedStage { name, from: Origin::Sources, regroups: false, kind, has_having: false }];
        Self { stages, sinks: vec![vec![Origin::Stage(0)]], table: None, has_wide_sum: false }
    }

    /// Whether a sink reads only windows, whose results never come behind the watermark.
    pub fn has_only_windows(&self, sink: usize) -> bool {
        self.sinks[sink].iter().all(|origin| matches!(origin, Origin::Stage(at) if self.stages[*at].kind.is_window()))
    }

    /// How many stages with state it has.
    pub fn stages(&self) -> usize {
        self.stages.len()
    }

    /// Whether a stage may give results as events arrive, without waiting for room. Any but a window may, out of order.
    pub fn acts_on_arrival(&self) -> bool {
        self.stages.iter().any(|stage| !stage.kind.is_window())
    }
}
