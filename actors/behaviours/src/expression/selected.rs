//! A stage's aggregates together with the names that its job file gives to their arguments and results.

use keyweir_state::{Key, Place, Row, Timestamp, Value};

use super::{Accumulator, Finished, Grouping};
use crate::display::{failure, object};
use crate::{Aggregate, Reject};

/// The [`Aggregates`](super::Aggregates) of a [`Grouping`], shown as its `select` list.
pub struct Selected(pub Grouping);

impl Aggregate<Row> for Selected {
    type Accumulator = Accumulator;
    type Prepared = ();
    type Output = Finished;

    fn description(&self) -> String {
        self.0.aggregates.description()
    }

    fn grows(&self) -> bool {
        self.0.aggregates.grows()
    }

    fn folds(&self) -> bool {
        self.0.aggregates.folds()
    }

    #[inline]
    fn prepare(&self, accumulator: &Accumulator, event: &Row) -> Result<(), Reject> {
        self.0.aggregates.prepare(accumulator, event)
    }

    #[inline]
    fn accumulate(&self, accumulator: &mut Accumulator, (): (), event: &Row, place: &Place) {
        self.0.aggregates.accumulate(accumulator, (), event, place);
    }

    fn combine(&self, accumulator: &mut Accumulator, other: &Accumulator) -> Result<(), Reject> {
        self.0.aggregates.combine(accumulator, other)
    }

    fn finish(&self, accumulator: &Accumulator) -> Result<Finished, Reject> {
        self.0.aggregates.finish(accumulator)
    }

    fn show(&self, accumulator: &Accumulator, key: &Key, times: &[Timestamp]) -> Value {
        let Grouping { key: key_fields, result, .. } = &self.0;
        match self.finish(accumulator).and_then(|finished| result.apply(&self.0.context(key, times, finished))) {
            Ok(row) => {
                let columns = result.layout().names().iter().zip(row.iter().cloned());
                object(columns.skip(key_fields.names().len() + times.len()))
            }
            Err(cause) => failure(&cause),
        }
    }

    fn show_event(&self, event: &Row) -> Option<Value> {
        Some(object(self.0.argument_names.iter().zip(event.iter().cloned()).filter(|(name, _)| !name.is_empty())))
    }
}
