//! Messages between Keyweir nodes, and the compare-and-set registry.
//!
//! This crate is a part of `keyweir`, which is the only supported API.

mod bus;
#[cfg(feature = "conformance")]
pub mod conformance;
mod host_port;
mod local;
#[cfg(feature = "nats")]
pub mod nats;
mod registry;

pub use bus::{Absent, Bus, Receiver};
pub use host_port::{HostPort, HostPortError};
pub use local::{LocalBus, LocalHub, LocalRegistry, Persist};
pub use registry::{Outcome, Registry, RegistryChange, RegistryError, Versioned};
