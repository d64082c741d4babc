//! Checks that a server can hold a cluster.

use std::time::Duration;

use async_nats::{Client, ServerInfo};
use bytes::Bytes;

use super::NatsError;

/// The first line of releases with `sync_interval`. Earlier ones never sync a write that they have acknowledged.
const OLDEST_VERSION: (u32, u32) = (2, 10);

/// Room for a job file in one registry value.
const LEAST_PAYLOAD_BYTES: usize = 512 << 10;

const SYNC_ADVICE: &str = "put `sync_interval: always` in the `jetstream` block of the server's configuration";

pub(super) async fn check(client: &Client, address: &str) -> Result<(), NatsError> {
    let info = client.server_info();
    if let Some(advice) = fault_of(&info) {
        return Err(NatsError::unfit(address, advice));
    }
    match syncs_always(client, &info.server_id).await {
        Some(true) => {}
        Some(false) => {
            let advice =
                format!("a power cut would lose writes to the registry that it has acknowledged; {SYNC_ADVICE}");
            return Err(NatsError::unfit(address, advice));
        }
        None => tracing::debug!("NATS doesn't show whether it syncs each write"),
    }
    Ok(())
}

fn fault_of(info: &ServerInfo) -> Option<String> {
    let mut numbers = info.version.split(['.', '-']).map(|number| number.parse().unwrap_or(0));
    if (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0)) < OLDEST_VERSION {
        let (major, minor) = OLDEST_VERSION;
        return Some(format!("its version is {}; install nats-server {major}.{minor} or later", info.version));
    }
    if !info.jetstream {
        return Some(format!("JetStream is off; start the server with `--jetstream`, and {SYNC_ADVICE}"));
    }
    if info.max_payload < LEAST_PAYLOAD_BYTES {
        return Some(format!("its `max_payload` is {} bytes; raise it to the default of 1MB", info.max_payload));
    }
    None
}

/// Only the system account may ask this, unless it exports the service to ours.
async fn syncs_always(client: &Client, server_id: &str) -> Option<bool> {
    let request = client.request(format!("$SYS.REQ.SERVER.{server_id}.VARZ"), Bytes::new());
    let reply = tokio::time::timeout(Duration::from_millis(500), request).await.ok()?.ok()?;
    let variables: serde_json::Value = serde_json::from_slice(&reply.payload).ok()?;
    Some(variables.pointer("/data/jetstream/config")?["sync_always"] == true)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_are_compared_as_numbers() {
        let fault = |version: &str| {
            let version = version.to_owned();
            fault_of(&ServerInfo { version, jetstream: true, max_payload: 1 << 20, ..ServerInfo::default() })
        };
        assert_eq!(fault("2.9.10").unwrap(), "its version is 2.9.10; install nats-server 2.10 or later");
        assert_eq!([fault("2.10.0"), fault("2.15.3-RC.1"), fault("3.0.0")], [None, None, None]);
    }
}
