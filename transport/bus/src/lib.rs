//! Messages between Keyweir nodes, and the compare-and-set registry.
//!
//! This crate is a part of `keyweir`, which is the only supported API.

mod bus;
mod registry;

pub use bus::{Bus, Receiver};
pub use registry::{Change, Outcome, Registry, RegistryError, Versioned};
