use std::fmt::Display;

/// The cause of a late event's reject.
pub const LATE: &str = "late";
/// How much of an expression or a value a message quotes.
const QUOTED_CHARACTERS: usize = 200;

/// Why an event can't be used, or a result can't be given.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}", .0.cause)]
// It is one pointer, so that a `Result` with it is returned in a register.
pub struct Reject(Box<Details>);

#[derive(Clone, Debug, PartialEq, Eq)]
struct Details {
    cause: String,
    is_lost_result: bool,
}

impl Reject {
    /// A reject of an event that can't be used, with this cause.
    #[cold]
    pub fn new(cause: impl Display) -> Self {
        Self(Box::new(Details { cause: cause.to_string(), is_lost_result: false }))
    }

    /// A reject in place of a result that can't be given although its events were sound, as on overflow. The job goes
    /// on, but is inexact.
    #[cold]
    pub fn lost_result(cause: impl Display) -> Self {
        Self(Box::new(Details { cause: cause.to_string(), is_lost_result: true }))
    }

    /// Whether it was made by [`Reject::lost_result`].
    pub fn is_lost_result(&self) -> bool {
        self.0.is_lost_result
    }

    /// The same kind of reject with another cause, such as one that also says where it happened.
    #[cold]
    pub fn with_cause(&self, cause: impl Display) -> Self {
        Self(Box::new(Details { cause: cause.to_string(), is_lost_result: self.is_lost_result() }))
    }
}

/// The start of `text`, for a message.
pub(crate) fn shorten(text: &str) -> String {
    keyweir_state::excerpt(text, QUOTED_CHARACTERS)
}
