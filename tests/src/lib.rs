//! What tests and benchmarks need to run real processes and real servers, all on loopback.

mod nats;
mod process;
mod proxy;
mod wait;

pub use nats::{NatsServer, shared_nats_url};
pub use process::{Process, free_port};
pub use proxy::Proxy;
pub use wait::{PATIENCE, wait_for};
