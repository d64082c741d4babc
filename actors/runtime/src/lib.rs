//! One node at work: a supervisor, an actor for each copy of a group, and what they share.
//!
//! It runs a [`Dataflow`], and knows nothing of how that was described. Only the `keyweir` crate is a supported API.

#![allow(
    missing_docs,
    reason = "what is public here is for the engine alone, and is documented where a name isn't enough"
)]

pub mod backup;
mod change;
mod cold_reads;
pub mod dataflow;
pub mod environment;
mod error;
pub mod footing;
mod format_1;
mod group;
pub mod inbox;
pub mod messages;
pub mod network;
mod node;
pub mod records;
pub mod release;
pub mod repair;
mod settings;
mod start;
mod supervisor;
mod sync;
mod threads;
mod verify;

pub use dataflow::Dataflow;
pub use error::{Error, ErrorKind};
pub use format_1::open_folder;
pub use node::health::{Inexact, Obstacle};
pub use node::membership::stored_jobs;
pub use node::registry::ClusterUpgrade;
pub use node::running_job::{GroupHandle, RunningJob};
pub use node::{Compiler, Core, PATIENCE, ToSupervisor, image_of};
pub use settings::NodeSettings;
pub use start::start;
pub use sync::lock;
pub use threads::Threads;
pub use verify::verify_ends;
