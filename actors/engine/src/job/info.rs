use std::time::Duration;

use keyweir_protocol::tally::{Gap, Tally};
use keyweir_state::Timestamp;

use crate::{Rejected, StageInfo};

/// What a job has done. The counts are part of its state, so a crash doesn't change them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Summary {
    /// Records read, whatever became of them.
    pub read: u64,
    /// Events that a filter or a behaviour dropped on purpose.
    pub left_out: u64,
    /// Events that came too late for a stage.
    pub late: u64,
    /// Other rejects.
    pub rejected: u64,
    /// Records that were late or rejected, each counted once however many of the stages that read it found so.
    pub unused: u64,
    /// The rejects that stand for a result which could not be given, as on overflow. With any, the job is inexact.
    pub lost_results: u64,
    /// Events that a stage applied after later ones, since a pause had let it go ahead.
    pub out_of_order: u64,
    /// Results written to sinks.
    pub written: u64,
    /// How much of the input has been read, in the sources' own unit: bytes, for files.
    pub input_done: u64,
    /// How much input there is, counting only the splits that know.
    pub input_size: u64,
    /// The first few rejects, late events included.
    pub first_rejects: Vec<Rejected>,
    /// What the sources want the user to know, such as which columns were taken.
    pub notes: Vec<String>,
    /// How many times a feed that can't be read again was not heard.
    pub gap_count: u64,
    /// The latest thousand of those, in order.
    pub gaps: Vec<Gap>,
}

impl Summary {
    pub(crate) fn of<'a>(tallies: impl IntoIterator<Item = &'a Tally>) -> Self {
        let mut sum = Tally::default();
        for tally in tallies {
            sum.add(tally);
            // Each source warns of what it lacks, whatever the others have.
            tally.missing_fields.iter().flatten().for_each(|(_, warning)| sum.add_note(warning));
        }
        let Tally {
            read,
            left_out,
            late,
            rejected,
            unused,
            lost_results,
            out_of_order,
            written,
            done,
            size,
            examples,
            notes,
            missing_fields: _,
            gap_count,
            gaps,
        } = sum;
        Self {
            read,
            left_out,
            late,
            rejected,
            unused,
            lost_results,
            out_of_order,
            written,
            input_done: done,
            input_size: size,
            first_rejects: examples,
            notes,
            gap_count,
            gaps,
        }
    }
}

/// Where a job stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum JobStatus {
    /// Some of its groups have no primary yet, or this node has yet to hear from their copies.
    Starting,
    /// It is at work.
    Running,
    /// It reads nothing until it is resumed.
    Suspended,
    /// Its input has ended, and every result is written.
    Completed,
    /// See [`Job::error`](crate::Job::error).
    Failed,
    /// Its state is gone.
    Cancelled,
    /// It would be at work, but for its [`Job::obstacle`](crate::Job::obstacle), and goes on by itself once that is gone.
    Waiting,
}

/// In capitals, as the HTTP API has it.
impl std::fmt::Display for JobStatus {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.pad(&format!("{self:?}").to_uppercase())
    }
}

/// How one source, stage or sink is doing, summed over its groups.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct StageMetrics {
    /// Which it is.
    pub stage: StageInfo,
    /// Its own counts.
    pub summary: Summary,
    /// The events that a stage or a table has taken. It is for rates: each group's count starts again when its copy is
    /// restarted or moved.
    pub taken: u64,
    /// Some of its latest rejects, oldest first. They are kept in memory, while it runs.
    pub recent_rejects: Vec<RecentReject>,
    /// The lowest watermark of its groups, once each has one.
    pub watermark: Option<Timestamp>,
    /// An estimate of the memory that its primaries' state takes.
    pub memory_bytes: u64,
    /// The bytes of their logs and snapshots.
    pub disk_bytes: u64,
    /// The processor time that its groups have had, each on its primary's node and since that node started. The work of
    /// connectors' own threads, and of the store, is not in it.
    pub cpu_time: Duration,
    /// What holds its watermark back, if it is a stage whose input has not ended.
    pub waiting_for: Option<WaitingFor>,
    /// How many snapshots its groups have taken, each on its primary's node and since that node started.
    pub snapshots: u64,
    /// How many of its groups are waiting for their consumers, or for their destination.
    pub blocked_groups: u32,
    /// How many of its groups did not answer, and are missing from the rest.
    pub silent_groups: u32,
    /// Why it is not working, if it isn't.
    pub problem: Option<String>,
}

/// The source that is furthest behind, of those that a stage's watermark follows.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct WaitingFor {
    /// Its name.
    pub source: String,
    /// Its split that is furthest behind, such as a file or a partition. It is `None` while all are idle.
    pub split: Option<String>,
    /// How many events the stage holds until the watermark has passed them. Windows take theirs at once, and hold none.
    pub events: u64,
}

/// A reject, and when it happened.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct RecentReject {
    /// The time of day, not the event's own.
    pub time: Timestamp,
    /// The reject.
    pub rejected: Rejected,
}
