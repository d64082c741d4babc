use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use keyweir_behaviours::Reject;
use keyweir_connectors::Source;
use keyweir_protocol::machine::WatermarkPolicy;
use keyweir_runtime::dataflow::{ErasedSource, StageCode, Stamp};
use keyweir_state::{Span, Timestamp};

use super::Stream;
use super::draft::{DraftNode, DraftRole, Shared, Socket, lock};
use super::plain::PlainTap;
use super::stream::Tap;

/// A source whose events have no time yet. Say where it comes from, and you have a [`Stream`].
#[must_use = "choose a time with `event_time`, `source_time` or `arrival_time`"]
pub struct Input<T> {
    draft: Shared,
    source: Box<dyn Source<Event = T>>,
    timing: WatermarkPolicy,
    is_inbox: bool,
}

impl<T: Send + 'static> Input<T> {
    pub(super) fn new(draft: Shared, source: Box<dyn Source<Event = T>>, is_inbox: bool) -> Self {
        let max_ahead = if source.is_finite() { Duration::from_hours(24) } else { Duration::from_mins(10) };
        let idle = Duration::from_secs(10);
        Self {
            draft,
            source,
            is_inbox,
            timing: WatermarkPolicy { lag: None, max_ahead, idle, advances_when_idle: false, is_arrival: false },
        }
    }

    /// Rejects a record whose time is further ahead of the clock than this, so that it can't make the rest late. The
    /// default is a day, or ten minutes for an endless source.
    ///
    /// ```
    /// # use keyweir::{Node, Pipeline, Timestamp, memory};
    /// # #[tokio::main] async fn main() -> Result<(), keyweir::Error> {
    /// let pipeline = Pipeline::new("ahead");
    /// let seconds = pipeline.read(memory::source([10, 9_000_000_000])).max_ahead(std::time::Duration::from_secs(60));
    /// seconds.event_time(|&second| Timestamp::from_seconds(second), None).write(memory::sink());
    /// assert_eq!(Node::temporary().await?.submit(pipeline).await?.finished().await?.rejected, 1);
    /// # Ok(()) }
    /// ```
    pub fn max_ahead(mut self, limit: Duration) -> Self {
        self.timing.max_ahead = limit;
        self
    }

    /// A split that is caught up and silent for this long stops holding the others back, but for its lag. The default is
    /// 10 seconds.
    pub fn idle(mut self, silence: Duration) -> Self {
        self.timing.idle = silence;
        self
    }

    /// While every split is idle, time follows the clock, so that windows close on a quiet stream.
    pub fn advance_when_idle(mut self) -> Self {
        self.timing.advances_when_idle = true;
        self
    }

    /// Takes each event's time from the event.
    ///
    /// `lag` is how far out of order a split's events may be; later ones are rejected as late. With `None` nothing is
    /// late, and results wait for the end of the input, so an endless source must have a lag.
    ///
    /// ```
    /// use std::time::Duration;
    /// use keyweir::window::Tumbling;
    /// use keyweir::{Node, Pipeline, Timestamp, aggregate, memory};
    ///
    /// # #[tokio::main] async fn main() -> Result<(), keyweir::Error> {
    /// let pipeline = Pipeline::new("late");
    /// pipeline
    ///     .read(memory::source([10, 70, 20]))
    ///     .event_time(|&second| Timestamp::from_seconds(second), Duration::from_secs(5))
    ///     .unkeyed()
    ///     .window(Tumbling::minutes(1))
    ///     .aggregate("minute", aggregate::count())
    ///     .write(memory::sink());
    ///
    /// assert_eq!(Node::temporary().await?.submit(pipeline).await?.finished().await?.late, 1);
    /// # Ok(()) }
    /// ```
    pub fn event_time(
        self,
        time: impl Fn(&T) -> Timestamp + Send + Sync + 'static,
        lag: impl Into<Option<Duration>>,
    ) -> Stream<T> {
        self.try_event_time(move |event| Ok(time(event)), lag)
    }

    /// As [`Input::event_time`], but an error rejects the record.
    ///
    /// ```
    /// # use keyweir::{Node, Pipeline, Reject, memory};
    /// # #[tokio::main] async fn main() -> Result<(), keyweir::Error> {
    /// let pipeline = Pipeline::new("times");
    /// let texts = pipeline.read(memory::source(["2025-03-01T12:00:00Z", "noon"].map(String::from)));
    /// texts.try_event_time(|text| text.parse().map_err(Reject::new), None).write(memory::sink());
    /// assert_eq!(Node::temporary().await?.submit(pipeline).await?.finished().await?.rejected, 1);
    /// # Ok(()) }
    /// ```
    pub fn try_event_time(
        self,
        time: impl Fn(&T) -> Result<Timestamp, Reject> + Send + Sync + 'static,
        lag: impl Into<Option<Duration>>,
    ) -> Stream<T> {
        self.stamped(Stamp::Event(Box::new(time)), lag.into())
    }

    /// As [`Input::event_time`], with the time that the source or its format gives each record.
    ///
    /// ```
    /// # use keyweir::{Pipeline, Source, Stream};
    /// // A broker, for one, gives each message a time.
    /// fn timed<S: Source>(pipeline: &Pipeline, source: S) -> Stream<S::Event> {
    ///     pipeline.read(source).source_time(std::time::Duration::from_secs(5))
    /// }
    /// ```
    pub fn source_time(self, lag: impl Into<Option<Duration>>) -> Stream<T> {
        self.stamped(Stamp::Source, lag.into())
    }

    /// Stamps records with the clock as they arrive. The stamps are logged, so a crash doesn't change them.
    ///
    /// A stage that also has input with event time ignores the stamps. A finite source's records come before all its
    /// timed events, and an endless one's take its watermark. A window can't have both kinds.
    ///
    /// ```
    /// # use keyweir::{Node, Pipeline, Timestamp, memory};
    /// # #[tokio::main] async fn main() -> Result<(), keyweir::Error> {
    /// let (pipeline, stamps) = (Pipeline::new("stamps"), memory::sink());
    /// pipeline.read(memory::source(['a'])).arrival_time().map_with_time(|_, time| time).write(stamps.clone());
    /// Node::temporary().await?.submit(pipeline).await?.finished().await?;
    /// assert!(stamps.results()[0] > Timestamp::from_seconds(1_700_000_000));
    /// # Ok(()) }
    /// ```
    pub fn arrival_time(mut self) -> Stream<T> {
        self.timing.is_arrival = true;
        self.stamped(Stamp::Arrival, Some(Duration::ZERO))
    }

    fn stamped(self, stamp: Stamp<T>, lag: Option<Duration>) -> Stream<T> {
        let Self { draft: shared, source, timing, is_inbox } = self;
        let mut draft = lock(&shared);
        let (name, is_endless) = (draft.next_name(DraftRole::Source), !source.is_finite());
        if is_endless && lag.is_none() {
            draft
                .mistakes
                .push(format!("{name} is endless, so it needs a lag: how far out of order its events may be"));
        }
        let ((socket, attach), is_timed) = (Socket::new(), !timing.is_arrival);
        let plain = PlainTap::default();
        let shortcut = plain.socket.clone();
        let producer = draft.add(DraftNode {
            role: DraftRole::Source,
            name,
            description: source.describe(),
            groups: Some(1),
            inputs: BTreeSet::new(),
            untimed: Default::default(),
            follows_time: false,
            make: Box::new(move |wiring| {
                let shortcut = lock(&shortcut).take().map(|make| make(wiring));
                let source = Arc::new(ErasedSource::new(source, stamp, socket.step(wiring), shortcut));
                StageCode::Source { source, timing: WatermarkPolicy { lag, ..timing }, is_inbox }
            }),
        });
        let planned = keyweir_plan::operators::Timing {
            is_timed,
            lag: lag.map(Span::from),
            max_ahead: Some(timing.max_ahead.into()),
            idle: Some(timing.idle.into()),
            advances_when_idle: timing.advances_when_idle,
        };
        draft.timings.insert(producer, planned);
        let tap = Tap { producer, is_endless, is_timed, is_prompt: true, plain: Some(plain), attach };
        Stream { draft: shared.clone(), taps: vec![tap] }
    }
}
