//! Makes an endless input's splits appear, end and fall silent, in ways that leave its results fixed.
//!
//! A record that arrives behind the source's watermark is late or not by timing, which no naive computation can know. So
//! a split always comes, or comes back, with a record that is later than all that its source has given.

use std::sync::Arc;
use std::time::Duration;

use super::input::Record;

/// What becomes of one split.
#[derive(Clone, Debug, Default)]
pub struct Course {
    /// It is listed only once this split has ended.
    pub parent: Option<u32>,
    /// It is listed only from this time.
    pub listed_at: Duration,
    /// It ends after its last record. Otherwise it falls silent.
    pub ends: bool,
    pub gate: Gate,
}

/// While one split is away, the others run on to the time that it comes back with, and wait there.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Gate {
    #[default]
    None,
    /// It is silent before the record at this index, and opens the gate once that is committed.
    OpensWith(usize),
    /// The record at this index waits for the gate.
    WaitsAt(usize),
}

fn millis(record: &Record) -> Option<i64> {
    Some(record.event.as_ref()?.millis)
}

/// The index of a record in the middle that is later than all before it.
fn new_high(records: &[Record], random: &mut fastrand::Rng) -> Option<usize> {
    let from = random.usize(records.len() / 4..=records.len() * 3 / 4);
    let high = records[..from].iter().filter_map(millis).max();
    (from..records.len() - 1).find(|&index| millis(&records[index]) > high).filter(|&index| index > 0)
}

/// Changes `splits`, each of which ends in a record far ahead, and gives the course of each.
pub fn plan(splits: &mut Vec<Arc<[Record]>>, random: &mut fastrand::Rng) -> Vec<Course> {
    let mut courses = vec![Course::default(); splits.len()];
    let mut gate_millis = None;
    if let [_, .., away] = splits.as_mut_slice()
        && let Some(back) = new_high(away, random).filter(|_| random.u8(..3) > 0)
    {
        let leaves = if random.bool() { 0 } else { back / 3 };
        let listed_at = if leaves == 0 && random.bool() { away[back].available_at } else { Duration::ZERO };
        gate_millis = millis(&away[back]);
        *away = [&away[..leaves], &away[back..]].concat().into();
        courses[splits.len() - 1] = Course { listed_at, gate: Gate::OpensWith(leaves), ..Course::default() };
    }
    // One that stops early holds every result back, unless it ends or goes idle.
    if random.bool() {
        let (mut kept, mut index) = (splits[0].to_vec(), 0);
        let third = kept.len() / 3;
        let taken = kept.extract_if(..third, |_| {
            index += 1;
            index % 2 == 0
        });
        splits.push(taken.collect());
        splits[0] = kept.into();
        courses.push(Course { ends: random.bool(), ..Course::default() });
    }
    // A shard ends, and its child goes on.
    if let Some(first) = new_high(&splits[0], random).filter(|_| random.bool()) {
        let (parent, child) = (splits[0][..first].into(), splits[0][first..].into());
        (splits[0], courses[0].ends) = (parent, true);
        splits.push(child);
        courses.push(Course { parent: Some(0), ..Course::default() });
    }
    for (course, records) in courses.iter_mut().zip(splits).filter(|(course, _)| course.gate == Gate::None) {
        let held = gate_millis.and_then(|gate| records.iter().position(|record| millis(record) >= Some(gate)));
        course.gate = held.map_or(Gate::None, Gate::WaitsAt);
    }
    courses
}
