//! Runs whole Keyweir nodes, with their real actors, protocol and redb store, on one thread in virtual time.
//!
//! One seed picks the cluster, the job, the input and the faults, and gives the same run every time. Only the node's
//! seams are replaced: the clock, randomness, threads, the bus, the registry, the disk, and the outside ends of sources
//! and sinks.

mod chaos;
mod checkers;
mod clients;
mod cluster;
#[cfg(test)]
mod divergence;
mod editor;
mod faults;
mod finish;
mod growth;
mod kinesis;
mod notes;
mod outcome;
mod poison;
pub mod report;
mod rule_changer;
mod run;
mod scenario;
mod upgrader;
mod workload;
mod world;

pub use checkers::Violation;
pub use outcome::RunOutcome;
pub use run::run;
pub use scenario::{REQUIRED_PATHS, SCENARIOS, Scenario};
