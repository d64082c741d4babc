//! The aggregates of a `select` list, as one [`Aggregate`].

use std::collections::BTreeSet;

use compact_str::{CompactString, ToCompactString};
use keyweir_state::{Decimal, Place, Row, Total, Value};
use serde::{Deserialize, Serialize};

use super::arguments::{Need, key_kinds, ordered};
use super::convert::{number, overflow};
use crate::{Aggregate, Reject};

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

/// How many numbers there were, and their exact sum, which is `None` once it has overflowed.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Sum {
    pub(crate) count: u64,
    pub(crate) total: Option<Total>,
}

impl Sum {
    pub(crate) fn none() -> Self {
        Self { count: 0, total: Some(Total::default()) }
    }

    /// Takes out a term, given as its negative. With the last term an overflow goes too.
    pub(crate) fn remove(&mut self, negated: Total) {
        let total = self.total.and_then(|total| total.checked_add(negated));
        *self = if self.count > 1 { Self { count: self.count - 1, total } } else { Self::none() };
    }

    #[inline]
    pub(crate) fn of(total: Total) -> Self {
        Self { count: 1, total: Some(total) }
    }

    #[inline(always)]
    pub(crate) fn add(&mut self, other: &Self) {
        self.count += other.count;
        if !self.total.as_mut().zip(other.total.as_ref()).is_some_and(|(total, term)| total.try_add(term)) {
            self.total = None;
        }
    }

    pub(crate) fn finish(&self, kind: Kind) -> Result<Value, Reject> {
        let result = self.total.and_then(|total| match kind {
            Kind::Average => total.checked_div(Decimal::from(self.count).into()),
            _ => total.to_decimal(),
        });
        result.map(Value::Number).ok_or_else(overflow)
    }

    pub(crate) fn deviation(&self, squares: &Self) -> Result<Value, Reject> {
        if self.count < 2 {
            return Ok(Value::Null);
        }
        let totals = self.total.zip(squares.total);
        let deviation = totals.and_then(|(sum, squares)| Total::sample_deviation(self.count, sum, squares));
        deviation.map(Value::Number).ok_or_else(overflow)
    }
}

/// What one aggregate keeps. The order of the variants is part of the stored format.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
enum Cell {
    #[default]
    Empty,
    Count(u64),
    Sum(Sum),
    /// Of the numbers, and of their squares.
    Sums(Box<[Sum; 2]>),
    Value(Value),
    Placed(Place, Value),
    /// The rank, then the place and the value.
    Ranked(Box<(Value, Place, Value)>),
    /// Compared as text, like keys.
    Distinct(BTreeSet<CompactString>),
    List(Vec<(Place, Value)>),
}

/// A checked argument as a number.
#[inline]
pub(crate) fn checked_number(value: &Value) -> Decimal {
    number(value).unwrap_or_default()
}

impl Cell {
    fn of(call: &Call, event: &[Value], place: &Place) -> Self {
        let value = &event[call.value];
        match call.kind {
            Kind::Events | Kind::Count => Self::Count(1),
            Kind::CountDistinct => Self::Distinct([value.to_compact_string()].into()),
            Kind::Sum | Kind::Average => Self::Sum(Sum::of(checked_number(value).into())),
            Kind::Deviation => Self::Sums(Box::new(sums_of(value))),
            Kind::Min | Kind::Max => Self::Value(ordered(value).into_owned()),
            Kind::Current => Self::Value(value.clone()),
            Kind::First | Kind::Last => Self::Placed(place.clone(), value.clone()),
            Kind::MinBy | Kind::MaxBy => {
                Self::Ranked(Box::new((ordered(&event[call.rank]).into_owned(), place.clone(), value.clone())))
            }
            Kind::List => Self::List(vec![(place.clone(), value.clone())]),
        }
    }

    /// Adds a number to the kinds of cell that most jobs have, and says whether it was one.
    #[inline(always)]
    fn add_number(&mut self, kind: Kind, number: &Decimal, place: &Place) -> bool {
        match (kind, self) {
            (Kind::Sum | Kind::Average, Self::Sum(sum)) => sum.add(&Sum::of((*number).into())),
            (Kind::Min, Self::Value(Value::Number(least))) if *number < *least => *least = *number,
            (Kind::Max, Self::Value(Value::Number(most))) if *number > *most => *most = *number,
            (Kind::Min | Kind::Max, Self::Value(Value::Number(_))) => {}
            (Kind::First, Self::Placed(first, _)) if *place > *first => {}
            (Kind::Last, Self::Placed(last, Value::Number(value))) => {
                if *place > *last {
                    last.clone_from(place);
                    *value = *number;
                }
            }
            _ => return false,
        }
        true
    }

    #[inline(never)]
    fn add(&mut self, call: &Call, event: &[Value], place: &Place) {
        let value = &event[call.value];
        match self {
            Self::Empty => *self = Self::of(call, event, place),
            Self::Count(count) => *count += 1,
            Self::Sum(sum) => sum.add(&Sum::of(checked_number(value).into())),
            Self::Sums(sums) => sums.iter_mut().zip(&sums_of(value)).for_each(|(sum, more)| sum.add(more)),
            Self::Value(current) if call.kind == Kind::Current => current.clone_from(value),
            Self::Value(best) => {
                let value = ordered(value);
                if call.kind.prefers(&*value, best) {
                    *best = value.into_owned();
                }
            }
            Self::Placed(best_place, best) => {
                if call.kind.prefers(place, best_place) {
                    best_place.clone_from(place);
                    best.clone_from(value);
                }
            }
            Self::Ranked(best) => {
                let rank = ordered(&event[call.rank]);
                if outranks(call.kind, &rank, place, best) {
                    **best = (rank.into_owned(), place.clone(), value.clone());
                }
            }
            Self::Distinct(seen) => drop(seen.insert(value.to_compact_string())),
            Self::List(items) => items.push((place.clone(), value.clone())),
        }
    }

    fn combine(&mut self, kind: Kind, other: &Self) {
        let takes_other = match (&mut *self, other) {
            (Self::Empty, _) => true,
            (Self::Value(best), Self::Value(value)) => kind == Kind::Current || kind.prefers(value, best),
            (Self::Placed(best, _), Self::Placed(place, _)) => kind.prefers(place, best),
            (Self::Ranked(best), Self::Ranked(other)) => outranks(kind, &other.0, &other.1, best),
            _ => false,
        };
        match (self, other) {
            (cell, _) if takes_other => cell.clone_from(other),
            (Self::Count(count), Self::Count(more)) => *count += more,
            (Self::Sum(sum), Self::Sum(more)) => sum.add(more),
            (Self::Sums(sums), Self::Sums(more)) => sums.iter_mut().zip(&**more).for_each(|(sum, more)| sum.add(more)),
            (Self::Distinct(seen), Self::Distinct(more)) => seen.extend(more.iter().cloned()),
            (Self::List(items), Self::List(more)) => items.extend_from_slice(more),
            _ => {}
        }
    }

    fn finish(&self, kind: Kind) -> Result<Value, Reject> {
        Ok(match self {
            Self::Empty => kind.of_nothing(),
            Self::Count(count) => Value::Number((*count).into()),
            Self::Sum(sum) => sum.finish(kind)?,
            Self::Sums(sums) => sums[0].deviation(&sums[1])?,
            Self::Value(value) | Self::Placed(_, value) => value.clone(),
            Self::Ranked(best) => best.2.clone(),
            Self::Distinct(seen) => Value::Number((seen.len() as u64).into()),
            Self::List(items) => {
                let mut sorted: Vec<_> = items.iter().collect();
                sorted.sort_by_key(|(place, _)| place);
                Value::List(sorted.into_iter().map(|(_, value)| value.clone()).collect())
            }
        })
    }
}

pub(crate) fn sums_of(value: &Value) -> [Sum; 2] {
    let number = checked_number(value);
    [Sum::of(number.into()), Sum::of(Total::product(number, number))]
}

fn outranks(kind: Kind, rank: &Value, place: &Place, best: &(Value, Place, Value)) -> bool {
    kind.prefers(rank, &best.0) || (*rank == best.0 && *place < best.1)
}

/// What [`Aggregates`] keeps of the events so far.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Accumulator {
    events: u64,
    key_kinds: i64,
    /// One for each aggregate but `count(*)`, so that counting alone allocates nothing.
    cells: Box<[Cell]>,
}

/// The results of a list's aggregates, which [`Grouping::context`](super::Grouping::context) takes.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Finished {
    pub(crate) key_kinds: i64,
    pub(crate) values: Row,
}

/// All the aggregates of a stage, over the events that its [`Arguments`](super::Arguments) make.
#[derive(Clone, Debug)]
pub struct Aggregates {
    description: String,
    pub(crate) calls: Vec<Call>,
    /// What people call each.
    pub(crate) labels: Vec<String>,
    /// The calls that have a cell.
    kept: Vec<Call>,
    pub(crate) arguments: usize,
}

impl Aggregates {
    pub(crate) fn new(description: String, calls: Vec<Call>, arguments: usize) -> Self {
        let kept = calls.iter().copied().filter(|call| call.kind != Kind::Events).collect();
        Self { description, calls, labels: Vec::new(), kept, arguments }
    }
}

impl Aggregate<Row> for Aggregates {
    type Accumulator = Accumulator;
    type Prepared = ();
    type Output = Finished;

    fn description(&self) -> String {
        self.description.clone()
    }

    fn grows(&self) -> bool {
        self.calls.iter().any(|call| matches!(call.kind, Kind::List | Kind::CountDistinct))
    }

    fn folds(&self) -> bool {
        !self.calls.iter().any(|call| matches!(call.kind, Kind::List | Kind::CountDistinct | Kind::Current))
    }

    /// The arguments were checked before the event was logged, and an overflow is reported in place of the result.
    #[inline]
    fn prepare(&self, _: &Accumulator, _: &Row) -> Result<(), Reject> {
        Ok(())
    }

    #[inline]
    fn accumulate(&self, accumulator: &mut Accumulator, (): (), event: &Row, place: &Place) {
        let event: &[Value] = event;
        if accumulator.events == 0 {
            accumulator.key_kinds = -1;
            accumulator.cells = self.kept.iter().map(|_| Cell::Empty).collect();
        }
        accumulator.events += 1;
        accumulator.key_kinds &= key_kinds(event, self.arguments);
        for (call, cell) in self.kept.iter().zip(&mut accumulator.cells) {
            let is_added = matches!(&event[call.value], Value::Number(number) if cell.add_number(call.kind, number, place));
            if !is_added && !call.skips(event) {
                cell.add(call, event, place);
            }
        }
    }

    fn combine(&self, accumulator: &mut Accumulator, other: &Accumulator) -> Result<(), Reject> {
        if accumulator.events == 0 {
            accumulator.clone_from(other);
        } else if other.events > 0 {
            accumulator.events += other.events;
            accumulator.key_kinds &= other.key_kinds;
            for ((call, cell), more) in self.kept.iter().zip(&mut accumulator.cells).zip(&other.cells) {
                cell.combine(call.kind, more);
            }
        }
        Ok(())
    }

    fn finish(&self, accumulator: &Accumulator) -> Result<Finished, Reject> {
        let mut cells = accumulator.cells.iter();
        let mut values = Row::new();
        for call in &self.calls {
            values.push(match call.kind {
                Kind::Events => Value::Number(accumulator.events.into()),
                kind => cells.next().unwrap_or(&Cell::Empty).finish(kind).map_err(|cause| self.failed(&cause))?,
            });
        }
        Ok(Finished { key_kinds: accumulator.key_kinds, values })
    }
}

impl Aggregates {
    #[cold]
    pub(crate) fn failed(&self, cause: &Reject) -> Reject {
        Reject::new(format_args!("{cause}, in `{}`", super::error::shorten(&self.description)))
    }
}
