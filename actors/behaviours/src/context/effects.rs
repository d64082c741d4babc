//! Where what a behaviour gives out goes.

use keyweir_state::parcel::Phase;
use keyweir_state::{Key, Place};

use crate::Reject;

/// The position of a group's first result that doesn't wait for the watermark, above those of all that do.
pub const FIRST_PROMPT: u64 = 1 << 63;

/// Takes what a behaviour gives out.
pub trait Effects<Output> {
    /// A result, and what caused it.
    fn emit(&mut self, output: Output, phase: Phase, place: Place, trigger: Trigger<'_>);
    /// An event that can't be used, as JSON, or a timer that failed.
    fn reject(&mut self, reject: &Reject, key: &Key, place: &Place, event: Option<String>);
    /// An event was left out on purpose.
    fn leave_out(&mut self);
    /// An event is applied after a later one of its key.
    fn out_of_order(&mut self);
}

/// What caused a result, in case a later stage rejects it.
#[derive(Clone, Copy, Default)]
pub struct Trigger<'a> {
    /// Gives the event that caused it as JSON, unless a timer did.
    pub event: Option<&'a dyn Fn() -> Option<String>>,
    /// Whether the result is an event that was only passed on, as `distinct` does.
    pub is_passed_on: bool,
}
