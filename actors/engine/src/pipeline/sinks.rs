use std::marker::PhantomData;
use std::sync::Arc;

use bytes::Bytes;
use keyweir_behaviours::output::FusedOperator;
use keyweir_behaviours::{Behaviour, Change, Context, Reject, Settings};
use keyweir_connectors::{Sink, Visibility};
use keyweir_runtime::dataflow::{ErasedSink, StageCode};
use keyweir_state::Timestamp;

use super::Stream;
use super::draft::{DraftNode, DraftRole, lock};

impl<T: Send + 'static> Stream<T> {
    /// Ends the stream in a sink. Results reach it by time, then stage, then key; a source's own records, in the order
    /// in which they were read.
    ///
    /// ```
    /// # use keyweir::{Node, Pipeline, memory};
    /// # #[tokio::main] async fn main() -> Result<(), keyweir::Error> {
    /// let (pipeline, results) = (Pipeline::new("copy"), memory::sink());
    /// pipeline.read(memory::source([2, 1])).arrival_time().write(results.clone());
    /// Node::temporary().await?.submit(pipeline).await?.finished().await?;
    /// assert_eq!(results.results(), [2, 1]);
    /// # Ok(()) }
    /// ```
    pub fn write(self, sink: impl Sink<T>) {
        self.write_as(sink, |result| Change::Insert(result));
    }

    fn write_as<R: 'static>(
        self,
        sink: impl Sink<R>,
        change: impl Fn(&T) -> Change<&R> + Copy + Send + Sync + 'static,
    ) {
        let encode = move |sink: &dyn Sink<R>, result: &T, out: &mut Vec<u8>| match change(result) {
            Change::Insert(row) => sink.encode(row, out),
            Change::Delete(row) => sink.encode_deletion(row, out),
        };
        let (shared, sink) = (self.draft.clone(), Arc::new(sink));
        let (name, writers) = (lock(&shared).next_name(DraftRole::Sink), sink.writers());
        let has_one_producer = self.producers().len() == 1;
        // A writer merges the groups of one stage. To merge several it would hold one stage back while it waits for
        // another, which may itself be waiting for the first. A stage between them holds nothing back: it spills.
        let is_timed = sink.visibility() == Visibility::ByWatermark;
        let is_prompt = self.taps.iter().any(|tap| tap.is_endless && tap.is_prompt);
        // Only a stage goes on past a source that is idle.
        let needs_order = !has_one_producer && (!is_prompt || is_timed);
        if sink.visibility() == Visibility::AtEnd && self.taps.iter().any(|tap| tap.is_endless) {
            lock(&shared).mistakes.push(format!(
                "the file of {name} appears only when it is whole, and its input never ends; put the time in its path, as in \
                 \"out/{{time:%Y-%m-%d/%H}}.parquet\""
            ));
        }
        let needs_order = needs_order || lock(&shared).plan.ordered_sinks.contains(&name);
        // A record may be behind its source's watermark, and would then leave wherever the timing put it.
        let waits_for_end = self.taps.iter().all(|tap| !tap.is_endless) && self.taps.iter().any(|tap| tap.is_prompt);
        let erased = Arc::new(ErasedSink(sink.clone(), PhantomData));
        let is_ordered = has_one_producer || needs_order;
        let add_node = |inputs| {
            let mut draft = lock(&shared);
            draft.mistakes.extend((writers == 0).then(|| format!("{name} has no writers")));
            let (name, description, groups) = (name.clone(), sink.describe(), Some(writers));
            let make = Box::new(move |_: &_| StageCode::Sink { sink: erased, is_ordered });
            let (role, untimed) = (DraftRole::Sink, Default::default());
            let node = draft.add(DraftNode {
                role,
                name,
                description,
                groups,
                inputs,
                untimed,
                follows_time: is_ordered,
                make,
            });
            draft.timed_sinks.extend(is_timed.then_some(node));
            node
        };
        let encoder = sink.clone();
        let writer_of = move |sink: &dyn Sink<R>, result: &T| {
            if writers > 1 { sink.key(change(result).row()).group(writers) } else { 0 }
        };
        if !needs_order {
            let node = add_node(self.producers());
            return self.end_with(Arc::new(move |wiring| {
                let (sink, (first, _)) = (encoder.clone(), wiring.groups_of(node));
                Arc::new(move |result, emit| {
                    emit.send(first + writer_of(&*sink, &result) as usize, "", |out| encode(&*sink, &result, out));
                })
            }));
        }
        let encoded = self.try_map(move |result| {
            let mut bytes = Vec::new();
            encode(&*encoder, &result, &mut bytes).map_err(Reject::new)?;
            Ok((writer_of(&*encoder, &result), Bytes::from(bytes)))
        });
        let ordered = encoded.unkeyed().process(&keyweir_plan::Stage::order_of(&name), InOrder);
        lock(&shared).nodes[ordered.taps[0].producer].follows_time = !waits_for_end;
        let node = add_node(ordered.producers());
        ordered.end_with(Arc::new(move |wiring| forward(wiring.groups_of(node).0)));
    }
}

impl<T: Send + 'static> Stream<Change<T>> {
    /// Ends the stream in a sink that replaces and deletes rows by their keys.
    pub(crate) fn write_changes(self, sink: impl Sink<T>) {
        self.write_as(sink, |change| change.with(change.row()));
    }
}

fn forward(first: usize) -> FusedOperator<(u32, Bytes)> {
    Arc::new(move |(writer, bytes), emit| {
        emit.send(first + writer as usize, "", |out| {
            out.extend_from_slice(&bytes);
            Ok(())
        });
    })
}

/// Passes on encoded results, each with its writer, in the order of their places.
struct InOrder;

impl Behaviour for InOrder {
    type Event = (u32, Bytes);
    type State = ();
    type Output = (u32, Bytes);

    fn settings(&self) -> Settings {
        Settings::new().description("puts results in order").without_on_end()
    }

    fn deadline(&self, _: Timestamp) -> Timestamp {
        Timestamp::MAX
    }

    fn on_event(&self, result: Self::Event, context: &mut Context<'_, (), Self::Output>) -> Result<(), Reject> {
        context.emit(result);
        Ok(())
    }
}
