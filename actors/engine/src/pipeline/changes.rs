//! The operations on streams that queries need.

use keyweir_behaviours::query::{Changelog, Keying, Packed, place_value};
use keyweir_behaviours::{Change, Reject};
use keyweir_state::{Row, Timestamp, Value};

use super::{Keyed, Stream};

impl Stream<Row> {
    /// Adds each row's event time to it, or NULL if it has none, and then its place if that `is_placed`.
    pub(crate) fn stamped(self, is_placed: bool) -> Self {
        self.then(move |mut row: Row, emit, next| {
            row.push(Some(emit.place.time).filter(|time| *time > Timestamp::MIN && !emit.packer.is_trial).into());
            if is_placed {
                row.push(place_value(&emit.place));
            }
            next(row, emit);
        })
    }
}

impl Stream<Change<Row>> {
    /// Makes the same change of each row that `expand` makes of a change's. An error rejects it.
    pub(crate) fn try_flat_map_rows<I: IntoIterator<Item = Row>>(
        self,
        expand: impl Fn(&Row) -> Result<I, Reject> + Send + Sync + 'static,
    ) -> Self {
        self.then(move |change: Change<Row>, emit, next| match expand(change.row()) {
            Ok(rows) => rows.into_iter().for_each(|row| next(change.with(row), emit)),
            Err(reject) => emit.reject(&reject),
        })
    }

    /// Turns changes that are net for each `tick` into the rows of a changelog.
    pub(crate) fn into_changelog(self, tick: i64) -> Self {
        self.then(move |change, emit, next| {
            next(Change::Insert(Changelog::row_of(change, emit.place.time, tick)), emit)
        })
    }

    /// The changes whose rows `is_first` holds of, and the others.
    pub(crate) fn split(mut self, is_first: fn(&[Value]) -> bool) -> [Self; 2] {
        [(self.branch(), true), (self, false)].map(|(changes, wanted)| {
            changes.then(move |change: Change<Row>, emit, next| {
                if is_first(change.row()) == wanted {
                    next(change, emit);
                }
            })
        })
    }

    pub(crate) fn keyed_by(self, keying: Keying) -> Keyed<Change<Packed>> {
        let (is_global, key) = (keying.is_global(), keying.clone());
        let keyed = self.try_key_and_map(move |it| key.key(it.row()), move |it| Ok(it.with(keying.event(it.row())?)));
        Keyed { is_global, ..keyed }
    }

    /// Keeps a deletion in one parcel with the insertion after it, so that no reader acts between the two.
    pub(crate) fn with_whole_updates(self, is_deletion: impl Fn(&Change<Row>) -> bool + Send + Sync + 'static) -> Self {
        self.then(move |change, emit, next| {
            emit.packer.is_amid_update = is_deletion(&change);
            next(change, emit);
        })
    }
}
