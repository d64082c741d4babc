//! The bus over core NATS, and the registry in a JetStream stream.

mod bus;
mod connection;
mod error;
mod jetstream;
mod link;
mod options;
mod pieces;
mod registry;
mod server;

use std::sync::Arc;

use keyweir_state::StoreId;

pub use connection::Connection;
pub use error::NatsError;
pub use jetstream::{RequestError, code, read_reply};
pub use options::NatsOptions;

use crate::{Bus, Registry};
use bus::NatsBus;
use link::{ConnectionThreads, Dialer, Purpose};
use registry::NatsRegistry;

/// Joins the cluster that `options` names, as the node that has the store `me`, and makes the cluster's registry if
/// there is none. It tries once, so see [`NatsError::may_pass`]. From then on a lost connection is made again,
/// for as long as the bus or the registry is kept.
pub async fn connect(options: &NatsOptions, me: StoreId) -> Result<(Arc<dyn Bus>, Arc<dyn Registry>), NatsError> {
    let dialer = Arc::new(Dialer::new(options, format!("keyweir {} {me}", options.cluster))?);
    let threads = Arc::new(ConnectionThreads::start()?);
    let (options, kept) = (options.clone(), threads.clone());
    let joining = threads.run(Purpose::Registry, async move {
        let client = dialer.dial(Purpose::Registry).await?;
        server::check(&client, dialer.address()).await?;
        let bus = NatsBus::open(&dialer, &options.cluster, me, kept.clone()).await?;
        let registry = NatsRegistry::open(client, &options, dialer.address(), kept).await?;
        Ok((Arc::new(bus) as Arc<dyn Bus>, Arc::new(registry) as Arc<dyn Registry>))
    });
    joining.await
}
