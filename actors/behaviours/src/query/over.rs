//! `OVER` by event time: frames, neighbours, running ranks and `ema`.
//!
//! A partition's rows are numbered in their order. Each function has a frame that only moves forwards over those
//! numbers, so every row enters it once and leaves it once, however large it is.

use std::ops::Range;

use keyweir_state::{Decimal, Place, Row, Value};
use serde::{Deserialize, Serialize};

use super::accumulators::{Accumulators, Aggregation};
use super::driver::{
    Closing, Driver, Flush, Left, Occasion, OperatorCall, QueryOperator, Schedule, show_counts, time_or_end,
};
use super::keying::{Bound, Keying, SortKey, copied, row_of};
use super::packed::{self, Packed};
use super::rank::Ranking;
use super::tree::{Point, Tree, whole};
use crate::aggregate::accumulators::overflow;
use crate::aggregate::named::checked_number;
use crate::expression::{Expression, ExpressionError, RowLayout, SelectList, Slots, Term};
use crate::{Behaviour, Change, Reject};

/// The rows around the current one. A bound is a signed distance from it, or `None` for none.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Frame {
    /// Whether distances are nanoseconds, and 0 takes in the rows that tie. Otherwise they are rows.
    pub is_range: bool,
    /// Where it starts.
    pub start: Option<i64>,
    /// Where it ends.
    pub end: Option<i64>,
}

impl Frame {
    /// The one row at `distance`.
    pub fn row_at(distance: i64) -> Self {
        Self { is_range: false, start: Some(distance), end: Some(distance) }
    }
}

/// What is made of a frame.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum OverFunction {
    /// An expression over aggregates.
    Aggregate(Expression),
    /// A value in the frame's first row, and then one in the current row, for when the frame is empty.
    First([Expression; 2]),
    /// The same for its last row.
    Last([Expression; 2]),
    /// The exponential moving average of a number, with this span. NULL leaves it as it is.
    Ema(Expression, Decimal),
    /// The current row's rank.
    Rank(Ranking),
}

impl OverFunction {
    /// The expressions that it takes of each row as they are.
    pub fn values(&self) -> &[Expression] {
        match self {
            Self::First(values) | Self::Last(values) => values,
            Self::Ema(value, _) => std::slice::from_ref(value),
            Self::Aggregate(_) | Self::Rank(_) => &[],
        }
    }
}

/// One column that an [`Over`] adds.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct OverColumn {
    /// Its name.
    pub name: String,
    /// Its function.
    pub function: OverFunction,
    /// Its frame.
    pub frame: Frame,
}

/// Gives each row, once its frames are whole, with its `columns` and then those that are `added`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Over {
    /// The key.
    pub partition: Vec<Expression>,
    /// It must agree with event time. Rows of one instant are sorted by it, and then by their places.
    pub order: Vec<SortKey>,
    /// By how many nanoseconds the first of those is ahead of event time.
    pub ahead: i64,
    /// The time after which no row can be in a frame with this one. The latest counts.
    pub closes_at: Option<Expression>,
    /// The fields that it passes on.
    pub columns: Vec<String>,
    /// What it works out.
    pub added: Vec<OverColumn>,
    /// Where a row's [values](Over::stored_values) are stored.
    pub slots: Slots,
    /// Where the frames of those that are added are.
    pub frame_slots: Slots,
}

impl Over {
    fn aggregation(column: &OverColumn, input: &RowLayout) -> Result<Option<Aggregation>, ExpressionError> {
        let OverFunction::Aggregate(expression) = &column.function else { return Ok(None) };
        let select = SelectList::of_columns(vec![(column.name.clone(), expression.clone())]);
        Aggregation::new(&select, input, column.frame.start.is_some()).map(Some)
    }

    /// What it stores of each row of `input`, each with the index of the added column that it is for, if any.
    pub fn stored_values(&self, input: &RowLayout) -> Result<Vec<(Option<usize>, Term)>, ExpressionError> {
        let mut stored: Vec<_> = self.columns.iter().map(|name| (None, Term::Field(name.clone()))).collect();
        for (index, column) in self.added.iter().enumerate() {
            stored.extend(column.function.values().iter().map(|value| (Some(index), value.term().clone())));
        }
        for (index, column) in self.added.iter().enumerate() {
            let terms = Self::aggregation(column, input)?.into_iter().flat_map(|it| it.grouping.argument_terms);
            stored.extend(terms.map(|term| (Some(index), term)));
        }
        Ok(stored)
    }

    /// Binds it to rows of `input`.
    pub fn bind(
        &self,
        input: &RowLayout,
        schedule: Schedule,
    ) -> Result<Bound<impl Behaviour<Event = Change<Packed>, Output = Change<Row>> + use<>>, ExpressionError> {
        let values = || self.added.iter().flat_map(|column| column.function.values());
        let mut keying = Keying::new(&self.partition, input)?.with_optional(self.closes_at.as_ref(), input)?;
        keying = keying.sorted_by(&self.order, input)?;
        keying = keying.with_fields(&self.columns, input)?.with(values(), input)?;
        let mut layout = copied(self.columns.iter().chain(self.added.iter().map(|column| &column.name)), [input]);
        let first_column = KEYS + self.order.len();
        let mut next_value = first_column + self.columns.len();
        let (mut next_argument, mut functions) = (next_value + values().count(), Vec::new());
        for (index, column) in self.added.iter().enumerate() {
            let (aggregation, OverColumn { name, function, frame }) =
                (Self::aggregation(column, input)?, column.clone());
            let mut slots = next_value..next_value + function.values().len();
            next_value = slots.end;
            if let Some(made) = &aggregation {
                slots = next_argument..next_argument + made.arguments().len();
                (keying, next_argument) = (keying.with_arguments(made.arguments()), slots.end);
                layout = layout.with_time_column(&name, made.time_column(&name));
            }
            let stored = slots.clone().map(|slot| self.slots.of(slot - first_column) + 1);
            functions.push(BoundFunction {
                least_width: stored.max().unwrap_or(0),
                function,
                frame,
                aggregation,
                slots,
                frame_slot: self.frame_slots.of(index),
            });
        }
        let columns = first_column..first_column + self.columns.len();
        let operator = Framer {
            keys: self.order.len(),
            ahead: self.ahead,
            columns,
            slots: self.slots.clone(),
            width: next_argument,
            frames: self.frame_slots.width(functions.len()),
            functions,
        };
        Ok(Bound {
            inputs: [keying.storing(1 + self.order.len(), &self.slots)],
            behaviour: Driver { operator, schedule, description: "frames".to_owned() },
            layout,
        })
    }
}

// The slots of a numbered row. What it is sorted by is followed by its columns, and the functions' values.
const NUMBER: usize = 0;
const RANK: usize = 1;
const DENSE_RANK: usize = 2;
const KEYS: usize = 3;

struct BoundFunction {
    function: OverFunction,
    frame: Frame,
    aggregation: Option<Aggregation>,
    slots: Range<usize>,
    frame_slot: usize,
    /// A row that stores fewer values is from before an edit added it.
    least_width: usize,
}

struct Framer {
    /// How many values a row is sorted by.
    keys: usize,
    ahead: i64,
    columns: Range<usize>,
    functions: Vec<BoundFunction>,
    slots: Slots,
    /// How many values a row has once it is loaded, and how many frames a key has.
    width: usize,
    frames: usize,
}

#[derive(Default, Serialize, Deserialize)]
struct OverState {
    /// The rows of the latest instant, which more may join. Each has its place before its columns.
    unsorted: Tree,
    /// The numbered rows that some frame still needs, and the start of the last one.
    rows: Tree,
    last: Box<[Value]>,
    count: i64,
    /// The number of the next row to give.
    next: i64,
    frames: Vec<FrameState>,
    closing: Closing,
}

#[derive(Default, Serialize, Deserialize)]
struct FrameState {
    /// The numbers of its rows.
    start: i64,
    end: i64,
    accumulators: Accumulators,
    /// The value of a function that needs only one.
    value: Value,
    /// The start of the last row that it lacks, since an edit added its function later. Otherwise it is empty.
    missed: Box<[Value]>,
}

type OverCall<'a, 'b> = OperatorCall<'a, 'b, OverState>;

/// In a job that has been edited, the number of values that the row stores comes last.
fn row_at((framer, rows): (&Framer, &Tree), number: i64, call: &mut OverCall<'_, '_>) -> Option<Row> {
    let stored = packed::unpack(&rows.first_after(Point::Before(&Packed::of(&[number.into()])), call)?.row);
    if !framer.slots.has_moved() {
        return Some(stored);
    }
    let (head, values) = stored.split_at(framer.columns.start);
    Some(
        head.iter()
            .chain(framer.slots.load(framer.width - head.len(), values))
            .cloned()
            .chain([(values.len() as i64).into()])
            .collect(),
    )
}

impl BoundFunction {
    /// How far `row` is after the bound at `distance` from `current`.
    fn beyond(&self, row: &[Value], current: &[Value], distance: i64) -> i128 {
        let place = |row: &[Value]| match (self.frame.is_range, distance) {
            (false, _) => whole(&row[NUMBER]),
            (true, 0) => whole(&row[DENSE_RANK]),
            (true, _) => time_or_end(&row[KEYS]).as_nanos(),
        };
        let is_both_null = self.frame.is_range && distance != 0 && row[KEYS].is_null() && current[KEYS].is_null();
        if is_both_null { 0 } else { i128::from(place(row)) - i128::from(place(current)) - i128::from(distance) }
    }

    fn change(&self, sign: i64, row: &[Value], frame: &mut FrameState, call: &mut OverCall<'_, '_>) {
        if let Some(aggregation) = &self.aggregation {
            let place = Place { position: whole(&row[NUMBER]).cast_unsigned(), ..Place::default() };
            aggregation.change(&mut frame.accumulators, sign, &row[self.slots.clone()], &place, call);
        }
    }

    /// Moves the frame to where it is for `current`.
    fn slide(&self, current: &[Value], frame: &mut FrameState, rows: (&Framer, &Tree), call: &mut OverCall<'_, '_>) {
        let is_within = |row: &Row| self.frame.end.is_none_or(|end| self.beyond(row, current, end) <= 0);
        while let Some(row) = row_at(rows, frame.end, call).filter(is_within) {
            self.change(1, &row, frame, call);
            if row.get(rows.0.width).is_some_and(|width| whole(width) < self.least_width as i64) {
                frame.missed = row[..rows.0.columns.start].into();
            }
            match self.function {
                OverFunction::First(_) if frame.end > frame.start => {}
                OverFunction::First(_) | OverFunction::Last(_) => frame.value = row[self.slots.start].clone(),
                _ => {}
            }
            frame.end += 1;
        }
        while let Some(start) = self.frame.start.filter(|_| frame.start < frame.end)
            && let Some(row) = row_at(rows, frame.start, call)
        {
            if self.beyond(&row, current, start) >= 0 {
                if let OverFunction::First(_) = self.function {
                    frame.value = row[self.slots.start].clone();
                }
                break;
            }
            self.change(-1, &row, frame, call);
            frame.start += 1;
        }
    }

    fn finish(
        &self,
        current: &[Value],
        frame: &mut FrameState,
        row: &mut Row,
        call: &mut OverCall<'_, '_>,
    ) -> Result<(), Reject> {
        let values = &current[self.slots.clone()];
        row.push(match &self.function {
            _ if self.is_partial(current, frame) => Value::Null,
            _ if let Some(aggregation) = &self.aggregation => {
                return aggregation.finish(&frame.accumulators, row, call);
            }
            OverFunction::Rank(Ranking::RowNumber) => (whole(&current[NUMBER]) + 1).into(),
            OverFunction::Rank(Ranking::Rank) => current[RANK].clone(),
            OverFunction::Rank(Ranking::DenseRank) => current[DENSE_RANK].clone(),
            OverFunction::Ema(_, span) => {
                frame.value = moving_average(&frame.value, &values[0], *span).ok_or_else(|| overflow("`ema`"))?;
                frame.value.clone()
            }
            _ if frame.start < frame.end => frame.value.clone(),
            _ => values[1].clone(),
        });
        Ok(())
    }

    /// A frame with no start counts from the edit that added it. Any other has no result until it is whole.
    fn is_partial(&self, current: &[Value], frame: &FrameState) -> bool {
        let start = self.frame.start.filter(|_| !frame.missed.is_empty() && self.has_frame());
        start.is_some_and(|start| self.beyond(&frame.missed, current, start) >= 0)
    }

    fn has_frame(&self) -> bool {
        !matches!(self.function, OverFunction::Rank(_) | OverFunction::Ema(..))
    }
}

fn moving_average(before: &Value, value: &Value, span: Decimal) -> Option<Value> {
    if before.is_null() || value.is_null() {
        return Some(before.max(value).clone());
    }
    let (before, value) = (checked_number(before), checked_number(value));
    let step = value.checked_sub(before)?.checked_mul(2.into())?.checked_div(span.checked_add(Decimal::ONE)?)?;
    before.checked_add(step).map(Value::Number)
}

impl Framer {
    fn number_rows(&self, state: &mut OverState, call: &mut OverCall<'_, '_>) {
        while let unsorted = state.unsorted.take_first(|_, weight| weight, call)
            && !unsorted.is_empty()
        {
            for (row, _) in unsorted.rows() {
                let (keys, rest) = packed::split(row, self.keys);
                let key_values = packed::unpack(keys);
                let ranks = match &state.last[..] {
                    [] => [1, 1],
                    last if last[KEYS..] == key_values[..] => [whole(&last[RANK]), whole(&last[DENSE_RANK])],
                    last => [state.count + 1, whole(&last[DENSE_RANK]) + 1],
                };
                let numbers = [state.count, ranks[0], ranks[1]].map(Value::from);
                state.rows.add(&Packed::of(&numbers).and(keys).and(packed::split(rest, 1).1), 1, call);
                (state.last, state.count) =
                    (numbers.iter().chain(key_values.iter()).cloned().collect(), state.count + 1);
            }
        }
    }

    /// Whether every row of the frames of `current` has come.
    fn is_ready(&self, current: &[Value], count: i64, call: &mut OverCall<'_, '_>) -> bool {
        self.functions.iter().filter(|it| it.has_frame()).all(|BoundFunction { frame, .. }| match frame.end {
            None => false,
            Some(..=0) => true,
            Some(rows) if !frame.is_range => whole(&current[NUMBER]).saturating_add(rows) < count,
            Some(nanos) => {
                let whole_at = time_or_end(&current[KEYS]).saturating_add_nanos(nanos.saturating_sub(self.ahead));
                let is_whole = call.has_passed(whole_at);
                if !is_whole {
                    call.wake_after(whole_at);
                }
                is_whole
            }
        })
    }

    fn give(&self, current: &[Value], state: &mut OverState, call: &mut OverCall<'_, '_>) {
        if state.frames.len() < self.frames {
            // The frame of a function that an edit has added starts at this row. The one before may be gone.
            let (start, mut missed) = (state.next, Box::default());
            if start > 0 {
                let before = row_at((self, &state.rows), start - 1, call);
                let rest = &before.as_deref().unwrap_or(current)[RANK..self.columns.start];
                missed = std::iter::once((start - 1).into()).chain(rest.iter().cloned()).collect();
            }
            let frame = || FrameState { start, end: start, missed: missed.clone(), ..FrameState::default() };
            state.frames.resize_with(self.frames, frame);
        }
        state.next += 1;
        let (mut row, mut outcome, mut first_needed) = (row_of(&current[self.columns.clone()]), Ok(()), state.next);
        for function in &self.functions {
            let frame = &mut state.frames[function.frame_slot];
            if function.has_frame() {
                function.slide(current, frame, (self, &state.rows), call);
                first_needed = first_needed.min(if function.frame.start.is_some() { frame.start } else { frame.end });
            }
            outcome = outcome.and(function.finish(current, frame, &mut row, call));
        }
        match outcome {
            Ok(()) => call.emit(1, row),
            Err(cause) => call.reject(&cause),
        }
        let is_needless = |row: &[u8]| whole(&packed::first(row)) < first_needed;
        while state.count - state.rows.weight() < first_needed
            && !state.rows.take_first(|row, _| is_needless(row).into(), call).is_empty()
        {}
    }
}

impl QueryOperator for Framer {
    type Event = Change<Packed>;
    type State = OverState;

    fn take(&self, event: Change<Packed>, state: &mut OverState, call: &mut OverCall<'_, '_>) {
        let (closes_at, row) = packed::split(event.row(), 1);
        state.closing.extend(&packed::first(closes_at), call);
        let (keys, columns) = packed::split(row, self.keys);
        state.unsorted.add(&Packed::with_room().and(keys).with_place(call.place()).and(columns), 1, call);
        call.wake_after(call.time());
    }

    fn work(&self, state: &mut OverState, call: &mut OverCall<'_, '_>) -> Left {
        if call.occasion == Occasion::Event {
            return Left::State;
        }
        let is_closed = state.closing.has_come(call);
        self.number_rows(state, call);
        while let Some(current) = row_at((self, &state.rows), state.next, call)
            && (is_closed || self.is_ready(&current, state.count, call))
        {
            if call.is_full() {
                return Left::Results;
            }
            self.give(&current, state, call);
        }
        if is_closed {
            state.rows.clear(call);
            state.frames.iter_mut().for_each(|frame| frame.accumulators.clear(call));
        }
        Left::state_unless(is_closed)
    }

    fn works_at_end(&self, _: Flush) -> bool {
        self.functions.iter().any(|it| it.has_frame() && it.frame.end.is_none_or(|end| end > 0))
    }

    fn show(&self, state: &OverState) -> Value {
        show_counts([("rows so far", state.count), ("rows kept", state.rows.weight() + state.unsorted.weight())])
    }
}
