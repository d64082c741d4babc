//! Ready-made behaviours other than windows.

mod distinct;
mod expiry;
mod health;
mod reorder;
mod running;
mod stateful_map;

pub use distinct::Distinct;
pub use health::{HealthMonitor, HealthReport};
pub use reorder::Reorder;
pub use running::{Running, Update};
pub use stateful_map::StatefulMap;
