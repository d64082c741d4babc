//! A connection for a connector, made with the same login and TLS as a node's own.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use async_nats::{Client, ConnectOptions, Event, ServerError};
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::sync::watch;

use super::jetstream::{self, RequestError};
use super::link::Dialer;
use super::{NatsError, NatsOptions};

/// The client can't be told never to reconnect. By this time its user has seen the fault, and dropped it.
const RECONNECT_DELAY: Duration = Duration::from_secs(60);

/// A connection that fails for good when its link is lost. One that came back by itself would send a writer's later
/// messages ahead of those that the old link lost.
pub struct Connection {
    client: Client,
    address: String,
    fault: watch::Receiver<Option<RequestError>>,
}

impl Connection {
    /// Connects to one of the servers. Their monitoring shows it as `name`.
    pub async fn open(options: &NatsOptions, name: &str) -> Result<Self, NatsError> {
        let dialer = Dialer::new(options, name.to_owned())?;
        let (report, fault) = watch::channel(None);
        let has_connected = Arc::new(AtomicBool::new(false));
        let is_again = has_connected.clone();
        let settings = ConnectOptions::new()
            .name(name)
            // The login is for the servers that were named, and not for those that they tell of.
            .ignore_discovered_servers()
            .max_reconnects(options.urls.len())
            .reconnect_delay_callback(move |_| RECONNECT_DELAY * u32::from(is_again.load(Ordering::Relaxed)))
            .event_callback(move |event| {
                if let Some(fault) = fault_of(event) {
                    report.send_modify(|first| _ = first.get_or_insert(fault));
                }
                async {}
            });
        let client = dialer.connect(settings).await?;
        has_connected.store(true, Ordering::Relaxed);
        Ok(Self { client, address: dialer.address().to_owned(), fault })
    }

    /// The client. Wait for its answers through [`Connection::within`].
    pub fn client(&self) -> &Client {
        &self.client
    }

    /// The servers, without any login, for messages.
    pub fn address(&self) -> &str {
        &self.address
    }

    /// Calls JetStream's API at `$JS.API.` and `route`.
    pub async fn call<T: DeserializeOwned>(&self, route: &str, body: &Value) -> Result<T, RequestError> {
        self.unless_broken(jetstream::call(&self.client, format!("$JS.API.{route}"), jetstream::json_request(body)))
            .await
    }

    /// Waits for `work`, but for no longer than `limit`, and not once the link is lost or a permission is denied.
    pub async fn within<T>(
        &self,
        limit: Duration,
        work: impl Future<Output = Result<T, RequestError>>,
    ) -> Result<T, RequestError> {
        let outcome = tokio::time::timeout(limit, self.unless_broken(work)).await;
        outcome.unwrap_or_else(|_| Err(RequestError::Unanswered(format!("NATS was silent for {limit:?}"))))
    }

    async fn unless_broken<T>(&self, work: impl Future<Output = Result<T, RequestError>>) -> Result<T, RequestError> {
        let mut fault = self.fault.clone();
        let broken = async { fault.wait_for(Option::is_some).await.ok().and_then(|fault| fault.clone()) };
        tokio::select! {
            biased;
            fault = broken => Err(fault.unwrap_or_else(lost)),
            outcome = work => outcome,
        }
    }
}

fn lost() -> RequestError {
    RequestError::Unanswered("the connection was lost".to_owned())
}

/// The server answers a denied message with an error on the connection, and with no reply.
fn fault_of(event: Event) -> Option<RequestError> {
    match event {
        Event::Disconnected => Some(lost()),
        Event::ServerError(ServerError::Other(text)) if text.to_lowercase().contains("permissions violation") => {
            Some(RequestError::Denied(text))
        }
        _ => None,
    }
}
