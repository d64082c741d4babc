//! Rules over each key's history: thresholds, streaks, sequences and absences.
//!
//! A key has one small head, with each rule's progress under a hash of the rule's name and definition. Whatever grows
//! with its history lies in pages, each in a slot of its own, and an event touches only the pages at the ends.

mod display;
mod distinct;
mod frame;
mod history;
mod lineage;
mod pages;
mod progress;
mod queue;
mod rule;
pub mod sql;
mod stage;
#[cfg(test)]
mod tests;
mod typed;

pub use lineage::{RuleStage, RulesReviser};
pub use typed::{Match, Measure, Rule, Rules};
