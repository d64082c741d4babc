//! What a source or a sink says holds across crashes.

use std::fmt;

use keyweir_connectors::{Guarantee, Sink, Source};

/// A guarantee, and what it rests on. It displays as a sink's.
#[derive(Clone, Copy)]
pub(crate) struct GuaranteeText {
    pub guarantee: Guarantee,
    caveat: Option<&'static str>,
}

impl GuaranteeText {
    pub const EXACTLY_ONCE: Self = Self { guarantee: Guarantee::ExactlyOnce, caveat: None };

    /// Exactly once, with these words after it.
    pub const fn exactly_once(caveat: &'static str) -> Self {
        Self { caveat: Some(caveat), ..Self::EXACTLY_ONCE }
    }

    pub fn of_sink<T>(sink: &(impl Sink<T> + ?Sized)) -> Self {
        Self { guarantee: sink.guarantee(), caveat: sink.caveat() }
    }

    pub fn of_source(source: &(impl Source + ?Sized)) -> Self {
        Self { guarantee: source.guarantee(), caveat: source.caveat() }
    }

    /// The promise as a source's.
    pub fn to_read(self) -> String {
        let count = if self.guarantee == Guarantee::ExactlyOnce { "once" } else { "once or more" };
        self.qualify(format!("each record counts {count}"))
    }

    fn qualify(self, words: String) -> String {
        self.caveat.into_iter().fold(words, |words, caveat| format!("{words}, {caveat}"))
    }
}

impl fmt::Display for GuaranteeText {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.qualify(self.guarantee.to_string()))
    }
}
