use keyweir_state::keyed::{Agenda, Cells, StateError};

/// The state and the timers of every key of a group.
pub(crate) struct KeyedState<S> {
    pub cells: Cells<S>,
    /// Event-time timers.
    pub agenda: Agenda,
    pub clock_timers: Agenda,
    pub endings: Agenda,
    pub calls_on_end: bool,
    pub has_emitted: bool,
    pub fault: Option<StateError>,
    pub spare: Option<S>,
}
