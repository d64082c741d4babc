//! What a stage's rules know of those that they replaced: since when each is in force, and how far back it may look.

use keyweir_state::{Timestamp, codec};
use serde::{Deserialize, Serialize};

use super::rule::{CompiledRule, Pattern};
use super::stage::RulesBehaviour;
use crate::Behaviour;
use crate::runner::{Revise, Succession};

/// When a rule was added. A key takes it up only at its next event or timer, but as if it had done so then.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct RuleOrigin {
    /// The rule fires from this time on.
    pub since: Timestamp,
    /// It looks back over the events after this time.
    pub kept_after: Timestamp,
}

impl RuleOrigin {
    /// That of the rules that a job starts with.
    pub const START: Self = Self { since: Timestamp::MIN, kept_after: Timestamp::MIN };
}

#[derive(Serialize, Deserialize)]
enum Memo {
    /// The time up to which events may have been dropped, and the origin of each rule.
    Origins(Timestamp, Vec<RuleOrigin>),
}

impl<E, Output> RulesBehaviour<E, Output> {
    fn succession(&self, earlier: &Self, from: Timestamp) -> Succession {
        let kept_after = earlier.kept_after.max(from.saturating_sub(earlier.keep()));
        let (mut origins, mut wakes_keys) = (Vec::new(), false);
        for rule in &self.rules {
            let unchanged = earlier.rules.iter().position(|old| old.id(&earlier.zone) == rule.id(&self.zone));
            origins.push(unchanged.map_or(RuleOrigin { since: from, kept_after }, |index| earlier.origins[index]));
            wakes_keys |= unchanged.is_none() && matches!(rule.pattern, Pattern::Absence(_));
        }
        // No timer would ever clear a quiet key of a removed rule that has no length.
        let is_removed =
            |old: &&CompiledRule<E, Output>| self.rules.iter().all(|rule| rule.id(&self.zone) != old.id(&earlier.zone));
        wakes_keys |= earlier.rules.iter().filter(is_removed).any(|old| old.length().is_none());
        Succession { memo: codec::encode(&Memo::Origins(kept_after, origins)), wakes_keys }
    }

    fn recall(&mut self, memo: &[u8]) -> Result<(), String> {
        let Memo::Origins(kept_after, origins) = codec::decode(memo).map_err(|error| error.to_string())?;
        if origins.len() != self.rules.len() {
            return Err(format!("their text gave {} rules, and now gives {}", origins.len(), self.rules.len()));
        }
        (self.kept_after, self.origins) = (kept_after, origins);
        self.name_rules();
        Ok(())
    }
}

/// A behaviour that is a [`RulesBehaviour`].
pub trait RuleStage: Behaviour {
    /// The stage.
    fn stage(&self) -> &RulesBehaviour<Self::Event, Self::Output>;
    /// The same, to be changed.
    fn stage_mut(&mut self) -> &mut RulesBehaviour<Self::Event, Self::Output>;
}

impl<E: codec::Data, Output: Send + 'static> RuleStage for RulesBehaviour<E, Output> {
    fn stage(&self) -> &Self {
        self
    }

    fn stage_mut(&mut self) -> &mut Self {
        self
    }
}

/// Makes the later revisions of a stage's rules with a function of their text.
pub struct RulesReviser<F> {
    /// The function.
    pub compile: F,
    /// Whether the first revision is in arrival order, as every later one must then be.
    pub in_arrival_order: bool,
}

impl<F> RulesReviser<F> {
    fn checked<B: RuleStage>(&self, text: &[u8]) -> Result<B, String>
    where
        F: Fn(&[u8]) -> Result<B, String>,
    {
        let rules = (self.compile)(text)?;
        if (rules.stage().delivery == crate::Delivery::Arrival) != self.in_arrival_order {
            return Err("the order in which events are taken can't change".to_owned());
        }
        rules.check().map(|()| rules)
    }
}

impl<B: RuleStage, F: Fn(&[u8]) -> Result<B, String> + Send + Sync> Revise<B> for RulesReviser<F> {
    fn check(&self, text: &[u8]) -> Result<(), String> {
        self.checked(text).map(drop)
    }

    fn succeed(&self, text: &[u8], earlier: &B, from: Timestamp) -> Result<Succession, String> {
        Ok(self.checked(text)?.stage().succession(earlier.stage(), from))
    }

    fn compile(&self, text: &[u8], memo: &[u8]) -> Result<B, String> {
        let mut rules = self.checked(text)?;
        rules.stage_mut().recall(memo).map(|()| rules)
    }
}
