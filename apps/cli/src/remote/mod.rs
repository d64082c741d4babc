//! `keyweir job` and `keyweir cluster`, which talk to a node over HTTP.

mod client;
pub mod cluster;
pub mod job;
mod table;
