//! What tests and benchmarks need to run real processes and real servers, all on loopback.

mod api;
mod cluster;
mod load;
mod nats;
mod node;
mod process;
mod proxy;
mod wait;

pub use api::{Api, Reply};
pub use cluster::Cluster;
pub use load::{Load, Pace, Totals, totals_job};
pub use nats::{NatsServer, shared_nats_url};
pub use node::{NodeProcess, keyweir};
pub use process::{Process, free_port, from_script};
pub use proxy::Proxy;
pub use wait::{PATIENCE, wait_for};
