//! The task that drives a sink's writer, so that a slow destination never holds up an actor.

use bytes::Bytes;
use keyweir_connectors::{Output, Takeover};
use keyweir_protocol::edge::SinkMarks;
use keyweir_protocol::machine::Written;
use tokio::sync::mpsc;

use super::Link;
use super::lead::{Report, Reporter};
use crate::plan::Kind;
use crate::runtime::records::encode_record;

/// Results to write, each with its id.
pub(super) struct Order {
    pub results: Vec<(Bytes, u128)>,
    pub marks: SinkMarks,
    pub is_last: bool,
}

/// Starts a writer that goes on from `state`. It is never cancelled in the middle of a write: it ends when its orders do.
pub(super) fn spawn(link: &Link, mut state: Option<Vec<u8>>, epoch: u64, reporter: Reporter) -> mpsc::Sender<Order> {
    let Kind::Sink { sink, .. } = &link.stage().kind else { unreachable!("only a sink has writers") };
    let (sink, turn) = (sink.clone(), link.slot().writer_turn.clone());
    let mut takeover = Takeover::default();
    (takeover.id, takeover.writer, takeover.epoch) = (link.id.to_string(), link.id.index, epoch);
    takeover.committed.clone_from(&state);
    let (orders, mut taken) = mpsc::channel::<Order>(1);
    tokio::spawn(async move {
        let _turn = turn.lock().await;
        if taken.is_closed() {
            return;
        }
        let work = async {
            let mut opened = sink.open(takeover).await?;
            reporter.report(Report::Opened(opened.marks.take()));
            while let Some(Order { results, marks, is_last }) = taken.recv().await {
                if !results.is_empty() {
                    let outputs: Vec<_> = results.iter().map(|(bytes, id)| Output::new(bytes, *id)).collect();
                    state = Some(opened.writer.write(&outputs, &encode_record(&marks)).await?);
                }
                if is_last {
                    state = opened.writer.finish().await?.or(state.take());
                }
                reporter.report(Report::Written(Written { marks, state: state.clone(), is_finished: is_last }));
            }
            Ok(())
        };
        reporter.watch(work).await;
    });
    orders
}
