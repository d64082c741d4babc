//! What a job has done. It is part of each group's state, so it is the same whatever crashes.

use std::collections::BTreeMap;

use keyweir_state::{Key, Timestamp};
use serde::{Deserialize, Serialize};

/// How many rejects a tally keeps to show.
const EXAMPLES: usize = 5;
/// How many notes a tally keeps, so that a source with a note for each record can't make it grow.
const NOTES: usize = 32;

/// How many gaps a tally keeps.
const GAPS: usize = 1000;

/// A record that could not be used.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Rejected {
    /// Why. It is `late` for a late record.
    pub cause: String,
    /// Where it came from, such as `trades.csv:17`.
    pub position: String,
    /// The record as it was written, with `\xe9` for a byte that isn't text. A stage that rejects it later gives the
    /// fields that it was sent. Summaries and metrics have only the start of a long one.
    pub record: String,
    /// The stage with state that rejected it, if one did. Each judges for itself, so a record may be rejected twice.
    pub stage: Option<String>,
}

/// The key of a record for the rejects sink that is a [`WholeReject`]. Those for its writer have none.
pub const KEPT_REJECT: &str = "kept";

/// A reject as a job keeps it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct WholeReject {
    /// What the rejects sink gets.
    pub rejected: Rejected,
    /// Its key, if it had come as far as a key group.
    pub key: Option<Key>,
    /// Its event time, if that could be read.
    pub time: Option<Timestamp>,
    /// The watermark that it met, if there was one.
    pub watermark: Option<Timestamp>,
}

/// A time in which a feed was not heard. What it sent then is lost.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Gap {
    /// When the last message before it came.
    pub from: Timestamp,
    /// When the source was connected again.
    pub to: Timestamp,
    /// Why.
    pub cause: String,
}

impl std::fmt::Display for Gap {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "gap from {} to {}: {}", self.from, self.to, self.cause)
    }
}

/// Counts, with the first few rejects and the sources' notes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tally {
    /// Records read from sources.
    pub read: u64,
    /// Events that a filter or a behaviour dropped on purpose.
    pub left_out: u64,
    /// Late events.
    pub late: u64,
    /// Rejects, other than late events.
    pub rejected: u64,
    /// Records that were late or rejected, each counted once however many stages found so.
    pub unused: u64,
    /// Rejects that stand for a result which could not be given.
    pub lost_results: u64,
    /// Events that a stage applied after later ones.
    pub out_of_order: u64,
    /// Results written to sinks.
    pub written: u64,
    /// How much of the input has been read, in the sources' own unit.
    pub done: u64,
    /// How much there is, for the splits that say so.
    pub size: u64,
    /// The first rejects.
    pub examples: Vec<Rejected>,
    /// What the sources want the user to know.
    pub notes: Vec<String>,
    /// The fields that the job reads and no record of this source has had, each with its warning, once any was looked at.
    pub missing_fields: Option<BTreeMap<String, String>>,
    /// How many gaps its feeds have had.
    pub gap_count: u64,
    /// The latest of them, in order.
    pub gaps: Vec<Gap>,
}

impl Tally {
    /// Adds what came after.
    pub fn add(&mut self, other: &Self) {
        self.read += other.read;
        self.left_out += other.left_out;
        self.late += other.late;
        self.rejected += other.rejected;
        self.unused += other.unused;
        self.lost_results += other.lost_results;
        self.out_of_order += other.out_of_order;
        self.written += other.written;
        self.done += other.done;
        self.size += other.size;
        other.examples.iter().for_each(|example| self.add_example(example));
        other.notes.iter().for_each(|note| self.add_note(note));
        other.missing_fields.iter().for_each(|missing| self.add_missing_fields(missing));
        if other.gap_count > 0 {
            self.gap_count += other.gap_count;
            self.gaps.extend_from_slice(&other.gaps);
            self.gaps.sort();
            self.gaps.drain(..self.gaps.len().saturating_sub(GAPS));
        }
    }

    /// Counts a gap.
    pub fn add_gap(&mut self, from: Timestamp, to: Timestamp, cause: &str) {
        self.add(&Self { gap_count: 1, gaps: vec![Gap { from, to, cause: cause.to_owned() }], ..Self::default() });
    }

    /// Takes note of what some more records lack.
    pub fn add_missing_fields(&mut self, missing: &BTreeMap<String, String>) {
        self.missing_fields.get_or_insert_with(|| missing.clone()).retain(|field, _| missing.contains_key(field));
    }

    pub(crate) fn add_example(&mut self, example: &Rejected) {
        if self.examples.len() < EXAMPLES {
            self.examples.push(example.clone());
        }
    }

    /// Keeps a note, unless it has it already.
    pub fn add_note(&mut self, note: &str) {
        if self.notes.len() < NOTES && !self.notes.iter().any(|known| known == note) {
            self.notes.push(note.to_owned());
        }
    }
}
