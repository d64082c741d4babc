use super::{Batch, Mark};
use keyweir_behaviours::bugs::Bug;

/// What a consumer has taken from each producer, committed or not.
#[derive(Debug)]
pub struct Intake {
    taken: Vec<Mark>,
    has_asked: Vec<bool>,
}

/// What to do with a batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// It is next.
    Take,
    /// It has nothing new. Answer with the mark, and with where to send again from, if something was lost.
    Answer(Option<u64>),
    /// It follows a gap that has already been reported.
    Drop,
}

impl Intake {
    /// An intake that goes on from these marks.
    pub fn new(marks: Vec<Mark>) -> Self {
        Self { has_asked: vec![false; marks.len()], taken: marks }
    }

    /// Judges a batch from the producer with this index.
    pub fn offer(&mut self, producer: usize, batch: &Batch) -> Verdict {
        let taken = &mut self.taken[producer];
        if batch.after > taken.parcel && !Bug::AcceptGaps.is_planted() {
            // One loss makes a gap for every batch behind it. Asking for each would multiply the traffic.
            let has_asked = std::mem::replace(&mut self.has_asked[producer], true);
            return if has_asked && batch.parcel.is_some() {
                Verdict::Drop
            } else {
                Verdict::Answer(Some(taken.parcel))
            };
        }
        let parcel = batch.parcel.as_ref().map_or(0, |it| it.number);
        let stamp = batch.frontier.as_ref().map_or(0, |frontier| frontier.stamp);
        if parcel <= taken.parcel && stamp <= taken.stamp && !(Bug::IgnoreMarks.is_planted() && parcel > 0) {
            return Verdict::Answer(None);
        }
        *taken = Mark { parcel: parcel.max(taken.parcel), stamp: stamp.max(taken.stamp) };
        self.has_asked[producer] = false;
        Verdict::Take
    }

    /// What has been taken from a producer.
    pub fn taken(&self, producer: usize) -> Mark {
        self.taken[producer]
    }
}
