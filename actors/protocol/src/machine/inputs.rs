//! What a key group makes of its producers' frontiers.
//!
//! Each producer's watermark only rises, and the group takes the lowest. So all the groups of a stage come to the same
//! one, in whatever order they hear, and nothing that a producer sends is behind it. A producer that is idle counts as
//! any other: it is for an idle source to [raise its own](super::Watermarks::hear).

use keyweir_behaviours::runner::Untimed;
use keyweir_state::{StageId, Timestamp, redo};

use crate::edge::{Flow, Frontier, Switch};
use keyweir_behaviours::bugs::Bug;

/// How far one producer has come for one stage, or all its producers together.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct InputProgress {
    pub flow: Flow,
    pub watermark: Timestamp,
    pub released: Timestamp,
    pub ever_released: Timestamp,
    pub latest: Timestamp,
    pub switch: Option<Switch>,
    /// Whether a reference input has yet to end.
    pub awaits_reference: bool,
}

impl InputProgress {
    /// What `frontier` means to `stage`. The times of an `untimed` producer are the clock's, and mean nothing.
    ///
    /// A stage that reads only sources releases events once all of them are quiet, since until then the watermark moves.
    /// An earlier stage's stands still while its input is quiet. So one that `reads_stages` releases events as far as its
    /// busy producers have come.
    pub fn of(frontier: &Frontier, stage: StageId, untimed: Option<Untimed>, reads_stages: bool) -> Self {
        let Frontier { flow, latest, switch, .. } = *frontier;
        let Some(untimed) = untimed.filter(|_| !redo::is_format_1()) else {
            let watermark = frontier.watermark_for(stage);
            let unreleased = if reads_stages { watermark } else { Timestamp::MIN };
            let [released, ever_released] =
                [frontier.released, frontier.ever_released].map(|time| time.map_or(unreleased, |it| it.max(watermark)));
            return Self { flow, watermark, released, ever_released, latest, switch, awaits_reference: false };
        };
        let limit = if untimed == Untimed::Finite && !Bug::JoinBeforeReference.is_planted() {
            Timestamp::MIN
        } else {
            Timestamp::MAX
        };
        Self {
            flow,
            watermark: limit,
            released: limit,
            ever_released: limit,
            latest: Timestamp::MIN,
            switch: switch.map(|switch| Switch { from: Timestamp::MIN, ..switch }),
            awaits_reference: untimed == Untimed::Finite && flow != Flow::Ended,
        }
    }

    /// How far all of `producers` have come. One that has ended holds nothing back.
    pub fn of_all(producers: &[Self], orders_events: bool) -> Self {
        let has = |flow| producers.iter().any(|producer| producer.flow == flow);
        let flow = [Flow::Running, Flow::Idle].into_iter().find(|flow| has(*flow)).unwrap_or(Flow::Ended);
        let latest = producers.iter().map(|producer| producer.latest).max().unwrap_or(Timestamp::MIN);
        let past_latest = if latest == Timestamp::MIN { latest } else { latest.saturating_add_nanos(1) };
        let overtakes_idle = redo::is_format_1() || Bug::IdleOvertakesResults.is_planted();
        let holds_back = |it: &&Self| if overtakes_idle { it.flow == flow } else { it.flow != Flow::Ended };
        let lowest = |time: fn(&Self) -> Timestamp| {
            let lowest = producers.iter().filter(holds_back).map(time).min();
            // With only untimed input left, every timed event has come.
            lowest.filter(|lowest| *lowest < Timestamp::MAX).unwrap_or(past_latest)
        };
        let mut watermark = lowest(|it| it.watermark);
        if flow == Flow::Idle && orders_events && (redo::is_format_1() || Bug::PauseCancelsLag.is_planted()) {
            watermark = watermark.max(latest.saturating_add_nanos(1));
        }
        Self {
            flow,
            watermark,
            released: lowest(|it| it.released),
            ever_released: lowest(|it| it.ever_released),
            latest,
            switch: None,
            awaits_reference: producers.iter().any(|producer| producer.awaits_reference),
        }
    }
}
