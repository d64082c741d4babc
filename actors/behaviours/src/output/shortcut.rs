//! Folds a record's plain fields straight into its window's partial aggregate.
//!
//! Most windows take sums, extremes, firsts and lasts of short numbers, behind filters that compare with constants. For those
//! no row is made and no stage is called. A record that is anything but usual, even one that is only late, is declined, and
//! goes the usual way. Since a window may get any number of partials, the results are the same.

use std::sync::Arc;

use keyweir_state::{Decimal, Place, PlainField, Row, Timestamp, codec};

use super::Packer;
use super::keyed_edge::consumer;
use super::partials::{KeyRef, Partial, Partials, Stretches};
use crate::aggregate::summary::Summary;
use crate::expression::{Accumulator, Aggregates, PlainGrouping, keys};
use crate::window::Window;
use crate::{Aggregate, Behaviour, Reject};

/// It gives up on a chunk once it has declined this many more records than it has taken.
const PATIENCE: isize = 256;

/// The short way from a source into a window stage.
pub struct Shortcut {
    grouping: PlainGrouping,
    windows: Arc<dyn PartialWriter>,
    /// See [`KeyedEdge::groups`](super::KeyedEdge::groups).
    groups: (usize, u32),
}

impl Shortcut {
    /// The way into the stage that applies `grouping` to each `window`, and has these groups.
    pub fn new(grouping: PlainGrouping, window: impl Window, groups: (usize, u32)) -> Self {
        Self { windows: Arc::new(window.aggregate(Merging(grouping.aggregates.clone()))), grouping, groups }
    }

    /// Starts on a chunk of this [stream](Place::stream).
    pub fn fold(&self, stream: u64) -> ShortcutFold<'_> {
        let arguments = vec![Argument::default(); self.grouping.arguments.len()];
        let (partials, summaries) = Default::default();
        ShortcutFold { shortcut: self, stream, partials, arguments, summaries, patience: PATIENCE }
    }
}

/// Takes whole accumulators for its events. A window of it has the same state as a window of the aggregates themselves.
struct Merging(Aggregates);

impl Aggregate<Accumulator> for Merging {
    type Accumulator = Accumulator;
    type Prepared = ();
    type Output = ();

    fn description(&self) -> String {
        self.0.description()
    }

    fn folds(&self) -> bool {
        self.0.folds()
    }

    fn prepare(&self, _: &Accumulator, _: &Accumulator) -> Result<(), Reject> {
        Ok(())
    }

    fn accumulate(&self, accumulator: &mut Accumulator, (): (), other: &Accumulator, _: &Place) {
        self.combine(accumulator, other).expect("aggregates that fold combine without fail");
    }

    fn combine(&self, accumulator: &mut Accumulator, other: &Accumulator) -> Result<(), Reject> {
        self.0.combine(accumulator, other)
    }

    fn finish(&self, _: &Accumulator) -> Result<(), Reject> {
        Ok(())
    }
}

trait PartialWriter: Stretches + Send + Sync {
    /// Appends the partial of some `events`, whose first and last were at these places.
    fn write(&self, events: &Accumulator, places: &[Place; 2], out: &mut Vec<u8>) -> Result<(), ()>;
}

impl<B: Behaviour<Event = Accumulator>> PartialWriter for B {
    fn write(&self, events: &Accumulator, [first, last]: &[Place; 2], out: &mut Vec<u8>) -> Result<(), ()> {
        let mut state = B::State::default();
        self.fold(&mut state, events, first).map_err(drop)?;
        // A session lasts until its last event.
        self.fold(&mut state, &Accumulator::default(), last).map_err(drop)?;
        codec::append(&state, out).map_err(drop)
    }
}

/// How many places an argument's summaries have, and its digits in the record in hand.
#[derive(Clone, Copy, Default)]
struct Argument {
    scale: u32,
    digits: i64,
}

/// The times and the positions of a partial's first and last events.
struct Ends {
    first: (Timestamp, u64),
    last: (Timestamp, u64),
    is_key_number: bool,
}

/// One chunk on its way through a [`Shortcut`].
pub struct ShortcutFold<'a> {
    shortcut: &'a Shortcut,
    stream: u64,
    partials: Partials<Ends>,
    arguments: Vec<Argument>,
    /// One for each partial and argument.
    summaries: Vec<Summary>,
    patience: isize,
}

impl ShortcutFold<'_> {
    /// Whether it is worth offering it records.
    #[inline]
    pub fn is_open(&self) -> bool {
        self.patience > 0 && !self.partials.has_given_up
    }

    /// Says whether it took the record, which is the next of its chunk and is judged by `watermark`.
    #[inline(always)]
    pub fn take(
        &mut self,
        fields: &[PlainField<'_>],
        at: (Timestamp, u64),
        watermark: Timestamp,
        packer: &mut Packer,
    ) -> bool {
        let is_taken = !self.partials.has_given_up && self.try_take(fields, at, watermark, packer).is_some();
        self.patience += if is_taken { 1 } else { -1 };
        if self.partials.has_given_up {
            packer.stop_folding();
        }
        is_taken
    }

    #[inline(always)]
    fn try_take(
        &mut self,
        fields: &[PlainField<'_>],
        at @ (time, _): (Timestamp, u64),
        watermark: Timestamp,
        packer: &mut Packer,
    ) -> Option<()> {
        let Shortcut { grouping, windows, .. } = self.shortcut;
        if !grouping.keeps(fields)? {
            packer.tally.left_out += 1;
            return Some(());
        }
        let (start, deadline) = self.partials.stretch(&**windows, time).filter(|it| it.1 >= watermark)?;
        let key = match grouping.key.map_or(Some(&PlainField::Text("")), |field| fields.get(field))? {
            PlainField::Text(text) => KeyRef::Text(text),
            PlainField::Number(number) => KeyRef::Number(number.short_digits(0)?),
            PlainField::Other => return None,
        };
        if self.read_arguments(fields).is_none() {
            self.add_places(fields, packer)?;
        }
        let width = self.arguments.len();
        let Partial { events, number, state: ends, .. } = match self.partials.find(key, start) {
            Some(partial) => partial,
            None => {
                let ends = Ends { first: at, last: at, is_key_number: matches!(key, KeyRef::Number(_)) };
                let partial = self.partials.add(key, start, ends)?;
                self.summaries.resize(self.summaries.len() + width, Summary::EMPTY);
                partial
            }
        };
        // Positions rise, so of two events of one time the earlier is there first.
        let (is_first, is_last) = (*events == 0 || time < ends.first.0, time >= ends.last.0);
        if is_first {
            ends.first = at;
        }
        ends.last = std::hint::select_unpredictable(is_last, at, ends.last);
        *events += 1;
        for (summary, argument) in self.summaries[*number as usize * width..].iter_mut().zip(&self.arguments) {
            summary.add(argument.digits, is_first, is_last);
        }
        packer.least_deadline = deadline.min(packer.least_deadline);
        Some(())
    }

    /// Reads the arguments with the places that they have had so far, if those are enough.
    #[inline(always)]
    fn read_arguments(&mut self, fields: &[PlainField<'_>]) -> Option<()> {
        for (term, argument) in self.shortcut.grouping.arguments.iter().zip(&mut self.arguments) {
            argument.digits = term.number(fields)?.short_digits(argument.scale)?;
        }
        Some(())
    }

    /// Reads the arguments with as many places as this record needs, if they then fit. The partials so far are packed.
    #[cold]
    fn add_places(&mut self, fields: &[PlainField<'_>], packer: &mut Packer) -> Option<()> {
        let finer = self.shortcut.grouping.arguments.iter().zip(&self.arguments).map(|(term, argument)| {
            let number = term.number(fields)?;
            let scale = argument.scale.max(number.scale());
            // At a scale where not even 1 fits, most later records would be declined.
            Decimal::ONE.short_digits(scale)?;
            Some(Argument { scale, digits: number.short_digits(scale)? })
        });
        let finer = finer.collect::<Option<_>>()?;
        self.pack(packer);
        self.arguments = finer;
        Some(())
    }

    /// Packs its partials, and starts afresh. One that has a single event is sent as that, which is shorter.
    pub fn pack(&mut self, packer: &mut Packer) {
        let Shortcut { grouping, windows, groups } = self.shortcut;
        for (key, Partial { events, number, state: ends, .. }) in std::mem::take(&mut self.partials).in_order() {
            let places = [ends.first, ends.last].map(|(time, position)| Place {
                time,
                stream: self.stream,
                position,
                ..Place::default()
            });
            let (summaries, arguments) = (&self.summaries[*number as usize * self.arguments.len()..], &self.arguments);
            let (kinds, writer) =
                (if ends.is_key_number { keys::NUMBER } else { 0 }, packer.writer(consumer(*groups, key)));
            let packed = if *events == 1 {
                let values = summaries.iter().zip(arguments).map(|(summary, argument)| summary.first(argument.scale));
                let event: Row = values.chain((kinds != 0).then(|| kinds.into())).collect();
                writer.push(key.as_str(), &places[0], |out| codec::append(&event, out).map_err(drop))
            } else {
                let count = u64::from(*events);
                let accumulator = grouping.aggregates.accumulator(count, kinds, |call| {
                    summaries[call.value].accumulator(call.kind, arguments[call.value].scale, count, &places)
                });
                writer.push_partial(key.as_str(), &places[0], *events, |out| windows.write(&accumulator, &places, out))
            };
            packer.has_unpacked_partial |= packed.is_err();
        }
        self.summaries.clear();
    }
}
