use serde::{Deserialize, Serialize};

use crate::Reject;

/// The pattern of a `LIKE` or an `ILIKE`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LikePattern {
    pieces: Vec<LikeToken>,
    ignores_case: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
enum LikeToken {
    Character(char),
    AnyCharacter,
    AnyRun,
}

impl LikePattern {
    pub(crate) fn new(pattern: &str, ignores_case: bool, escape: Option<char>) -> Result<Self, Reject> {
        let mut pieces = Vec::new();
        let mut characters = pattern.chars();
        while let Some(character) = characters.next() {
            pieces.push(match character {
                _ if Some(character) == escape => LikeToken::Character(
                    characters.next().ok_or_else(|| Reject::new("the pattern ends with its escape character"))?,
                ),
                '%' => LikeToken::AnyRun,
                '_' => LikeToken::AnyCharacter,
                other => LikeToken::Character(other),
            });
        }
        Ok(Self { pieces, ignores_case })
    }

    /// Goes back only to the latest `%`, so no pattern takes exponential time.
    pub(crate) fn matches(&self, text: &str) -> bool {
        let mut pieces = self.pieces.as_slice();
        let mut characters = text.chars();
        let mut retry = None;
        loop {
            if let [LikeToken::AnyRun, rest @ ..] = pieces {
                pieces = rest;
                retry = Some((rest, characters.clone()));
                continue;
            }
            let Some(character) = characters.next() else { return pieces.is_empty() };
            if pieces.first().is_some_and(|piece| self.accepts(*piece, character)) {
                pieces = &pieces[1..];
                continue;
            }
            let Some((after_run, from)) = &mut retry else { return false };
            from.next();
            (pieces, characters) = (after_run, from.clone());
        }
    }

    fn accepts(&self, piece: LikeToken, character: char) -> bool {
        let LikeToken::Character(wanted) = piece else { return true };
        wanted == character || self.ignores_case && wanted.to_lowercase().eq(character.to_lowercase())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn naive(pattern: &[char], text: &[char]) -> bool {
        match pattern {
            [] => text.is_empty(),
            ['%', rest @ ..] => (0..=text.len()).any(|skipped| naive(rest, &text[skipped..])),
            [first, rest @ ..] => text.first().is_some_and(|c| *first == '_' || first == c) && naive(rest, &text[1..]),
        }
    }

    #[test]
    fn agrees_with_trying_every_split() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..5000 {
            let pattern: Vec<char> = (0..random.usize(..6)).map(|_| ['a', 'é', '%', '_'][random.usize(..4)]).collect();
            let text: Vec<char> = (0..random.usize(..7)).map(|_| ['a', 'é'][random.usize(..2)]).collect();
            let parsed = LikePattern::new(&String::from_iter(&pattern), false, None).unwrap();
            assert_eq!(parsed.matches(&String::from_iter(&text)), naive(&pattern, &text), "{pattern:?} {text:?}");
        }
    }
}
