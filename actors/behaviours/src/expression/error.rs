use std::fmt::Display;

use crate::reject::shorten;

/// An expression can't be used. The message quotes it, and says what to do.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{problem}, in `{}`{}", shorten(expression), hint.as_ref().map(|hint| format!("; {hint}")).unwrap_or_default())]
pub struct ExpressionError {
    /// The expression, or the list that holds it.
    pub expression: String,
    /// What is wrong.
    pub problem: String,
    /// What to do about it.
    pub hint: Option<String>,
    /// The word at fault, if there is one.
    pub word: Option<String>,
}

impl ExpressionError {
    /// An error with no hint yet.
    pub fn new(problem: impl Display) -> Self {
        Self { expression: String::new(), problem: shorten_words(&problem.to_string()), hint: None, word: None }
    }

    /// Says what to do.
    pub fn hint(self, hint: impl Display) -> Self {
        Self { hint: Some(hint.to_string()), ..self }
    }

    /// Says which word is at fault.
    pub fn word(self, word: &str) -> Self {
        Self { word: Some(word.to_owned()), ..self }
    }

    pub(crate) fn within(self, expression: &str) -> Self {
        Self { expression: expression.to_owned(), ..self }
    }
}

/// The one of `known` that `word` is most likely a slip for, if any is close.
pub fn nearest<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word = shorten(word).to_lowercase();
    let allowed = word.chars().count().div_ceil(3) + usize::from(word.len() == 3);
    known
        .into_iter()
        .map(|candidate| {
            let lower = candidate.to_lowercase();
            // Of two that are as far, `cnt` is more likely `count` than `int`.
            let starts_apart = lower.chars().next() != word.chars().next();
            (strsim::osa_distance(&word, &lower), starts_apart, candidate)
        })
        .filter(|&(distance, starts_apart, _)| distance + usize::from(starts_apart) <= allowed)
        .min_by_key(|&(distance, starts_apart, _)| (distance + usize::from(starts_apart), starts_apart))
        .map(|(_, _, candidate)| candidate)
}

/// A hint for a `word` that is not one of `known`: the nearest of them, or else all of them.
pub fn suggest<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let known: Vec<&str> = known.into_iter().collect();
    match nearest(word, known.iter().copied()) {
        Some(near) => format!("did you mean `{near}`?"),
        None if known.is_empty() => "there are none to choose from".to_owned(),
        None => format!("choose from `{}`", known.join("`, `")),
    }
}

/// A problem may quote a name or a literal of any length.
fn shorten_words(problem: &str) -> String {
    problem.split(' ').map(shorten).collect::<Vec<_>>().join(" ")
}
