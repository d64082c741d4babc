//! The calls of aggregates in a `select` list.

use keyweir_state::{Place, Value};

use crate::aggregate::named::{AnyAccumulator, Kind};

/// One aggregate of a list, with the slots of the event that hold its arguments.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Call {
    pub(crate) kind: Kind,
    pub(crate) value: usize,
    /// The last argument, which is the same as `value` except for `min_by` and `max_by`.
    pub(crate) rank: usize,
}

impl Call {
    /// What people call it, given the names of the event's arguments.
    pub(crate) fn label(&self, arguments: &[String]) -> String {
        let name = self.kind.name();
        let value = arguments.get(self.value).map_or("", String::as_str);
        match (self.kind, value.strip_prefix("in ")) {
            (Kind::Events, _) => "count(*)".to_owned(),
            (_, Some(_)) => format!("{} {value}", if name.is_empty() { "a value" } else { name }),
            (Kind::Current, _) => value.to_owned(),
            (Kind::CountDistinct, _) => format!("count(DISTINCT {value})"),
            (Kind::MinBy | Kind::MaxBy, _) => format!("{name}({value}, {})", arguments[self.rank]),
            _ => format!("{name}({value})"),
        }
    }

    /// Adds an event that it doesn't skip.
    #[inline]
    pub(crate) fn add(&self, accumulator: &mut AnyAccumulator, event: &[Value], place: &Place) {
        accumulator.add(self.kind, &event[self.value], &event[self.rank], place);
    }

    /// Whether it passes over `event`.
    #[inline]
    pub(crate) fn skips(&self, event: &[Value]) -> bool {
        !matches!(self.kind, Kind::Events | Kind::Current)
            && (event[self.value].is_null() || event[self.rank].is_null())
    }
}
