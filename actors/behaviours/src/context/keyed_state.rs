use keyweir_state::Key;
use keyweir_state::keyed::{Agenda, Cells, RowPrefix, StateError};

/// The state and the timers of every key of a group.
pub(crate) struct KeyedState<S> {
    pub cells: Cells<S>,
    /// Event-time timers.
    pub agenda: Agenda,
    pub clock_timers: Agenda,
    pub endings: Agenda,
    pub calls_on_end: bool,
    pub has_emitted: bool,
    /// The key whose change was last numbered.
    pub last_changed: Key,
    /// The cursor that the call in hand goes on from, and the one at which it has asked to be suspended.
    pub resumed_at: Option<Vec<u8>>,
    pub suspended_at: Option<Vec<u8>>,
    /// The first read or write that failed in that call, and the blank state that the call went on with.
    pub error: Option<StateError>,
    pub spare: Option<S>,
}

impl<S> KeyedState<S> {
    /// `agenda_of` gives the queue in a section.
    pub fn new(cells: Cells<S>, agenda_of: impl Fn(RowPrefix) -> Agenda, calls_on_end: bool) -> Self {
        Self {
            cells,
            agenda: agenda_of(RowPrefix::Agenda),
            clock_timers: agenda_of(RowPrefix::ClockTimers),
            endings: agenda_of(RowPrefix::Endings),
            calls_on_end,
            has_emitted: false,
            last_changed: Key::default(),
            resumed_at: None,
            suspended_at: None,
            error: None,
            spare: None,
        }
    }
}
