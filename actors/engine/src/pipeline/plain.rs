//! Follows a source's rows through the stages that a [`Shortcut`] can stand for.

use std::sync::{Arc, Mutex};

use keyweir_behaviours::expression::{Condition, PlainRows, Projection};
use keyweir_behaviours::output::Shortcut;
use keyweir_state::Row;

use super::Stream;
use super::draft::Wiring;

/// Where a source finds its shortcut, once the whole graph is known.
pub(super) type ShortcutSocket = Arc<Mutex<Option<Box<dyn FnOnce(&Wiring) -> Shortcut + Send>>>>;

/// What has been done to a source's rows, which have gone nowhere else.
#[derive(Default)]
pub(super) struct PlainTap {
    pub rows: PlainRows,
    pub socket: ShortcutSocket,
}

impl<T: Send + 'static> Stream<T> {
    pub(super) fn take_plain(&mut self) -> Vec<Option<PlainTap>> {
        self.taps.iter_mut().map(|tap| tap.plain.take()).collect()
    }

    /// Adds stateless `stages`, and says what those do to plain rows.
    pub(super) fn plainly<U>(
        mut self,
        follow: impl Fn(PlainRows) -> Option<PlainRows>,
        stages: impl FnOnce(Self) -> Stream<U>,
    ) -> Stream<U> {
        let (plain, mut after) = (self.take_plain(), stages(self));
        for (tap, plain) in after.taps.iter_mut().zip(plain) {
            tap.plain = plain.and_then(|PlainTap { rows, socket }| Some(PlainTap { rows: follow(rows)?, socket }));
        }
        after
    }

    /// Keeps the events of whose rows `condition` holds.
    pub(crate) fn where_rows(self, condition: Condition, row: impl Fn(&T) -> &Row + Send + Sync + 'static) -> Self {
        let plain = condition.clone();
        self.plainly(|rows| rows.filtered(&plain), |events| events.try_filter(move |event| condition.holds(row(event))))
    }
}

impl Stream<Row> {
    pub(crate) fn select(self, projection: Projection) -> Self {
        let plain = projection.clone();
        self.plainly(|rows| rows.projected(&plain), |rows| rows.try_map(move |row| projection.consume(row)))
    }
}
