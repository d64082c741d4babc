//! The job and the input that a seed picks, and what must come of them.

mod clocked;
mod course;
#[cfg(test)]
mod divergence;
mod inbox;
mod input;
mod jobs;
mod naive;
mod rules;
mod sink;
mod source;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use keyweir::{Pipeline, Rejected, Stream};

pub use jobs::{JOBS, JobKind, POISON};
pub use naive::Expected;
pub use rules::{ALL_RULES, Change, RULES};
pub use sink::Destination;

use self::course::Course;
use self::input::{Event, Record};
use self::sink::{SimulatedSink, Style};
use self::source::SimulatedSource;
use crate::world::World;

/// What a panic says when the simulator caused it.
pub const PLANNED_PANIC: &str = "a planned panic";
/// The most records in a chunk.
pub const CHUNK_RECORDS: usize = 24;
/// The name of a job's table.
pub const TABLE: &str = "latest";

/// Faults that sources, sinks and stages look up as they run.
#[derive(Default)]
pub struct Troubles {
    /// How many calls in a thousand fail, and how long a write may take.
    pub failing_sources: AtomicU32,
    pub failing_sinks: AtomicU32,
    pub sink_millis: AtomicU32,
    /// The stage function that panics is this many calls away, unless it is 0.
    pub calls_to_panic: AtomicU32,
}

impl Troubles {
    /// Panics if it is time to. It skips the panic hook, which would only print.
    fn pass<T>(&self, value: T) -> T {
        if self.calls_to_panic.try_update(Relaxed, Relaxed, |calls| calls.checked_sub(1)) == Ok(1) {
            std::panic::resume_unwind(Box::new(PLANNED_PANIC));
        }
        value
    }
}

/// How large a workload is.
#[derive(Clone, Copy)]
pub struct Size {
    pub records: usize,
    pub keys: u32,
    pub key_groups: u32,
    /// The time over which the records become available.
    pub span: Duration,
}

pub struct Workload {
    pub job: &'static JobKind,
    pub size: Size,
    pub copies: u32,
    pub min_copies: u32,
    pub is_endless: bool,
    pub lag: Option<Duration>,
    pub splits: Vec<Arc<[Record]>>,
    courses: Vec<Course>,
    /// See [`course::Gate`].
    is_gate_open: Arc<AtomicBool>,
    /// How long a split is silent before it is idle.
    idle: Duration,
    pub sinks: Vec<Destination>,
    pub rejects: Destination,
    pub expected: Expected,
    pub troubles: Arc<Troubles>,
    /// What clients send, if the job has an inbox.
    pub requests: Vec<inbox::Request>,
}

/// A third of the jobs keep a history, which is short enough to expire during a run.
const HISTORY: Duration = Duration::from_secs(2);

/// What a job's stages are given to end their streams in.
pub struct Outlets<'a> {
    workload: &'a Workload,
    world: &'a World,
    used: usize,
}

impl Outlets<'_> {
    fn sink<T>(&self, destination: &Destination, line: fn(&T) -> String) -> SimulatedSink<T> {
        SimulatedSink {
            world: self.world.clone(),
            destination: destination.clone(),
            troubles: self.workload.troubles.clone(),
            line,
        }
    }

    /// Writes to the job's next sink.
    fn write(&mut self, lines: Stream<String>) {
        let troubles = self.workload.troubles.clone();
        lines.map(move |line| troubles.pass(line)).write(self.sink(&self.workload.sinks[self.used], String::clone));
        self.used += 1;
    }
}

impl Workload {
    /// `may_use_files` allows a sink that works only on the node that was first given the job.
    pub fn new(
        random: &mut fastrand::Rng,
        job: &'static JobKind,
        size: Size,
        copies: (u32, u32),
        may_use_files: bool,
    ) -> Self {
        let is_endless = job.may_be_endless && random.u8(..3) == 0;
        let lag = (is_endless || random.u8(..5) > 0).then(|| Duration::from_millis(random.u64(0..=400)));
        let mut splits = input::generate(random, size, is_endless);
        let courses = match is_endless {
            true => course::plan(&mut splits, random),
            false => vec![Course { ends: true, ..Course::default() }; splits.len()],
        };
        let idle = Duration::from_millis(random.u64(100..1500));
        let mut destination = |may_spread: bool| {
            let style =
                [Style::Transactional, Style::AtLeastOnce, Style::File][random.usize(..2 + usize::from(may_use_files))];
            Destination::new(style, if may_spread && style != Style::File && random.u8(..4) == 0 { 3 } else { 1 })
        };
        let mut expected = naive::compute(job, &splits, lag, Vec::new());
        // Splits that are read side by side reach a sink in no fixed order, unless a stage with state comes between.
        expected.is_ordered &= !(is_endless && job.writes_at_once);
        let (sinks, rejects) = (expected.sinks.iter().map(|_| destination(true)).collect(), destination(false));
        let (copies, min_copies) = copies;
        Self {
            job,
            size,
            copies,
            min_copies,
            is_endless,
            lag,
            splits,
            courses,
            is_gate_open: Arc::default(),
            idle,
            sinks,
            rejects,
            expected,
            troubles: Arc::default(),
            requests: Vec::new(),
        }
    }

    /// Works out again what must come of it, now that its rules have had these changes.
    pub fn expect_changes(&mut self, changes: Vec<Change>) {
        self.expected = naive::compute(self.job, &self.splits, self.lag, changes);
    }

    /// The job, as each node's program would build it.
    pub fn pipeline(&self, world: &World) -> Pipeline {
        let mut outlets = Outlets { workload: self, world, used: 0 };
        let reject = |rejected: &Rejected| naive::reject_line(&rejected.position, &rejected.cause);
        let pipeline = Pipeline::new(self.job.name)
            .key_groups(self.size.key_groups)
            .copies(self.copies)
            .min_copies(self.min_copies);
        let pipeline = if self.size.records.is_multiple_of(3) { pipeline.history(HISTORY) } else { pipeline };
        let pipeline = pipeline.reject_panics().rejects(outlets.sink(&self.rejects, reject));
        let troubles = self.troubles.clone();
        let source = SimulatedSource {
            world: world.clone(),
            splits: self.splits.clone(),
            courses: self.courses.clone(),
            is_gate_open: self.is_gate_open.clone(),
            is_endless: self.is_endless,
            troubles: troubles.clone(),
        };
        let events = pipeline.read(source).idle(self.idle).event_time(Event::time, self.lag);
        (self.job.build)(events.map(move |event| troubles.pass(event)).filter(Event::is_kept), &mut outlets);
        pipeline
    }

    pub fn describe(&self) -> String {
        let (job, Size { records, key_groups, .. }) = (self.job.name, self.size);
        let (kind, splits) = (if self.is_endless { "endless" } else { "finite" }, self.splits.len());
        let copies = format!("copies = {}, min_copies = {}", self.copies, self.min_copies);
        format!("job {job}, {records} records in {splits} {kind} splits, {key_groups} key groups, {copies}")
    }
}
