//! The aggregates that a `select` list can call.

use keyweir_state::Value;

use super::arguments::Need;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    /// `count(*)`, which has no argument.
    Events,
    Count,
    CountDistinct,
    Sum,
    Average,
    Deviation,
    Min,
    Max,
    First,
    Last,
    MinBy,
    MaxBy,
    List,
    /// A field outside any aggregate, where each event has a result: its value in that event, even NULL.
    Current,
}

const NAMES: [(&str, Kind); 15] = [
    ("count", Kind::Count),
    ("sum", Kind::Sum),
    ("avg", Kind::Average),
    ("stddev", Kind::Deviation),
    ("stddev_samp", Kind::Deviation),
    ("min", Kind::Min),
    ("max", Kind::Max),
    ("first", Kind::First),
    ("last", Kind::Last),
    ("min_by", Kind::MinBy),
    ("arg_min", Kind::MinBy),
    ("max_by", Kind::MaxBy),
    ("arg_max", Kind::MaxBy),
    ("list", Kind::List),
    ("array_agg", Kind::List),
];

impl Kind {
    pub(crate) fn names() -> impl Iterator<Item = &'static str> {
        NAMES.into_iter().map(|(name, _)| name)
    }

    pub(crate) fn named(name: &str) -> Option<Self> {
        NAMES.into_iter().find(|(known, _)| *known == name).map(|(_, kind)| kind)
    }

    /// What it asks of each argument.
    pub(crate) fn needs(self) -> &'static [Need] {
        match self {
            Self::Events => &[],
            Self::Sum | Self::Average | Self::Deviation => &[Need::Number],
            Self::Min | Self::Max => &[Need::Order],
            Self::MinBy | Self::MaxBy => &[Need::Itself, Need::Rank],
            Self::Count | Self::CountDistinct | Self::First | Self::Last | Self::List | Self::Current => {
                &[Need::Itself]
            }
        }
    }

    /// The result over no values.
    pub(crate) fn of_nothing(self) -> Value {
        if matches!(self, Self::Events | Self::Count | Self::CountDistinct) { 0.into() } else { Value::Null }
    }

    /// Whether `rank` beats `best`, for the kinds that keep a least or a greatest.
    #[inline]
    pub(crate) fn prefers<T: Ord>(self, rank: &T, best: &T) -> bool {
        if matches!(self, Self::Min | Self::MinBy | Self::First) { rank < best } else { rank > best }
    }
}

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
        let name = NAMES.into_iter().find(|(_, kind)| *kind == self.kind).map_or("", |(name, _)| name);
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

    /// Whether it passes over `event`.
    #[inline]
    pub(crate) fn skips(&self, event: &[Value]) -> bool {
        !matches!(self.kind, Kind::Events | Kind::Current)
            && (event[self.value].is_null() || event[self.rank].is_null())
    }
}
