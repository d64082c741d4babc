//! The task that drives a sink's writer, so that a slow destination never holds up an actor.

use keyweir_connectors::{Output, SinkWriter, Takeover};
use keyweir_protocol::edge::{Merged, SinkMarks};
use keyweir_protocol::entry::Written;
use keyweir_state::Timestamp;
use tokio::sync::mpsc;

use super::lead::{Report, Reporter, Wants};
use super::marks::{seal, unseal};
use super::{Link, refusals};
use crate::dataflow::StageCode;
use crate::{Error, ErrorKind};

const ADVICE: &str = "remove them from its destination and resume the job, which may then repeat its last results";

/// Results to write.
pub(super) struct Order {
    pub results: Vec<Merged>,
    pub marks: SinkMarks,
    pub is_last: bool,
    /// The watermark after them, if it is time to tell the writer.
    pub watermark: Option<Timestamp>,
}

/// Starts a writer that goes on from `state`. It is never cancelled in the middle of a write: it ends when its orders do.
pub(super) fn spawn(link: &Link, mut state: Option<Vec<u8>>, epoch: u64, reporter: Reporter) -> mpsc::Sender<Order> {
    let StageCode::Sink { sink, .. } = &link.stage().kind else { unreachable!("only a sink has writers") };
    let (sink, turn) = (sink.clone(), link.slot().writer_turn.clone());
    let mut takeover = Takeover::default();
    (takeover.id, takeover.writer, takeover.epoch) = (link.id.to_string(), link.id.index, epoch);
    (takeover.job, takeover.stage) = (link.job.dataflow.plan.name.clone(), link.stage().name.clone());
    takeover.committed.clone_from(&state);
    let (job, sink_id) = (link.job.clone(), link.id.stage);
    let (id, stage) = (takeover.id.clone(), takeover.stage.clone());
    // Marks from before a cut may be of more producers. They are never ahead of the log, and so are not used.
    let producers = if link.footing.cut == 0 { link.job.dataflow.producers(link.id.stage).count() } else { usize::MAX };
    let codec = link.core.store.codec().clone();
    let (orders, mut taken) = mpsc::channel::<Order>(1);
    tokio::spawn(async move {
        let _turn = turn.lock().await;
        if taken.is_closed() {
            return;
        }
        let work = async {
            let mut opened = reporter.calls.make(None, sink.open(takeover)).await?;
            let found =
                opened.marks.take().map(|bytes| unseal(&id, producers, codec.speaks(), &bytes)).transpose().map_err(
                    |bad| {
                        let advice = opened.advice.as_deref().unwrap_or(ADVICE);
                        Error::new(
                            ErrorKind::Failed,
                            format!("the marks that {stage} keeps in its destination {bad}; {advice}"),
                        )
                    },
                )?;
            reporter.report(Report::Wants(wants(&*opened.writer)));
            reporter.report(Report::Opened(found));
            while let Some(mut order) = taken.recv().await {
                let encoded: Vec<_> = order.results.iter().map(|result| &result.bytes[..]).collect();
                let refusals = opened.writer.screen(&encoded);
                let refused = refusals::take_out(&mut order, &refusals, &job.dataflow, sink_id);
                let Order { results, marks, is_last, watermark } = order;
                if opened.writer.is_holding() {
                    state = Some(reporter.calls.make(None, opened.writer.deliver()).await?);
                } else if !results.is_empty() {
                    let outputs: Vec<_> =
                        results.iter().map(|it| Output::new(&it.bytes, it.id()).at(it.place.time)).collect();
                    let marks = seal(&id, &marks, codec.writes());
                    state = Some(reporter.calls.make(None, opened.writer.write(&outputs, &marks)).await?);
                }
                let is_due = |time: &Timestamp| opened.writer.awaits().is_some_and(|awaited| awaited <= *time);
                if let Some(watermark) = watermark.filter(is_due).filter(|_| !opened.writer.is_holding()) {
                    state = Some(reporter.calls.make(None, opened.writer.advance(watermark)).await?);
                }
                let is_last = is_last && !opened.writer.is_holding();
                if is_last {
                    state = reporter.calls.make(None, opened.writer.finish()).await?.or(state.take());
                }
                reporter.report(Report::Wants(wants(&*opened.writer)));
                reporter.report(Report::Written(
                    Box::new(Written { marks, state: state.clone(), is_finished: is_last }),
                    refused,
                ));
            }
            Ok(())
        };
        reporter.watch(work).await;
    });
    orders
}

/// A writer that holds results takes no more. It is sent an empty order once they are committed, and delivers them.
fn wants(writer: &dyn SinkWriter) -> Wants {
    Wants { results: if writer.is_holding() { 0 } else { writer.batch_limit().max(1) }, watermark: writer.awaits() }
}
