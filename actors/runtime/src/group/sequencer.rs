//! The task that turns what a source's readers find into one sequence of decisions.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use keyweir_behaviours::output::AddressedParcel;
use keyweir_connectors::pace::Pace;
use keyweir_connectors::{Split, SplitStatus};
use keyweir_protocol::edge::{Flow, Frontier, Peer, Peers};
use keyweir_protocol::entry::{AddedSplit, Cut, Decision, ReadPoint, SentWatermarks};
use keyweir_protocol::machine::{PendingCut, UnfinishedCut, Watermarks};
use keyweir_state::sync::Permit;
use keyweir_state::{Key, Timestamp, codec};
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use super::alignment::Alignment;
use super::lead::{Report, Reporter};
use super::merges::Merges;
use super::reader::{PendingChunk, ReaderEvent, Reading, Submission};
use crate::dataflow::{AnyReader, ChunkContext, OnCommit};
use crate::sync::lock;
use crate::{Error, ErrorKind};

/// How often an endless source looks at the clock, for idleness and arrival time.
const CLOCK_INTERVAL: Duration = Duration::from_millis(500);
/// How often a server is asked for new splits. Files are looked for at each look at the clock, so that the records of a
/// new one are read before they are late, unless there are so many that listing them takes long.
const DISCOVERY_INTERVAL: Duration = Duration::from_secs(5);
/// Each split that ends calls for a listing too. When thousands of files do, the next waits this many times as long as
/// the last took.
const REST_BETWEEN_ENDS: u32 = 4;
/// How often a source is asked which splits may be forgotten. To answer, it may have to open thousands of files.
const PRUNING_INTERVAL: Duration = Duration::from_mins(10);

/// A decision and what rests on it.
#[derive(Default)]
pub struct Proposal {
    pub decision: Decision,
    /// Whether the decision has yet to be logged. If not, only its frontier is filled in.
    pub is_new: bool,
    pub parcels: Vec<AddressedParcel>,
    pub permit: Option<Permit>,
    pub on_commit: Option<OnCommit>,
    /// A request for an inbox that is not taken.
    pub refused: Option<(Key, Error)>,
}

/// What a source's actor tells its sequencer.
pub(super) enum Command {
    /// The job's plan has this version.
    Switch(u32),
    /// Stops reading, for a cut.
    Seal,
}

/// One split, as of the last decision.
pub(super) struct Track {
    pub status: SplitStatus,
    pub latest: Timestamp,
    /// Where the cuts that must be repeated start.
    pub acknowledged: ReadPoint,
    pub progress: u64,
}

pub(super) struct Sequencer {
    pub reading: Arc<Reading>,
    pub reporter: Reporter,
    pub consumers: Peers,
    pub merges: Merges,
    pub alignment: Option<Alignment>,
    pub tracks: BTreeMap<u32, Track>,
    pub pending: VecDeque<PendingCut>,
    pub frontier: Frontier,
    /// The new splits, if the source was checked as its job was submitted.
    pub checked: Option<Vec<Split>>,
    pub submissions: Option<mpsc::Receiver<Submission>>,
    /// The first is the current version of the job's plan.
    pub commands: mpsc::UnboundedReceiver<Command>,
    /// Whether it is started only to get to a cut.
    pub is_sealing: bool,
    pub unfinished: Option<UnfinishedCut>,
    /// Whether a strict job has met its reject.
    pub is_halted: bool,
    /// Whether any consumer has a use for a watermark that comes with no records.
    pub is_time_followed: bool,
}

/// What the sequencer keeps while it reads on.
struct ReadState {
    watermarks: Watermarks,
    /// The readers that repeating left open, and the splits that have no task yet.
    readers: BTreeMap<u32, Box<dyn AnyReader>>,
    waiting: VecDeque<u32>,
    /// The splits that have given no news yet. It is `None` once the actor has been told that all have.
    unheard: Option<BTreeSet<u32>>,
    /// The splits that have ended since the last discovery. They hold the watermark until their successors are known.
    ended: Vec<u32>,
    /// When the next discovery is due, and when it is if a split has ended.
    discover_at: Duration,
    rediscover_at: Duration,
    prune_at: Duration,
    pace: Pace,
    tasks: JoinSet<()>,
    news: mpsc::Sender<(u32, ReaderEvent)>,
}

impl ReadState {
    fn is_discovery_due(&self, now: Duration) -> bool {
        now >= if self.ended.is_empty() { self.discover_at } else { self.rediscover_at }
    }

    fn heard(&mut self, rank: u32, news: ReaderEvent) -> ReaderEvent {
        self.unheard.iter_mut().for_each(|unheard| _ = unheard.remove(&rank));
        news
    }
}

/// Has a chunk judged by what `consumers` were told before it, too.
fn tell(context: &mut ChunkContext, told: &SentWatermarks, consumers: &Peers) {
    let first_group = |stage| consumers.index(Peer { stage, group: 0 }).expect("only consumers are told");
    context.raised = told.raised.iter().map(|raised| (first_group(raised.stage), raised.watermark)).collect();
    context.told = told.watermark;
    // Folding knows only the watermark that all stages share.
    context.folds &= context.raised.is_empty();
}

impl Sequencer {
    pub async fn run(mut self) -> Result<(), Error> {
        let reads_on = !self.frontier.is_last() && !self.is_sealing;
        if self.checked.is_none() && (reads_on || !self.pending.is_empty()) {
            self.reading.calls.make(None, self.reading.source.verify(&self.statuses())).await?;
        }
        let readers = self.repeat_pending().await?;
        self.repeated(self.frontier.clone(), Vec::new(), None);
        if self.frontier.is_last() {
            self.reporter.report(Report::Reading);
            return Ok(());
        }
        // Enough chunks at once to keep every thread busy while the oldest is awaited.
        let (news, mut found) = mpsc::channel(self.reading.core.settings.threads + 1);
        let mut watermarks = Watermarks::new(self.reading.context.timing.clone(), self.frontier.clone());
        let waiting: VecDeque<_> =
            self.tracks.iter().filter(|(_, it)| !it.status.finished).map(|(rank, _)| *rank).collect();
        waiting.iter().for_each(|rank| watermarks.read(*rank, self.tracks[rank].latest));
        let mut running = ReadState {
            watermarks,
            readers,
            waiting,
            unheard: Some(BTreeSet::new()),
            ended: Vec::new(),
            discover_at: Duration::ZERO,
            rediscover_at: Duration::ZERO,
            prune_at: Duration::ZERO,
            pace: Pace::default(),
            tasks: JoinSet::new(),
            news,
        };

        while let Ok(command) = self.commands.try_recv() {
            self.obey(&mut running, command);
        }
        self.finish_cut(&mut running).await?;
        if self.reads_on() {
            self.read(&mut running, &mut found).await?;
        }
        running.tasks.abort_all();
        self.reporter.report(Report::Reading);
        // A strict job that has halted can still be changed.
        while !self.frontier.is_last()
            && let Some(command) = self.commands.recv().await
        {
            self.obey(&mut running, command);
        }
        Ok(())
    }

    fn reads_on(&self) -> bool {
        !self.frontier.is_last() && !self.is_halted
    }

    async fn read(
        &mut self,
        running: &mut ReadState,
        found: &mut mpsc::Receiver<(u32, ReaderEvent)>,
    ) -> Result<(), Error> {
        let (core, is_finite) = (self.reading.core.clone(), self.reading.source.is_finite());
        let mut decision = Decision::default();
        if !is_finite || self.tracks.is_empty() {
            self.discover(running, &mut decision).await?;
        }
        self.decide(running, Proposal { decision, ..Proposal::default() });
        self.start_readers(running);
        let mut look_at_clock = Box::pin(core.sleep(CLOCK_INTERVAL));
        let mut asking = Box::pin(self.merges.clone().ask());
        while self.reads_on() {
            if running.unheard.take_if(|unheard| unheard.is_empty()).is_some() {
                self.reporter.report(Report::Reading);
            }
            let mut step = Proposal::default();
            tokio::select! {
                biased;
                Some(command) = self.commands.recv() => {
                    self.obey(running, command);
                    continue;
                }
                () = &mut look_at_clock, if !is_finite => {
                    if running.is_discovery_due(core.host.now()) {
                        self.discover(running, &mut step.decision).await?;
                        self.start_readers(running);
                    }
                    // Set last, so that a slow listing leaves time for the readers' news.
                    look_at_clock.set(core.sleep(CLOCK_INTERVAL));
                }
                Some((rank, news)) = found.recv() => match running.heard(rank, news) {
                    ReaderEvent::Chunk(decoding) => step = self.cut(running, rank, *decoding).await?,
                    ReaderEvent::Screen(screening) => {
                        self.reporter.report(Report::Screen(screening));
                        continue;
                    }
                    ReaderEvent::CaughtUp => {
                        running.watermarks.caught_up(rank, core.host.now());
                        continue;
                    }
                    ReaderEvent::Behind => {
                        running.watermarks.read(rank, self.tracks[&rank].latest);
                        continue;
                    }
                    ReaderEvent::End => self.end_split(running, rank, &mut step.decision).await?,
                    ReaderEvent::Refused(key, error) => {
                        self.reporter.report(Report::Step(Box::new(Proposal { refused: Some((key, error)), ..step })));
                        continue;
                    }
                    ReaderEvent::Failed(error) => return Err(error),
                },
                answers = &mut asking, if running.watermarks.is_idle() && !self.merges.is_empty() => {
                    answers.into_iter().for_each(|it| running.watermarks.hear(it.consumer, it.time, core.host.now()));
                    asking.set(self.merges.clone().ask());
                }
            }
            let bytes = step.parcels.iter().map(|it| it.parcel.records.len()).sum();
            self.decide(running, step);
            if let Some(alignment) = self.alignment.as_mut().filter(|_| self.frontier.flow == Flow::Running) {
                alignment.wait_after(self.frontier.watermark, bytes).await;
            }
        }
        Ok(())
    }

    fn obey(&mut self, running: &mut ReadState, command: Command) {
        let is_news = if let Command::Switch(version) = command { running.watermarks.switch_to(version) } else { true };
        if is_news && !self.frontier.is_last() {
            self.frontier = Frontier { is_sealed: matches!(command, Command::Seal), ..running.watermarks.stamp() };
            let decision = Decision { frontier: self.frontier.clone(), ..Decision::default() };
            self.reporter.report(Report::Step(Box::new(Proposal { decision, is_new: true, ..Proposal::default() })));
        }
    }

    /// Takes the records that followed the reject at which a strict job stopped, now that it has been changed.
    async fn finish_cut(&mut self, running: &mut ReadState) -> Result<(), Error> {
        let Some(UnfinishedCut { start, cut }) = self.unfinished.take().filter(|_| self.reads_on()) else {
            return Ok(());
        };
        let split = &self.tracks[&cut.rank].status.split;
        let mut chunk = match &cut.records {
            Some(records) => self.reading.source.restore(split, records)?,
            None => self.reading.read_again(split, None, &start, &cut.end).await?.0,
        };
        (chunk.cursor, chunk.progress, chunk.logged) = (cut.end.cursor.unwrap_or_default(), cut.progress, cut.records);
        let context = self.reading.context(split, start.latest, self.reading.core.host.clock());
        let (context, permit) =
            (ChunkContext { resumes_after: cut.halted_at, ..context }, self.reading.permit(&chunk).await);
        let chunk = Arc::new(chunk);
        let decoded = self.reading.start_decoding(chunk.clone(), context.clone(), false);
        let decoding =
            PendingChunk { chunk, context, decoded, permit, on_commit: None, receipts: Vec::new(), on_cut: None };
        let step = self.cut(running, cut.rank, decoding).await?;
        self.decide(running, step);
        Ok(())
    }

    fn statuses(&self) -> Vec<SplitStatus> {
        self.tracks.values().map(|track| track.status.clone()).collect()
    }

    /// Decodes again the cuts that some consumer may lack, with the clock that was logged, which makes the same parcels.
    async fn repeat_pending(&mut self) -> Result<BTreeMap<u32, Box<dyn AnyReader>>, Error> {
        let mut readers = BTreeMap::new();
        while let Some(PendingCut { cut, frontier }) = self.pending.pop_front() {
            let Track { status: SplitStatus { split, .. }, acknowledged, .. } =
                self.tracks.get_mut(&cut.rank).expect("a cut is of a split");
            // A reader that is still open is at this cut's start, and is of no use after one that it doesn't read.
            let open = readers.remove(&cut.rank);
            let chunk = match &cut.records {
                Some(records) => self.reading.source.restore(split, records)?,
                None => {
                    let (chunk, reader) = self.reading.read_again(split, open, acknowledged, &cut.end).await?;
                    readers.insert(cut.rank, reader);
                    chunk
                }
            };
            let permit = self.reading.permit(&chunk).await;
            // The log doesn't say whether folding was safe, and it is never needed.
            let mut context = ChunkContext {
                folds: false,
                resumes_after: cut.resumes_after,
                ..self.reading.context(split, acknowledged.latest, cut.clock)
            };
            tell(&mut context, &cut.told, &self.consumers);
            let decoded = self.reading.decode_in_place(&Arc::new(chunk), &context, cut.is_format_1).await?;
            *acknowledged = cut.end;
            self.repeated(frontier, decoded.parcels, Some(permit));
        }
        readers.retain(|rank, _| !self.tracks[rank].status.finished);
        Ok(readers)
    }

    fn repeated(&self, frontier: Frontier, parcels: Vec<AddressedParcel>, permit: Option<Permit>) {
        let decision = Decision { frontier, ..Decision::default() };
        self.reporter.report(Report::Step(Box::new(Proposal { decision, parcels, permit, ..Proposal::default() })));
    }

    async fn discover(&mut self, running: &mut ReadState, decision: &mut Decision) -> Result<(), Error> {
        let started = self.reading.core.host.now();
        let mut splits = match self.checked.take() {
            Some(splits) => splits,
            None => self.reading.calls.make(None, self.reading.source.splits(&self.statuses())).await?,
        };
        splits.sort_by_key(|split| split.rank);
        for split in splits {
            let rank = split.rank;
            if let Some(known) = self.tracks.get(&rank) {
                let message = format!("the splits {} and {} have the same rank", known.status.split.name, split.name);
                return Err(Error::new(ErrorKind::Failed, message));
            }
            decision.added.push(AddedSplit { rank, description: codec::encode(&split) });
            decision.tally.size += split.size.unwrap_or(0);
            let status = SplitStatus::new(split, None, false);
            self.tracks.insert(
                rank,
                Track { status, latest: Timestamp::MIN, acknowledged: ReadPoint::default(), progress: 0 },
            );
            running.watermarks.read(rank, Timestamp::MIN);
            running.waiting.push_back(rank);
        }
        running.ended.drain(..).for_each(|rank| running.watermarks.finish(rank));
        let now = self.reading.core.host.now();
        (running.discover_at, running.rediscover_at) = if self.reading.source.is_local() {
            let cost = now.saturating_sub(started);
            let rest = running.pace.rest_after(cost);
            (now + rest, now + rest.min(cost * REST_BETWEEN_ENDS))
        } else {
            (now + DISCOVERY_INTERVAL, now)
        };
        if now >= running.prune_at {
            self.prune(running, decision).await;
        }
        Ok(())
    }

    /// Forgets the finished splits that the source has no more need of. The last is kept, so that no rank is used again.
    async fn prune(&mut self, running: &mut ReadState, decision: &mut Decision) {
        let earlier = self.tracks.iter().rev().skip(1);
        let finished: BTreeSet<_> = earlier.filter(|(_, it)| it.status.finished).map(|(rank, _)| *rank).collect();
        if finished.is_empty() {
            return;
        }
        decision.obsolete = self.reading.calls.make(None, self.reading.source.obsolete(&self.statuses())).await;
        decision.obsolete.retain(|rank| finished.contains(rank));
        decision.obsolete.iter().for_each(|rank| _ = self.tracks.remove(rank));
        running.prune_at = self.reading.core.host.now() + PRUNING_INTERVAL;
    }

    /// Starts every waiting split of an endless source. A finite one's go one at a time, which fixes their order.
    fn start_readers(&mut self, running: &mut ReadState) {
        while running.tasks.try_join_next().is_some() {}
        while let Some(rank) = running.waiting.pop_front() {
            let (reading, news, status) =
                (self.reading.clone(), running.news.clone(), self.tracks[&rank].status.clone());
            let (open, submissions, reporter) =
                (running.readers.remove(&rank), self.submissions.take(), self.reporter.clone());
            running.unheard.iter_mut().for_each(|unheard| _ = unheard.insert(rank));
            running.tasks.spawn(async move {
                // An error takes its turn behind the chunks that were read before it.
                let in_turn = async {
                    if let Err(error) = Box::pin(reading.follow(status, open, submissions, &news)).await {
                        let _ = news.send((rank, ReaderEvent::Failed(error))).await;
                    }
                    Ok(())
                };
                reporter.watch(in_turn).await;
            });
            if self.reading.source.is_finite() {
                return;
            }
        }
    }

    async fn end_split(&mut self, running: &mut ReadState, rank: u32, decision: &mut Decision) -> Result<(), Error> {
        self.tracks.get_mut(&rank).expect("only splits are read").status.finished = true;
        decision.finished = Some(rank);
        if self.reading.source.is_finite() {
            running.watermarks.finish(rank);
        } else {
            running.ended.push(rank);
            if running.is_discovery_due(self.reading.core.host.now()) {
                self.discover(running, decision).await?;
            }
        }
        self.start_readers(running);
        Ok(())
    }

    async fn cut(&mut self, running: &mut ReadState, rank: u32, decoding: PendingChunk) -> Result<Proposal, Error> {
        let PendingChunk { chunk, mut context, decoded, mut permit, on_commit, receipts, on_cut } = decoding;
        self.reading.taken(rank);
        let track = self.tracks.get_mut(&rank).expect("only splits are read");
        let mut decoded = decoded.await.map_err(|_| Error::stopped())??;
        let is_stamp_stale = context.timing.is_arrival && context.clock < self.frontier.watermark;
        let told = SentWatermarks::by(&self.frontier);
        let has_later_instant = decoded.earlier_instants_until < track.latest;
        if is_stamp_stale
            || has_later_instant
            || decoded.least_deadline < context.timing.watermark(track.latest).max(told.highest())
        {
            tell(&mut context, &told, &self.consumers);
            context.latest = track.latest;
            context.clock = if is_stamp_stale { self.frontier.watermark } else { context.clock };
            decoded = self.reading.decode_in_place(&chunk, &context, false).await?;
        }
        // Rejects, and some stages, make far more bytes than they were given.
        permit.grow_to(decoded.parcels.iter().map(|it| it.parcel.records.len()).sum());
        (track.latest, track.status.cursor) = (track.latest.max(decoded.latest), Some(chunk.cursor.clone()));
        on_cut.into_iter().for_each(|reader| _ = reader.send(track.latest));
        decoded.tally.done = chunk.progress.saturating_sub(std::mem::replace(&mut track.progress, chunk.progress));
        self.is_halted = context.packing.is_strict && !decoded.tally.examples.is_empty();
        // A chunk with no records only moves a cursor, and doesn't break its split's silence.
        if !self.is_halted && decoded.tally.read > 0 {
            running.watermarks.read(rank, track.latest);
            running.watermarks.stamped_at(context.clock);
        }
        let end = ReadPoint { cursor: track.status.cursor.clone(), latest: track.latest };
        let (clock, progress, records) = (context.clock, chunk.progress, chunk.logged.clone());
        let (halted_at, resumes_after) = (decoded.halted_at, context.resumes_after);
        let cut = Some(Cut {
            rank,
            end,
            clock,
            progress,
            receipts,
            records,
            told,
            halted_at,
            resumes_after,
            is_format_1: false,
        });
        let decision = Decision { cut, tally: decoded.tally, ..Decision::default() };
        Ok(Proposal { decision, parcels: decoded.parcels, permit: Some(permit), on_commit, ..Proposal::default() })
    }

    /// Gives a step its frontier and passes it to the actor, unless it would change nothing.
    fn decide(&mut self, running: &mut ReadState, mut step: Proposal) {
        let (host, is_finite) = (&self.reading.core.host, self.reading.source.is_finite());
        let Decision { cut, added, finished, obsolete, .. } = &step.decision;
        let is_only_time = cut.is_none() && added.is_empty() && finished.is_none() && obsolete.is_empty();
        if is_only_time && !is_finite {
            if !self.is_time_followed {
                return;
            }
            running.watermarks.stamped_at(host.clock());
        }
        self.reading.held_up().into_iter().for_each(|rank| running.watermarks.held_up(rank, host.now()));
        if running.watermarks.update(host.now(), self.reading.source.may_end()) || !is_only_time {
            self.frontier = running.watermarks.stamp();
            (step.decision.frontier, step.is_new) = (self.frontier.clone(), true);
            self.reporter.report(Report::Step(Box::new(step)));
        }
        let (mut known, slowest) = (lock(&self.reading.slowest), running.watermarks.slowest());
        if known.as_ref().map(|(rank, _)| *rank) != slowest {
            *known = slowest.and_then(|rank| Some((rank, self.tracks.get(&rank)?.status.split.name.clone())));
        }
    }
}
