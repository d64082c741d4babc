//! Makes rejects of the results that a sink's writer refuses.

use keyweir_behaviours::Reject;
use keyweir_behaviours::output::{Emit, Packer, RejectSubject, position};
use keyweir_connectors::Refusal;
use keyweir_protocol::edge::Merged;
use keyweir_protocol::entry::WriterRejects;
use keyweir_state::{Key, Place, StageId, Timestamp};

use super::writer::Order;
use crate::dataflow::Dataflow;

/// Takes the results that `refusals` name out of `order`. A strict job writes nothing after the first.
pub(super) fn take_out(
    order: &mut Order,
    refusals: &[Refusal],
    dataflow: &Dataflow,
    sink: StageId,
) -> Option<WriterRejects> {
    // The rejects sink has nowhere to send its own, so its writer fails at them.
    let first = refusals.first().filter(|_| !dataflow.is_rejects(sink))?.index;
    let name = &dataflow.stage(sink).name;
    let mut packer = Packer::new(dataflow.packing(sink), sink.stream(0), Key::new(name));
    for Refusal { index, cause, record } in refusals {
        let result @ Merged { bytes, origin, place } = &order.results[*index];
        let position = position(origin, place, dataflow.plan.is_of_results(place.stream));
        // The reject's parcel has the sink's stream, so the result's own must go into the position that makes its id.
        let place = Place { position: result.id() as u64, ..place.clone() };
        let mut emit =
            Emit { packer: &mut packer, place, watermark: Timestamp::MIN, subject: RejectSubject::Record(bytes) };
        emit.reject_at(position, Some(name), &Reject::new(cause), record.as_ref().map_or(&bytes[..], String::as_bytes));
    }
    if packer.is_halted() {
        order.marks.written -= order.results.drain(first..).count() as u64 - 1;
        (order.is_last, order.watermark) = (false, None);
    } else {
        let mut indexes = 0..;
        order.results.retain(|_| refusals.binary_search_by_key(&indexes.next(), |it| Some(it.index)).is_err());
    }
    let parcels = packer.finish().into_iter().map(|it| it.parcel).collect();
    Some(WriterRejects { parcels, tally: packer.tally })
}
