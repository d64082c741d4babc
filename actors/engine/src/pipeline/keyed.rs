use std::collections::BTreeMap;
use std::sync::Arc;

use keyweir_behaviours::output::KeyedEdge;
use keyweir_behaviours::runner::{Revise, Untimed};
use keyweir_behaviours::{Behaviour, Delivery, Reject};
use keyweir_protocol::machine::{StageMachine, StageSetup};
use keyweir_runtime::dataflow::{Render, StageCode};
use keyweir_state::Key;
use keyweir_state::codec::Data;

use super::Stream;
use super::draft::{DraftIndex, DraftNode, DraftRole, Socket, lock};
use super::stream::Tap;

/// A [`Stream`] whose events have keys, ready for a stage with state.
#[must_use = "a stream does nothing until it reaches a sink or a table"]
pub struct Keyed<T> {
    pub(super) pairs: Stream<(Key, T)>,
    /// Whether every event has the same key, so that one group is enough.
    pub(super) is_global: bool,
}

impl<T: Send + 'static> Keyed<T> {
    /// Changes each event, and keeps its key. What reaches a stage with state is logged, so drop here what it doesn't
    /// need.
    ///
    /// ```
    /// # use keyweir::harness::run;
    /// # #[tokio::main] async fn main() -> Result<(), keyweir::Error> {
    /// let plays = [('a', 1), ('b', 2), ('a', 3)];
    /// let firsts = run(plays, |plays| plays.key_by(|play| &play.0).map(|play| play.1).distinct("first", None));
    /// assert_eq!(firsts.await?, [1, 2]);
    /// # Ok(()) }
    /// ```
    pub fn map<U: Send + 'static>(self, change: impl Fn(T) -> U + Send + Sync + 'static) -> Keyed<U> {
        self.try_map(move |event| Ok(change(event)))
    }

    /// As [`Keyed::map`], but an error rejects the event.
    ///
    /// ```
    /// # use keyweir::{Reject, harness::run};
    /// # #[tokio::main] async fn main() -> Result<(), keyweir::Error> {
    /// let small = |n: u32| u8::try_from(n).map_err(Reject::new);
    /// assert_eq!(run([1, 300, 2], |all| all.keyed().try_map(small).distinct("small", None)).await?, [1, 2]);
    /// # Ok(()) }
    /// ```
    pub fn try_map<U: Send + 'static>(
        self,
        change: impl Fn(T) -> Result<U, Reject> + Send + Sync + 'static,
    ) -> Keyed<U> {
        Keyed { pairs: self.pairs.try_map(move |(key, event)| Ok((key, change(event)?))), is_global: self.is_global }
    }

    /// Runs a [`Behaviour`] over each key's events. Its state is stored under `name`.
    ///
    /// ```
    /// use keyweir::{Behaviour, Context, Reject, harness::run};
    ///
    /// /// Passes on each new record high of a key.
    /// struct Highs;
    ///
    /// impl Behaviour for Highs {
    ///     type Event = u32;
    ///     type State = u32;
    ///     type Output = u32;
    ///
    ///     fn on_event(&self, score: u32, context: &mut Context<'_, u32, u32>) -> Result<(), Reject> {
    ///         if score > *context.state() {
    ///             *context.state() = score;
    ///             context.emit(score);
    ///         }
    ///         Ok(())
    ///     }
    /// }
    ///
    /// # #[tokio::main] async fn main() -> Result<(), keyweir::Error> {
    /// assert_eq!(run([3, 1, 4, 2], |scores| scores.unkeyed().process("highs", Highs)).await?, [3, 4]);
    /// # Ok(()) }
    /// ```
    pub fn process<B: Behaviour<Event = T>>(self, name: &str, behaviour: B) -> Stream<B::Output>
    where
        T: Data,
    {
        self.stage(name, behaviour, None)
    }

    pub(super) fn stage<B: Behaviour<Event = T>>(
        self,
        name: &str,
        behaviour: B,
        table: Option<Render>,
    ) -> Stream<B::Output>
    where
        T: Data,
    {
        self.revisable_stage(name, behaviour, table, None)
    }

    /// The producers that have no event time, if others have. To a query, a finite one has none in any case.
    fn untimed_inputs(&self, is_of_query: bool) -> BTreeMap<DraftIndex, Untimed> {
        let has_timed = self.pairs.taps.iter().any(|tap| tap.is_timed);
        let untimed =
            self.pairs.taps.iter().filter(|tap| !tap.is_timed && (has_timed || is_of_query && !tap.is_endless));
        untimed.map(|tap| (tap.producer, if tap.is_endless { Untimed::Endless } else { Untimed::Finite })).collect()
    }

    /// With a `reviser`, the behaviour can be replaced while the job runs.
    pub(crate) fn revisable_stage<B: Behaviour<Event = T>>(
        self,
        name: &str,
        behaviour: B,
        table: Option<Render>,
        reviser: Option<Arc<dyn Revise<B>>>,
    ) -> Stream<B::Output>
    where
        T: Data,
    {
        let (shared, behaviour) = (self.pairs.draft.clone(), Arc::new(behaviour));
        let mut draft = lock(&shared);
        if name.is_empty() {
            draft.mistakes.push("a stage with state has an empty name".to_owned());
        }
        draft.mistakes.extend(behaviour.check().err().map(|mistake| format!("in stage `{name}`, {mistake}")));
        let settings = behaviour.settings();
        let (description, delivery) = (settings.get_description(), settings.get_delivery());
        let mut untimed = self.untimed_inputs(settings.is_of_query());
        if delivery == Delivery::AnyOrder && !settings.is_of_query() && !std::mem::take(&mut untimed).is_empty() {
            draft.refusal.get_or_insert(format!(
                "stage `{name}` would put records that have no time into windows with records that have one; give \
                 every source of it a time, or enrich the timed records in a `running` stage before it"
            ));
        }
        let (socket, attach) = Socket::new();
        let (restored, inputs) = (behaviour.clone(), self.pairs.producers());
        let reads_only_windows = inputs.len() == 1 && inputs.is_subset(&draft.windows);
        let node = draft.add(DraftNode {
            role: DraftRole::Stage,
            name: name.to_owned(),
            description: format!("{description}{}", if delivery == Delivery::Arrival { ", by arrival" } else { "" }),
            groups: self.is_global.then_some(1),
            inputs,
            follows_time: table.is_none() || !untimed.is_empty(),
            untimed,
            make: Box::new(move |wiring| {
                let next = socket.step(wiring);
                let check_revision =
                    reviser.clone().map(|reviser| Box::new(move |text: &[u8]| reviser.check(text)) as _);
                let windows = Some(restored.clone()).filter(|it| it.settings().gives_windows());
                let closing = windows.map(|it| Arc::new(move |watermark| it.earliest_timer(watermark)) as _);
                let restore = move |setup, rows| {
                    let setup = StageSetup { reads_only_windows, ..setup };
                    Ok(Box::new(StageMachine::restore(setup, restored.clone(), reviser.clone(), next.clone(), rows)?)
                        as _)
                };
                StageCode::Stage { restore: Box::new(restore), table, check_revision, closing }
            }),
        });
        draft.windows.extend(settings.gives_windows().then_some(node));
        let name = name.to_owned();
        let is_endless = self.pairs.taps.iter().any(|tap| tap.is_endless);
        let is_timed = self.pairs.taps.iter().any(|tap| tap.is_timed);
        for tap in self.pairs.taps {
            let (name, behaviour) = (name.clone(), behaviour.clone());
            (tap.attach)(Arc::new(move |wiring| {
                let (name, behaviour, groups) = (name.clone(), behaviour.clone(), wiring.groups_of(node));
                let edge = KeyedEdge { name, behaviour, delivery, groups, was_dense: Arc::default() };
                Arc::new(move |(key, event), emit| edge.take(&key, &event, emit))
            }));
        }
        let tap =
            Tap { producer: node, is_endless, is_timed, is_prompt: delivery == Delivery::Arrival, plain: None, attach };
        Stream { draft: shared.clone(), taps: vec![tap] }
    }
}
