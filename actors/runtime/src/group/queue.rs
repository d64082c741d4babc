//! Takes a queue's messages into its source's log, which makes that an inbox with the messages' ids as its keys.

use std::collections::BTreeSet;

use keyweir_connectors::{Handover, Split};
use keyweir_protocol::entry::Receipt;
use keyweir_protocol::machine::SourceMachine;
use keyweir_state::Key;
use keyweir_state::keyed::StateError;
use tokio::sync::{mpsc, oneshot};

use super::reader::{ReaderEvent, Reading};
use crate::Error;
use crate::dataflow::{AnyReader, ReadOutcome};

/// Asks the source's state which messages are new.
pub struct DuplicateQuery {
    keys: Vec<Option<Key>>,
    former_keys: Vec<Option<Key>>,
    answer: oneshot::Sender<Vec<bool>>,
}

impl DuplicateQuery {
    pub fn answer(self, source: &mut SourceMachine) -> Result<(), StateError> {
        let mut seen = BTreeSet::new();
        let mut is_unknown = |key: Option<&Key>| key.map_or(Ok(true), |key| source.receipt(key).map(|it| it.is_none()));
        let are_new = self.keys.iter().enumerate().map(|(index, key)| {
            let (key, former_key) = (key.as_ref(), self.former_keys.get(index).and_then(Option::as_ref));
            Ok(key.is_none_or(|key| seen.insert(key)) && is_unknown(key)? && is_unknown(former_key)?)
        });
        let _ = self.answer.send(are_new.collect::<Result<_, StateError>>()?);
        Ok(())
    }
}

impl Reading {
    /// Returns once each of the messages is committed, now or before. So only one handover is ever under way, and the
    /// state knows every id that came before it. Meanwhile the broker sends ahead, so that the next one is larger.
    pub(super) async fn take_over(
        &self,
        split: &Split,
        Handover { ids, former_ids, cursor }: Handover,
        reader: &mut dyn AnyReader,
        news: &mpsc::Sender<(u32, ReaderEvent)>,
    ) -> Result<(), Error> {
        let key = |id: Option<u128>| id.map(|id| Key::new(&format!("{id:032x}")));
        let [keys, former_keys] = [ids, former_ids].map(|ids| ids.into_iter().map(key).collect::<Vec<_>>());
        let (answer, answered) = oneshot::channel();
        let _ = news
            .send((split.rank, ReaderEvent::Screen(DuplicateQuery { keys: keys.clone(), former_keys, answer })))
            .await;
        let are_new = answered.await.map_err(gone)?;
        let repeats = are_new.iter().filter(|is_new| !**is_new).count();
        metrics::counter!("keyweir_redeliveries_dropped_total").increment(repeats as u64);
        if repeats == are_new.len() {
            return Ok(());
        }
        let ReadOutcome::Chunk(mut chunk) = reader.read(Some(&cursor(&are_new))).await? else {
            unreachable!("a handover's cursor holds its chunk")
        };
        let (tell, committed) = oneshot::channel();
        chunk.on_commit = Some(Box::new(move || _ = tell.send(())));
        let receipts = keys
            .into_iter()
            .zip(are_new)
            .filter_map(|(key, is_new)| Some(Receipt { key: key.filter(|_| is_new)?, hash: 0 }));
        let _ = news.send((split.rank, self.decode(split, chunk, receipts.collect()).await)).await;
        committed.await.map_err(gone)
    }
}

/// The lead has been dropped, and nobody reads this error. What matters is that the messages aren't acknowledged.
fn gone(_: oneshot::error::RecvError) -> Error {
    Error::unavailable("the source has a new primary")
}
