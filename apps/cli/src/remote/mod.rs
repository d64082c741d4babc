//! `keyweir job`, `cluster`, `state` and `history`, which talk to a node over HTTP.

mod backups;
mod changes;
mod client;
pub mod cluster;
pub mod job;
pub mod keys;
mod outline;
mod rejects;
