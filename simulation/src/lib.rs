//! Runs whole Keyweir nodes, with their real actors, protocol and redb store, on one thread in virtual time.
//!
//! One seed picks the cluster, the job, the input and the faults, and gives the same run every time. Only the node's
//! seams are replaced: the clock, randomness, threads, the bus, the registry, the disk, and the outside ends of sources
//! and sinks.

mod amender;
mod checkers;
mod clients;
mod cluster;
mod faults;
mod growth;
mod kinesis;
mod poison;
pub mod report;
mod run;
mod scenario;
mod workload;
mod world;

pub use checkers::Violation;
pub use run::{Outcome, run};
pub use scenario::{REQUIRED_PATHS, SCENARIOS, Scenario};
