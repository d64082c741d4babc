//! What tests and benchmarks need to run real processes and real servers, all on loopback.

mod api;
mod cluster;
mod kafka;
mod kinesis;
mod load;
mod nats;
mod node;
mod postgres;
mod process;
mod proxy;
mod python;
pub mod released;
mod s3;
mod wait;

pub use api::{Api, Reply};
pub use cluster::Cluster;
pub use kafka::KafkaServer;
pub use kinesis::{KinesisProxy, KinesisServer};
pub use load::{Load, Pace, Totals, totals_job};
pub use nats::{NatsServer, shared_nats_url};
pub use node::{NodeProcess, keyweir};
pub use postgres::PostgresServer;
pub use process::{Process, free_port, from_script};
pub use proxy::Proxy;
pub use python::{python, run_python};
pub use s3::S3Server;
pub use wait::{PATIENCE, wait_for};
