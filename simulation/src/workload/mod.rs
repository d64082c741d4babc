//! The job and the input that a seed picks, and what must come of them.

mod edited;
mod generated;
mod inbox;
mod input;
mod naive;
mod pace;
mod queries;
mod rules;
mod sink;
mod source;
mod typed;

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use keyweir::format::{self, Encoding, Syntax};
use keyweir::simulation::PlanConnectors;
use keyweir::{Connectors, JobFile, Pipeline, Rejected};

pub use generated::GeneratedJob;
pub use input::{Event, Silence};
pub use rules::ALL_RULES;
#[cfg(test)]
pub use typed::EXPIRING;
pub use typed::changing_rules::{ChangeMade, RULES};
pub use typed::{CHANGING_RULES, POISON, TYPED_JOBS, TypedJob};

use self::edited::EditedJob;
use self::input::{Feed, Input};
use self::naive::{ModelRow, Naive};
use self::pace::Pace;
use self::queries::QueryJob;
use self::sink::{Destination, Rolling, SimulatedSink, Style};
use self::source::{SimulatedSource, Upstream};
use self::typed::Fields;
use crate::checkers::bounds::Bursts;
use crate::checkers::expected::{Expected, ExpectedSink, ExpectedTable};
use crate::checkers::results::Written;
use crate::world::{PLANNED_PANIC, World, lock};

/// Why a writer refuses a result.
const REFUSED: &str = "the destination doesn't take it";
/// The most records in a chunk.
pub const CHUNK_RECORDS: usize = 24;
/// What a record counts for against the read-ahead: about one result, or one reject.
pub const RECORD_BYTES: usize = 160;
/// The name of a job's table.
pub const TABLE: &str = "latest";
/// A third of the jobs keep a history, which is short enough to expire during a run.
const HISTORY: Duration = Duration::from_secs(2);

/// Faults that sources, sinks and stages look up as they run.
#[derive(Default)]
pub struct ConnectorFaults {
    /// How many calls in a thousand fail, and how long a write may take.
    pub failing_sources: AtomicU32,
    pub failing_sinks: AtomicU32,
    pub sink_millis: AtomicU32,
    /// The call that panics, as it decodes a chunk or encodes a stage's result, is this many away, unless it is 0.
    pub calls_to_panic: AtomicU32,
}

impl ConnectorFaults {
    /// Panics if it is time to. It skips the panic hook, which would only print.
    fn may_panic(&self) {
        if self.calls_to_panic.try_update(Relaxed, Relaxed, |calls| calls.checked_sub(1)) == Ok(1) {
            std::panic::resume_unwind(Box::new(PLANNED_PANIC));
        }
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

/// How many copies a job asks for.
#[derive(Clone, Copy)]
pub struct Copies {
    pub most: u32,
    pub least: u32,
    /// If not, the numbers are what a cluster must give by default.
    pub is_stated: bool,
}

impl Copies {
    pub const DEFAULT: Self = Self { most: 3, least: 2, is_stated: false };

    pub fn stated(most: u32, least: u32) -> Self {
        Self { most, least, is_stated: true }
    }
}

pub enum JobKind {
    Generated(GeneratedJob),
    Query(QueryJob),
    Edited(EditedJob),
    Typed(&'static TypedJob),
    Inbox,
}

/// What each node's program submits.
pub enum Submission {
    File(String),
    Pipeline(Pipeline),
}

pub struct Workload {
    job: JobKind,
    pub size: Size,
    pub copies: Copies,
    pub input: Arc<Input>,
    pace: Arc<Mutex<Pace>>,
    sinks: Vec<Destination>,
    /// The job keeps its rejects itself, whether or not it has a sink for them too.
    rejects: Option<Destination>,
    pub expected: Expected,
    pub connector_faults: Arc<ConnectorFaults>,
    /// What clients send, if the job has an inbox.
    pub requests: Vec<inbox::Request>,
}

pub fn reject_line(rejected: &Rejected) -> String {
    naive::reject_line(&rejected.position, &rejected.cause, rejected.stage.as_deref(), &rejected.record)
}

fn expect_typed(job: &TypedJob, input: &Input, results: impl FnOnce(&mut Naive) -> Vec<ModelRow>) -> Expected {
    let mut naive = Naive::new(input);
    let lines = results(&mut naive).into_iter().map(|row| row.text).collect();
    Expected {
        sinks: vec![ExpectedSink { lines, is_ordered: job.is_ordered, ..ExpectedSink::default() }],
        ..naive.expected
    }
}

fn connectors<'a>(upstreams: &[Upstream], sinks: impl IntoIterator<Item = &'a Destination>) -> Connectors {
    let mut connectors = Connectors::default();
    for upstream in upstreams {
        let upstream = upstream.clone();
        connectors = connectors.source(move |format| SimulatedSource { upstream: upstream.clone(), format });
    }
    for destination in sinks {
        let (Upstream { world, connector_faults, .. }, destination) = (upstreams[0].clone(), destination.clone());
        connectors = connectors.sink(move |encoding: Encoding| {
            let own = connector_faults.clone();
            SimulatedSink::new(&world, &destination, &connector_faults, move |result, out| {
                own.may_panic();
                encoding.encode_message(result, out)
            })
        });
    }
    connectors
}

impl Workload {
    /// A job file from the generator, and its input.
    pub fn generated(mut size: Size, copies: Copies, silence: Silence, random: &mut fastrand::Rng) -> Self {
        let feeds = generated::feeds(silence == Silence::Always || random.u8(..5) < 2, random);
        let job = GeneratedJob::new(&feeds, random);
        // Each group of a stage has an edge to each of the next, and a run's time goes with their number.
        size.key_groups = size.key_groups.min(6 / job.stages().max(1) as u32);
        Self::new(JobKind::Generated(job), Input::new(feeds, size, silence, random), size, copies, random)
    }

    /// A query, and its input.
    pub fn query(size: Size, copies: Copies, random: &mut fastrand::Rng) -> Self {
        let ((job, feeds), size) = (QueryJob::new(random), Size { key_groups: size.key_groups.min(3), ..size });
        Self::new(JobKind::Query(job), Input::new(feeds, size, Silence::Never, random), size, copies, random)
    }

    /// A job file that will be edited, and its input. What it must give is known only once the edits are made.
    pub fn to_edit(size: Size, copies: Copies, random: &mut fastrand::Rng) -> Self {
        let size = Size { key_groups: size.key_groups.min(2), keys: size.keys.min(12), ..size };
        let job = JobKind::Edited(EditedJob::new(size, random));
        Self { rejects: None, ..Self::new(job, EditedJob::input(size, random), size, copies, random) }
    }

    /// This job, on one source that is never silent on the way.
    pub fn of(job: JobKind, is_endless: bool, size: Size, copies: Copies, random: &mut fastrand::Rng) -> Self {
        let is_endless = is_endless && !matches!(job, JobKind::Typed(job) if !job.may_be_endless);
        let feed = Feed { syntax: Syntax::JsonLines, ..Feed::new("a", is_endless, true, random) };
        Self::new(job, Input::new(vec![feed], size, Silence::Never, random), size, copies, random)
    }

    /// Clients' requests take the place of the sources, and a table that of the sinks.
    pub fn inbox(size: Size, copies: Copies, random: &mut fastrand::Rng) -> Self {
        let size = Size { keys: size.keys.min(4), ..size };
        let requests = inbox::requests(size, random);
        let workload = Self::new(JobKind::Inbox, Input::default(), size, copies, random);
        Self { expected: inbox::expect(&requests), requests, rejects: None, ..workload }
    }

    fn new(job: JobKind, input: Input, size: Size, copies: Copies, random: &mut fastrand::Rng) -> Self {
        let mut expected = match &job {
            JobKind::Generated(job) => job.expect(&input),
            JobKind::Query(job) => job.expect(&input),
            JobKind::Typed(job) => expect_typed(job, &input, job.expect),
            JobKind::Edited(job) => {
                Expected { sinks: job.sinks().iter().map(|_| ExpectedSink::default()).collect(), ..Expected::default() }
            }
            JobKind::Inbox => Expected::default(),
        };
        let destination = |may_spread: bool, random: &mut fastrand::Rng| {
            let style = [Style::Transactional, Style::AtLeastOnce, Style::File][random.usize(..3)];
            Destination::new(style, if may_spread && style != Style::File && random.u8(..4) == 0 { 3 } else { 1 })
        };
        let mut sinks = Vec::new();
        for (index, ExpectedSink { lines, doubts, .. }) in expected.sinks.iter_mut().enumerate() {
            // A table is compared with its sink, which must then have every result, in the order of one writer.
            let has_table = matches!(expected.table, ExpectedTable::LastOfSink(sink) if sink == index);
            let mut sink = destination(!has_table, random);
            // Only a writer that leaves its marks to the engine may refuse, and the model must know what it is sent.
            let may_refuse = matches!(job, JobKind::Generated(_)) && sink.style != Style::Transactional;
            sink.is_fussy = may_refuse && doubts.is_empty() && !has_table && random.u8(..3) == 0;
            // After a silence for good, the watermark doesn't pass the last period.
            if let (JobKind::Generated(job), Style::File, false) =
                (&job, sink.style, input.falls_silent() || has_table || !input.feeds.iter().all(|it| it.is_timed))
            {
                sink.rolling =
                    size.records.is_multiple_of(2).then(|| Rolling { is_punctual: job.has_only_windows(index) });
            }
            let refused = lines.extract_if(.., |line| sink.refuses(line.as_bytes()));
            expected.rejects.extend(refused.map(|line| naive::reject_line("", REFUSED, None, &line)));
            sinks.push(sink);
        }
        Self {
            sinks,
            rejects: random.bool().then(|| destination(false, random)),
            pace: Arc::new(Mutex::new(Pace::new(&input))),
            input: Arc::new(input),
            job,
            size,
            copies,
            expected,
            connector_faults: Arc::default(),
            requests: Vec::new(),
        }
    }

    /// With no sink that works only on the node that was first given the job.
    pub fn without_files(mut self) -> Self {
        for sink in self.sinks.iter_mut().chain(&mut self.rejects).filter(|sink| sink.style == Style::File) {
            (sink.style, sink.rolling) = (Style::AtLeastOnce, None);
        }
        self
    }

    /// Works out again what must come of [`CHANGING_RULES`], now that they have had these changes.
    pub fn expect_changes(&mut self, changes: &[ChangeMade]) {
        self.expected =
            expect_typed(&CHANGING_RULES, &self.input, |naive| typed::changing_rules::expect(naive, changes));
    }

    pub fn edited(&self) -> Option<&EditedJob> {
        if let JobKind::Edited(job) = &self.job { Some(job) } else { None }
    }

    /// Works out what must come of an edited job, unless its witness has yet to show where the cuts fell.
    pub fn expect_edits(&mut self) -> Result<(), String> {
        self.expected =
            self.edited().ok_or("the job isn't edited")?.expect(&self.input, &self.sinks[0].contents().lines?)?;
        Ok(())
    }

    /// After a backup is restored, only the table and the files must be the same. Other sinks get results again.
    pub fn expect_restore(&mut self) {
        self.sinks.iter().for_each(Destination::forget_writers);
        let sinks = std::mem::take(&mut self.sinks).into_iter().zip(std::mem::take(&mut self.expected.sinks));
        (self.sinks, self.expected.sinks) = sinks.filter(|(sink, _)| sink.style == Style::File).unzip();
    }

    pub fn written(&self) -> Written {
        Written {
            sinks: self.sinks.iter().map(Destination::contents).collect(),
            rejects: self.rejects.as_ref().map(Destination::contents),
        }
    }

    pub fn is_endless(&self) -> bool {
        matches!(self.job, JobKind::Inbox) || self.input.is_endless()
    }

    /// Whether all its records are committed, and the silence after them has done whatever it will.
    pub fn is_read(&self, now: Duration) -> bool {
        let silence = if self.input.ends_quietly { self.input.long_silence() } else { Duration::ZERO };
        self.input.feeds.is_empty() || lock(&self.pace).through_at().is_some_and(|at| now >= at + silence)
    }

    /// How many records are yet to be committed.
    pub fn unread(&self) -> usize {
        self.input.records().count() - lock(&self.pace).committed()
    }

    /// What its stages can add at once to an outbox that had room.
    pub fn bursts(&self) -> Bursts {
        match &self.job {
            JobKind::Typed(job) if job.name == typed::CLOCKED.name => Bursts::Step(self.size.records * 16),
            JobKind::Typed(job) if job.name == typed::CHANGING_TABLE.name => Bursts::Arrivals(12),
            JobKind::Query(_) | JobKind::Edited(_) => Bursts::Arrivals(12),
            JobKind::Inbox => Bursts::Arrivals(4),
            JobKind::Generated(job) if job.acts_on_arrival() => Bursts::Arrivals(12),
            _ => Bursts::Small,
        }
    }

    /// The job's file, if it has one.
    pub fn file(&self) -> Option<String> {
        let body = match &self.job {
            JobKind::Generated(job) => job.text(&self.input.feeds),
            JobKind::Query(job) => job.text(&self.input.feeds),
            JobKind::Edited(job) => return Some(self.top() + &job.text(0)),
            JobKind::Inbox => inbox::text(),
            JobKind::Typed(_) => return None,
        };
        let history = self.history().map(|length| format!("history = \"{}s\"\n", length.as_secs())).unwrap_or_default();
        Some(format!("{}key_groups = {}\n{history}{body}", self.top(), self.size.key_groups))
    }

    /// The lines of its file that give its name and its copies.
    pub fn top(&self) -> String {
        let Copies { most, least, is_stated } = self.copies;
        let copies = if is_stated { format!("copies = {most}\nmin_copies = {least}\n") } else { String::new() };
        format!("name = \"{}\"\n{copies}", self.name())
    }

    fn name(&self) -> &'static str {
        match self.job {
            JobKind::Generated(_) => "generated",
            JobKind::Query(_) => "query",
            JobKind::Edited(_) => "edited",
            JobKind::Typed(job) => job.name,
            JobKind::Inbox => "inbox",
        }
    }

    fn history(&self) -> Option<Duration> {
        self.size.records.is_multiple_of(3).then_some(HISTORY)
    }

    pub fn submission(&self, world: &World) -> Submission {
        let pipeline = match (&self.job, self.file().unwrap_or_default()) {
            (JobKind::Inbox | JobKind::Edited(_), text) => return Submission::File(text),
            (JobKind::Generated(_) | JobKind::Query(_), text) => self.connect(&text, world),
            (JobKind::Typed(job), _) => self.build(job, world),
        };
        let encode = |rejected: &Rejected, out: &mut Vec<u8>| {
            out.extend(reject_line(rejected).into_bytes());
            Ok(())
        };
        let sink = self.rejects.as_ref().map(|it| SimulatedSink::new(world, it, &self.connector_faults, encode));
        Submission::Pipeline(sink.into_iter().fold(pipeline, Pipeline::rejects))
    }

    fn upstream(&self, feed: usize, world: &World) -> Upstream {
        let (input, pace, connector_faults) = (self.input.clone(), self.pace.clone(), self.connector_faults.clone());
        Upstream { world: world.clone(), input, feed, pace, connector_faults }
    }

    fn upstreams(&self, world: &World) -> Vec<Upstream> {
        (0..self.input.feeds.len()).map(|feed| self.upstream(feed, world)).collect()
    }

    /// A job file's pipeline, between simulated sources and sinks.
    fn connect(&self, text: &str, world: &World) -> Pipeline {
        let file = JobFile::parse_with(text, "", connectors(&self.upstreams(world), &self.sinks));
        file.unwrap_or_else(|error| panic!("a generated job file is wrong: {error}\n{text}")).into_pipeline()
    }

    /// What stands in for the connectors of each version of an edited job.
    pub fn plan_connectors(&self, world: &World) -> Option<PlanConnectors> {
        let (names, sinks, upstreams) = (self.edited()?.sinks(), self.sinks.clone(), self.upstreams(world));
        Some(Arc::new(move |plan| {
            let sink = |name| names.iter().position(|known| known == name).map(|at| &sinks[at]);
            connectors(&upstreams, plan.operators.iter().filter_map(|operator| sink(&operator.name)))
        }))
    }

    /// A typed job's pipeline, as each node's program would build it.
    fn build(&self, job: &TypedJob, world: &World) -> Pipeline {
        let mut pipeline = Pipeline::new(job.name).key_groups(self.size.key_groups).reject_panics();
        if let Copies { most, least, is_stated: true } = self.copies {
            pipeline = pipeline.copies(most).min_copies(least);
        }
        let pipeline = self.history().into_iter().fold(pipeline, Pipeline::history);
        let source = SimulatedSource { upstream: self.upstream(0, world), format: format::json::<Fields>() };
        let (feed, connector_faults) = (&self.input.feeds[0], self.connector_faults.clone());
        let records = pipeline.read(source).idle(feed.idle).event_time(Fields::time, feed.lag);
        let encode = move |line: &String, out: &mut Vec<u8>| {
            connector_faults.may_panic();
            out.extend(line.bytes());
            Ok(())
        };
        let lines = (job.build)(records.map(Fields::into_event).filter(Event::is_kept));
        lines.write(SimulatedSink::new(world, &self.sinks[0], &self.connector_faults, encode));
        pipeline
    }

    pub fn describe(&self) -> String {
        let Copies { most, least, is_stated } = self.copies;
        let copies = if is_stated { format!("copies = {most}, min_copies = {least}") } else { "default copies".into() };
        format!("job {}, {}{} key groups, {copies}", self.name(), self.input.describe(), self.size.key_groups)
    }
}
