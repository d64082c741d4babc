//! The calls of aggregates in a `select` list.

use keyweir_state::{Place, Value};
use serde::{Deserialize, Serialize};

use crate::aggregate::named::{AggregateKind, AnyAccumulator};

/// One aggregate of a list, with the slots of the event that hold its arguments.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct AggregateCall {
    pub(crate) kind: AggregateKind,
    pub(crate) value: usize,
    /// The last argument, which is the same as `value` if there is only one.
    pub(crate) rank: usize,
}

impl AggregateCall {
    /// What people call it, given the names of the event's arguments.
    pub(crate) fn label(&self, arguments: &[String]) -> String {
        let name = self.kind.name();
        let value = arguments.get(self.value).map_or("", String::as_str);
        match (self.kind, value.strip_prefix("in ")) {
            (AggregateKind::Events, _) => "count(*)".to_owned(),
            (_, Some(_)) => format!("{} {value}", if name.is_empty() { "a value" } else { name }),
            (AggregateKind::Current, _) => value.to_owned(),
            (AggregateKind::CountDistinct, _) => format!("count(DISTINCT {value})"),
            (
                AggregateKind::MinBy | AggregateKind::MaxBy | AggregateKind::Covariance(_) | AggregateKind::Correlation,
                _,
            ) => format!("{name}({value}, {})", arguments[self.rank]),
            _ => format!("{name}({value})"),
        }
    }

    /// Adds an event that it doesn't skip.
    #[inline]
    pub(crate) fn add(&self, accumulator: &mut AnyAccumulator, event: &[Value], place: &Place) {
        // `count(*)` has no argument, so its event may be empty.
        let [value, rank] = [self.value, self.rank].map(|slot| event.get(slot).unwrap_or(&Value::Null));
        accumulator.add(self.kind, value, rank, place);
    }

    /// Whether it passes over `event`.
    #[inline]
    pub(crate) fn skips(&self, event: &[Value]) -> bool {
        !matches!(self.kind, AggregateKind::Events | AggregateKind::Current)
            && (event[self.value].is_null() || event[self.rank].is_null())
    }
}
