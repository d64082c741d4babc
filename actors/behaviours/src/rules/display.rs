//! A key's progress with each rule, for people.

use keyweir_state::Value;

use super::frame::Frame;
use super::pages::Slots;
use super::progress::{Moment, RuleProgress};
use super::rule::{CompiledRule, Pattern};
use crate::display::{failure, object};

impl RuleProgress {
    /// How far the rule has come at `moment`. It forgets what has expired by then, so call it only on a copy.
    pub fn show<E, O>(&mut self, rule: &CompiledRule<E, O>, moment: &Moment<'_>, slots: &mut dyn Slots) -> Value {
        self.expire(rule, moment, slots);
        let mut fields = vec![("rule", rule.name.as_str().into())];
        match (self, &rule.pattern) {
            (Self::Threshold(frame), _) => {
                fields.push(("kind", "threshold".into()));
                fields.extend(measures(rule, frame, moment, slots));
            }
            (Self::Streak(frame, streak), Pattern::Streak(_, days)) => {
                let today = moment.days.index(moment.clock);
                if streak.is_some_and(|streak| streak.day < today) {
                    frame.clear(slots);
                }
                let running = streak.filter(|streak| streak.day + 1 >= today).map_or(0, |streak| {
                    let is_broken = streak.day < today && !streak.holds;
                    if is_broken { 0 } else { streak.days_before.saturating_add(streak.holds.into()) }
                });
                // A condition that holds over empty days has held for ever.
                let running = if running == u32::MAX { *days } else { running };
                fields.push(("kind", "streak".into()));
                fields.extend([("days_running", i64::from(running).into()), ("days", i64::from(*days).into())]);
                fields.extend(measures(rule, frame, moment, slots));
            }
            (Self::Sequence(partials), _) => {
                let done = partials.iter().rposition(|partial| !partial.is_empty());
                let since = done.map(|done| partials[done][0].time);
                fields.push(("kind", "sequence".into()));
                fields.push(("steps_done", done.map_or(0, |done| done as i64 + 1).into()));
                fields.extend([("steps", (partials.len() as i64).into()), ("since", since.into())]);
            }
            (Self::Absence(waits), _) => {
                fields.push(("kind", "absence".into()));
                fields.push(("unanswered", Value::Number(waits.len().into())));
                fields.push(("fires_at", waits.front(slots).map(|wait| wait.time).into()));
            }
            (Self::Streak(..), _) => {}
        }
        object(fields)
    }
}

/// The aggregates that a rule's `when` reads, and whether it holds over them.
fn measures<E, O>(
    rule: &CompiledRule<E, O>,
    frame: &Frame,
    moment: &Moment<'_>,
    slots: &mut dyn Slots,
) -> Vec<(&'static str, Value)> {
    let (Pattern::Threshold(when) | Pattern::Streak(when, _)) = &rule.pattern else { return Vec::new() };
    match frame.results(&rule.aggregates.calls[..when.calls], slots) {
        Ok(values) => {
            let named = object(rule.aggregates.labels.iter().zip(values.iter().cloned()));
            let holds = when.holds.judge(moment.key, moment.clock, 0, &values);
            vec![("holds", holds.unwrap_or(false).into()), ("values", named)]
        }
        Err(cause) => vec![("values", failure(&cause))],
    }
}
