use std::sync::Arc;

use keyweir_behaviours::output::{FusedOperator, Packing};
use keyweir_behaviours::{Behaviour, Context, Delivery, Reject, Settings};
use keyweir_state::keyed::MemoryRows;
use keyweir_state::parcel::{Parcel, ParcelReader, ParcelWriter};
use keyweir_state::{Place, StageId, Timestamp};

use super::*;
use crate::edge::{Batch, Flow, Frontier, Peers};
use crate::edge::{NumberedParcel, Peer};
use crate::entry::ConsumerMark;
use crate::entry::EntryBody;

const OUTBOX_BYTES: usize = 256 << 10;
const STEP: u32 = 100;

/// Counts up to each event.
struct Count;

impl Behaviour for Count {
    type Event = u32;
    type State = ();
    type Output = u32;

    fn settings(&self) -> Settings {
        Settings::new().delivery(Delivery::Arrival)
    }

    fn on_event(&self, end: u32, context: &mut Context<'_, (), u32>) -> Result<(), Reject> {
        let start: u32 = context.resumed().unwrap_or(0);
        let next = end.min(start + STEP);
        (start..next).for_each(|number| context.emit(number));
        if next < end {
            context.suspend(&next);
        }
        Ok(())
    }
}

fn restore(rows: &Arc<MemoryRows>) -> Machine {
    let setup = StageSetup {
        id: StageId(1),
        name: "count".into(),
        stream: StageId(1).stream(0),
        sources: [StageId(0)].into(),
        follows_time: true,
        producers: Peers::new(vec![(StageId(0), 1)]),
        untimed: Default::default(),
        reads_only_windows: false,
        is_table: false,
        packing: Packing { consumers: 1, reject: Arc::new(|_, _| {}), keeps_rejects: false, is_strict: false },
        outbox_bytes: OUTBOX_BYTES,
        parcel_bytes: 64 << 10,
        steps_per_entry: 16_384,
        history: None,
    };
    let next: FusedOperator<u32> =
        Arc::new(|number, emit| emit.send(0, "", |out| codec::append(&number, out).map_err(|it| it.to_string())));
    Machine::Stage(Box::new(StageMachine::restore(setup, Arc::new(Count), None, next, rows.clone()).unwrap()))
}

fn batch(number: u64, event: u32, flow: Flow) -> EntryBody {
    let mut writer = ParcelWriter::default();
    writer.push("key", &Place::default(), |out| codec::append(&event, out)).unwrap();
    let parcel = Some(NumberedParcel { number, parcel: Parcel { records: writer.take(), ..Parcel::default() } });
    let frontier = Some(Frontier { stamp: number, flow, ..Frontier::default() });
    EntryBody::Batch(Batch { from: Peer { stage: StageId(0), group: 0 }, after: number - 1, parcel, frontier })
}

#[test]
fn an_event_with_a_million_results_waits_for_room_and_goes_on_after_each_crash() {
    let rows = Arc::new(MemoryRows::default());
    let (mut results, mut read) = (Vec::<u32>::new(), 0);
    let mut logged = [batch(1, 1_000_000, Flow::Running), batch(2, 250, Flow::Ended), EntryBody::Tick].into_iter();
    for index in 1.. {
        let (mut machine, mut changes) = (restore(&rows), Changes::default());
        let body =
            logged.next().unwrap_or_else(|| EntryBody::Acknowledged(vec![ConsumerMark { consumer: 0, parcel: read }]));
        machine.apply(index, Entry::new(body, Timestamp::MIN), &[]).unwrap();
        machine.save(&mut changes).unwrap();
        rows.apply(&changes);
        let Machine::Stage(stage) = machine else { unreachable!() };
        assert!(stage.outbox().bytes() < OUTBOX_BYTES + 32 * STEP as usize);
        for (_, number, parcel) in stage.outbox().after(read) {
            let mut reader = ParcelReader::new(parcel);
            while reader.advance().unwrap() {
                results.push(codec::decode(reader.payload()).unwrap());
            }
            read = number;
        }
        if stage.frontier().flow == Flow::Ended {
            break;
        }
        assert!(stage.has_due(), "nothing would wake it");
    }
    assert!(results.into_iter().eq((0..1_000_000).chain(0..250)));
}
