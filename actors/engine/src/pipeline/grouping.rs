//! The windows and running totals that a plan's aggregates stand for.

use keyweir_behaviours::Behaviour;
use keyweir_behaviours::builtin::Running;
use keyweir_behaviours::expression::{Grouping, Selected};
use keyweir_behaviours::output::Shortcut;
use keyweir_behaviours::window::{Session, Sliding, Tumbling, Window};
use keyweir_plan::operators::{AggregateOperator, Alignment, Windowing};
use keyweir_state::Row;

use super::draft::lock;
use super::plain::PlainTap;
use super::{Keyed, Stream};

/// An error says which settings don't go together.
pub(crate) fn aggregate(
    it: &AggregateOperator,
    name: &str,
    grouping: Grouping,
    mut rows: Stream<Row>,
) -> Result<Stream<Row>, String> {
    let Grouping { key, arguments, having, result, .. } = grouping.clone();
    let plain = rows.take_plain();
    let events = match key.names() {
        [] => rows.unkeyed().try_map(move |row| arguments.event_in_place(row)),
        _ => rows.try_key_and_map(move |row| key.key(row), move |row| arguments.event_in_place(row)),
    };
    // Each result, as the row that `having` and `select` read.
    let mut contexts = match &it.frame {
        Windowing::Tumbling(Alignment { size, offset, zone }) => {
            windows(name, events, plain, Tumbling::new(*size).offset(*offset).time_zone(zone.clone()), grouping)?
        }
        Windowing::Sliding { alignment: Alignment { size, offset, zone }, slide } => {
            windows(name, events, plain, Sliding::new(*size, *slide).offset(*offset).time_zone(zone.clone()), grouping)?
        }
        Windowing::Session { gap } => windows(name, events, plain, Session::with_gap(*gap), grouping)?,
        Windowing::Running { expire, is_in_arrival_order } => {
            let mut running = Running::<Row, Selected>::new(Selected(grouping.clone()));
            running = expire.iter().fold(running, |running, quiet| running.expire(quiet.to_duration()));
            running = if *is_in_arrival_order { running.in_arrival_order() } else { running };
            events.process(name, running).map(move |update| grouping.context(&update.key, &[update.time], update.value))
        }
    };
    if let Some(having) = having {
        contexts = contexts.try_filter(move |context| having.holds(context));
    }
    Ok(contexts.try_map(move |context| result.consume(context)))
}

fn windows(
    name: &str,
    events: Keyed<Row>,
    plain: Vec<Option<PlainTap>>,
    window: impl Window + Clone + Send + 'static,
    grouping: Grouping,
) -> Result<Stream<Row>, String> {
    let behaviour = window.clone().aggregate(Selected(grouping.clone()));
    behaviour.check()?;
    let windows = events.process(name, behaviour);
    for PlainTap { rows, socket } in plain.into_iter().flatten() {
        let (Some(plain), window, stage) = (rows.grouped(&grouping), window.clone(), windows.taps[0].producer) else {
            continue;
        };
        *lock(&socket) = Some(Box::new(move |wiring| Shortcut::new(plain, window, wiring.groups_of(stage))));
    }
    Ok(windows.map(move |window| grouping.context(&window.key, &[window.start, window.end], window.value)))
}
