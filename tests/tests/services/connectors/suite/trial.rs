//! What is done to a job, round by round.

use std::time::Duration;

use keyweir_tests::wait_for;

use super::events::{Event, judge};
use super::job::Job;
use super::{Server, SinkCase, SourceCase};

const EVENTS_A_ROUND: u64 = 150;
/// Well short of a round's bytes, and well above the small talk before them.
const BYTES_INTO_A_ROUND: usize = 4 << 10;
/// Enough to reach from a write to the answer to its commit.
const MOST_PACKETS: u32 = 5;

#[derive(Clone, Copy, Debug)]
enum Harm {
    /// SIGKILL, this long after a round's events were handed over.
    Kill(Duration),
    /// SIGKILL, with the link cut this many packets after the round's events began to cross it.
    KillMidway(u32),
    /// The same, and another SIGKILL once this many bytes of the recovery have crossed the link.
    KillTwice(usize),
    /// The same cut, after which the program lives on and finds its connections closed.
    HangUp(u32),
    /// The server stops, and starts again once the job's status has said so.
    Outage,
    /// The job is changed with a round's events under way.
    Edit,
    /// The same, but it is replaced by its backup.
    Move,
}

/// A source's or a sink's case, as the rounds see it.
trait Flow {
    fn server(&mut self) -> &mut dyn Server;
    fn feed(&mut self, job: &Job, events: &[Event]);
    fn arrived(&mut self, job: &Job) -> Vec<Event>;
    fn is_in_transaction(&mut self) -> Option<bool>;
}

struct Reading<'a, C>(&'a mut C);

impl<C: SourceCase> Flow for Reading<'_, C> {
    fn server(&mut self) -> &mut dyn Server {
        self.0
    }

    fn feed(&mut self, _: &Job, events: &[Event]) {
        self.0.put(events);
    }

    fn arrived(&mut self, job: &Job) -> Vec<Event> {
        job.written()
    }

    fn is_in_transaction(&mut self) -> Option<bool> {
        None
    }
}

struct Writing<'a, C>(&'a mut C);

impl<C: SinkCase> Flow for Writing<'_, C> {
    fn server(&mut self) -> &mut dyn Server {
        self.0
    }

    fn feed(&mut self, job: &Job, events: &[Event]) {
        job.send(events);
    }

    fn arrived(&mut self, _: &Job) -> Vec<Event> {
        self.0.results()
    }

    fn is_in_transaction(&mut self) -> Option<bool> {
        self.0.is_in_transaction()
    }
}

/// The seeded choices, and the events so far.
struct Script {
    random: fastrand::Rng,
    sent: Vec<Event>,
}

impl Script {
    fn new() -> Self {
        let seed = std::env::var("KEYWEIR_TEST_SEED").map_or(1, |seed| seed.parse().expect("a number as the seed"));
        eprintln!("KEYWEIR_TEST_SEED={seed}");
        Self { random: fastrand::Rng::with_seed(seed), sent: Vec::new() }
    }

    fn events(&mut self, count: u64) -> &[Event] {
        let start = self.sent.len();
        self.sent.extend((1..=count).map(|step| Event::random(start as u64 + step, &mut self.random)));
        &self.sent[start..]
    }

    fn harms(&mut self) -> Vec<Harm> {
        let mut harms: Vec<_> = (0..=MOST_PACKETS).map(Harm::KillMidway).collect();
        harms.extend([10, 100].map(|most| Harm::Kill(Duration::from_millis(self.random.u64(..most)))));
        harms.extend([Harm::HangUp(0), Harm::HangUp(self.random.u32(1..=MOST_PACKETS)), Harm::Outage]);
        harms.push(Harm::KillTwice(self.random.usize(1..BYTES_INTO_A_ROUND)));
        self.random.shuffle(&mut harms);
        harms
    }
}

struct Trial<F> {
    flow: F,
    job: Job,
    script: Script,
    is_sink: bool,
    allows_repeats: bool,
    kills_in_transaction: Option<u32>,
}

impl<F: Flow> Trial<F> {
    fn run(mut self) {
        self.feed();
        self.wait_for_all();
        for harm in self.script.harms() {
            self.round(harm);
        }
        self.round(Harm::Edit);
        self.round(Harm::Move);
        for _ in 0..10 {
            if self.kills_in_transaction == Some(0) {
                self.round(Harm::KillMidway(0));
            }
        }
        assert_ne!(self.kills_in_transaction, Some(0), "no kill came in mid-transaction");
        // A repeat that is still on its way arrives before these do.
        self.feed();
        let repeats = self.wait_for_all();
        wait_for("the job to be well again", || self.job.problem().map_or(Ok(()), Err));
        let (events, hits) = (self.script.sent.len(), self.kills_in_transaction.unwrap_or(0));
        eprintln!("{events} events, {repeats} repeats, {hits} kills in mid-transaction");
    }

    fn round(&mut self, harm: Harm) {
        eprintln!("after {} events: {harm:?}", self.script.sent.len());
        match harm {
            Harm::Kill(delay) => {
                self.feed();
                std::thread::sleep(delay);
                self.job.node.restart();
            }
            Harm::KillMidway(packets) => {
                self.feed_until_cut(packets);
                if let Some(is_open) = self.flow.is_in_transaction() {
                    *self.kills_in_transaction.get_or_insert(0) += u32::from(is_open);
                }
                self.kill();
                self.job.node.restart();
            }
            Harm::KillTwice(bytes) => {
                self.feed_until_cut(0);
                self.kill();
                self.flow.server().link().cut_after(bytes, 0);
                self.job.node.restart();
                self.wait_for_cut();
                self.kill();
                self.job.node.restart();
            }
            Harm::HangUp(packets) => {
                self.feed_until_cut(packets);
                self.flow.server().link().reset();
            }
            Harm::Edit | Harm::Move => {
                self.feed();
                if matches!(harm, Harm::Edit) {
                    self.job.edit()
                } else {
                    self.job.restore()
                }
                self.feed();
            }
            Harm::Outage => {
                self.feed();
                self.flow.server().stop();
                // A sink has no reason to miss its server until there is something to write.
                if self.is_sink {
                    self.feed();
                }
                wait_out_outage(&self.job, self.flow.server());
            }
        }
        self.wait_for_all();
    }

    fn feed(&mut self) {
        self.flow.feed(&self.job, self.script.events(EVENTS_A_ROUND));
    }

    fn kill(&mut self) {
        self.job.node.process.kill();
        self.flow.server().link().reset();
    }

    fn feed_until_cut(&mut self, packets: u32) {
        self.flow.server().link().cut_after(BYTES_INTO_A_ROUND, packets);
        self.feed();
        self.wait_for_cut();
    }

    /// The conversation may be over before the cut comes.
    fn wait_for_cut(&mut self) {
        wait_for("the link to be cut", || if self.flow.server().link().is_cut() { Ok(0) } else { self.judge() });
    }

    fn judge(&mut self) -> Result<usize, String> {
        let verdict = judge(&self.script.sent, &self.flow.arrived(&self.job), self.allows_repeats);
        verdict.map_err(|missing| format!("{missing}; the job's problem: {:?}", self.job.problem()))
    }

    fn wait_for_all(&mut self) -> usize {
        wait_for("every event to arrive", || self.judge())
    }
}

fn wait_out_outage(job: &Job, server: &mut dyn Server) {
    let problem = wait_for("the status to say why the job waits", || job.problem().ok_or("it shows no problem"));
    eprintln!("the status says: {problem}");
    server.start();
}

/// Puts a sink through the suite.
pub fn sink_survives<C: SinkCase>(case: &mut C) {
    let (job, allows_repeats) = (Job::writing(&case.sink(), C::GUARANTEE), C::GUARANTEE != "exactly once");
    let (flow, script) = (Writing(case), Script::new());
    Trial { flow, job, script, is_sink: true, allows_repeats, kills_in_transaction: None }.run();
}

/// Puts a source through the suite.
pub fn source_survives<C: SourceCase>(case: &mut C) {
    if C::IS_FINITE {
        return finite_source_survives(case);
    }
    let job = Job::reading(&case.source());
    let (flow, script) = (Reading(case), Script::new());
    Trial { flow, job, script, is_sink: false, allows_repeats: false, kills_in_transaction: None }.run();
}

/// Nothing paces a finite source, so the link does: each life of the program ends at a cut, some way further on.
fn finite_source_survives(case: &mut impl SourceCase) {
    const EVENTS: u64 = 20_000;
    const LIVES: usize = 7;
    let mut script = Script::new();
    case.put(script.events(EVENTS));
    let outage = script.random.usize(1..LIVES);
    let mut fuse = || script.random.usize(50_000..200_000);

    case.link().cut_after(fuse(), 0);
    let mut job = Job::reading(&case.source());
    for life in 0..LIVES {
        wait_for("the link to be cut", || case.link().is_cut().then_some(()).ok_or_else(|| job.status()));
        if life == outage {
            case.stop();
        } else {
            job.node.process.kill();
        }
        case.link().reset();
        if life + 1 < LIVES {
            case.link().cut_after(fuse(), 0);
        } else {
            assert!(job.written().len() < EVENTS as usize, "the last harm came too late");
        }
        if life == outage { wait_out_outage(&job, case) } else { job.node.restart() }
    }
    wait_for("the job to end", || {
        let status = job.status();
        (status["status"] == "COMPLETED").then_some(()).ok_or(status)
    });
    assert_eq!(judge(&script.sent, &job.written(), false), Ok(0));
}
