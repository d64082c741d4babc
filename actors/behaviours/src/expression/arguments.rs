//! What aggregates need of each record. It is worked out before the keyed edge, so only this is logged, and a bad value
//! rejects the record while its text is still at hand.

use keyweir_state::{Row, Value, redo};

use super::compiled::Compiled;
use super::convert::{literal_time, number};
use super::tree::{Operation, Term};
use super::{KeyFields, RowLayout};
use crate::Reject;
use crate::aggregate::named::ValueNeed;

#[derive(Clone, Debug)]
struct Argument {
    compiled: Compiled,
    need: ValueNeed,
    /// Whether some aggregate gives the value back, so that text must stay text.
    keeps_spelling: bool,
    /// Whether it may be compared whatever it holds. Otherwise text such as `n/a` among numbers is a mistake.
    is_comparable: bool,
}

type Swap = (usize, usize);

/// Makes the event that a stage logs: each distinct argument once, then the kinds of the key unless it is all text.
#[derive(Clone, Debug)]
pub struct Arguments {
    arguments: Vec<Argument>,
    /// If each is a field: their slots, and the swaps that bring those to the start of a row.
    fields: Option<(Vec<usize>, Vec<Swap>)>,
    key: KeyFields,
    /// See [`AggregateSlots::arguments`](super::AggregateSlots).
    slots: Option<Vec<Option<usize>>>,
}

impl Arguments {
    pub(crate) fn new(key: KeyFields) -> Self {
        Self { arguments: Vec::new(), fields: Some(Default::default()), key, slots: None }
    }

    pub(crate) fn len(&self) -> usize {
        self.arguments.len()
    }

    pub(super) fn terms(&self) -> impl Iterator<Item = &Term> {
        self.arguments.iter().map(|argument| &argument.compiled.node)
    }

    pub(super) fn need(&self, index: usize) -> ValueNeed {
        self.arguments[index].need
    }

    pub(super) fn store_in(&mut self, slots: Vec<Option<usize>>) {
        (self.fields, self.slots) = (None, Some(slots));
    }

    /// The slot of the event that holds `node`'s value. Rejects quote `text`.
    ///
    /// Which arguments share a slot is part of the stored format. So a difference that is a length of time to one
    /// aggregate is so to all that have the same argument.
    pub(crate) fn share(&mut self, node: Term, need: ValueNeed, text: &str) -> usize {
        let unmeasured = node.unmeasured();
        let is_same = |known: &Argument| known.compiled.node.unmeasured() == unmeasured;
        let slot = self.arguments.iter().position(is_same).unwrap_or_else(|| {
            self.arguments.push(Argument {
                compiled: Compiled::new(node.clone(), text),
                need,
                keeps_spelling: false,
                is_comparable: false,
            });
            self.add_field(&node);
            self.arguments.len() - 1
        });
        let argument = &mut self.arguments[slot];
        argument.keeps_spelling |= need == ValueNeed::Itself;
        let node = if node == unmeasured { argument.compiled.node.clone() } else { node };
        if need > argument.need || node != argument.compiled.node {
            (argument.need, argument.compiled) = (need.max(argument.need), Compiled::new(node, text));
        }
        slot
    }

    /// Lets `min` and its like take any value in `slot`.
    pub(crate) fn compare_anything(&mut self, slot: usize) {
        self.arguments[slot].is_comparable = true;
    }

    fn add_field(&mut self, node: &Term) {
        let (Some((slots, swaps)), Term::Slot(slot)) = (&mut self.fields, node) else { return self.fields = None };
        let moved = |at, &(first, second): &(usize, usize)| if at == first { second } else { at };
        let at = swaps.iter().fold(*slot, moved);
        swaps.extend((at != slots.len()).then_some((slots.len(), at)));
        slots.push(*slot);
    }

    /// What each is called: its field of `input`, or else the expression that it is a part of.
    pub(crate) fn names(&self, input: &RowLayout) -> Vec<String> {
        let name = |Argument { compiled, .. }: &Argument| match &compiled.node {
            Term::Slot(slot) => input.names()[*slot].clone(),
            Term::Apply(Operation::Member(path), operands) if let [Term::Slot(slot)] = operands[..] => {
                format!("{}.{path}", input.names()[slot]).trim_start_matches('.').to_owned()
            }
            _ => format!("in {}", compiled.text),
        };
        self.arguments.iter().map(name).collect()
    }

    /// As [`Arguments::event`]. If the arguments are fields that hold numbers, the row itself becomes the event.
    #[inline(always)]
    pub fn event_in_place(&self, mut row: Row) -> Result<Row, Reject> {
        let values: &mut [Value] = &mut row;
        let is_number = |slot: &usize| matches!(values.get(*slot), Some(Value::Number(_)));
        let Some((slots, swaps)) = &self.fields else { return self.event(values) };
        if !slots.iter().all(is_number) || self.key.kinds(values) != 0 {
            return self.event(values);
        }
        swaps.iter().for_each(|(first, second)| values.swap(*first, *second));
        row.truncate(slots.len());
        Ok(row)
    }

    /// The event for `row`.
    #[inline(never)]
    pub fn event(&self, row: &[Value]) -> Result<Row, Reject> {
        let mut event = Row::new();
        for argument in &self.arguments {
            match argument.compiled.node {
                Term::Slot(slot) if let Value::Number(number) = &row[slot] => event.push_number(*number),
                _ => event.push(argument.value(row)?),
            }
        }
        let kinds = self.key.kinds(row);
        if kinds != 0 {
            event.push(kinds.into());
        }
        let value = |index: &Option<usize>| index.and_then(|index| event.get(index)).cloned().unwrap_or_default();
        Ok(self.slots.as_ref().map(|slots| slots.iter().map(value).collect()).unwrap_or(event))
    }
}

impl Argument {
    #[inline(never)]
    fn value(&self, row: &[Value]) -> Result<Value, Reject> {
        match self.compiled.value(row)? {
            value @ (Value::Number(_) | Value::Null) => Ok(value),
            other => self.checked(other).map_err(|cause| self.compiled.failed(&cause)),
        }
    }

    fn checked(&self, value: Value) -> Result<Value, Reject> {
        let converted = match (self.need, &value) {
            (ValueNeed::Itself, _) | (ValueNeed::Rank | ValueNeed::Order, Value::Time(_)) => return Ok(value),
            (ValueNeed::Rank | ValueNeed::Order, _) if self.is_comparable && !redo::is_format_1() => return Ok(value),
            (ValueNeed::Rank, Value::Text(text)) if let Some(time) = literal_time(text) => time.into(),
            (ValueNeed::Order, Value::Text(text))
                if let Some(time) = literal_time(text).filter(|_| !redo::is_format_1()) =>
            {
                time.into()
            }
            _ => number(&value)?.into(),
        };
        Ok(if self.keeps_spelling { value } else { converted })
    }
}

/// The kinds of the key, from an event with this many arguments.
#[inline]
pub(crate) fn key_kinds(event: &[Value], arguments: usize) -> i64 {
    match event.get(arguments) {
        Some(Value::Number(kinds)) => kinds.mantissa() as i64,
        _ => 0,
    }
}
