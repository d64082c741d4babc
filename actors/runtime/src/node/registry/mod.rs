//! How a node uses a registry that may have lost its latest writes.
//!
//! A registry that has gone back could name a stale copy as in sync, and nothing in it shows that. But it can only go
//! back when its server starts again, which begins a new [session](keyweir_bus::Registry::session). So the registry is
//! trusted in a session only once its [`Roster`] lists that session. Until then a node's [`Gate`] is closed: running
//! groups go on, and nothing is changed or learned.
//!
//! 1. Each node compares the registry with what it remembers, and writes back whatever is later (`check`).
//! 2. Each calls the roll, and answers others' calls once it has done step 1 (`roll_call`).
//! 3. When enough have answered, the lowest of them lists the session, and every gate opens.

mod check;
mod gate;
mod roll_call;
mod snapshot;
mod upgrade;

use keyweir_protocol::assignment::Revisioned;
use std::sync::Arc;
use std::time::Duration;

pub use gate::{Gate, SetOutcome};
pub use roll_call::RollCallQueue;
pub use snapshot::Snapshot;
pub use upgrade::ClusterUpgrade;

use self::check::RegistryCheck;
use crate::messages::RollCall;
use crate::node::Core;
use crate::records::{RegistryKey, Roster};
use crate::sync::lock;
use crate::{Error, ErrorKind};

/// How often an open gate looks for a registry that was replaced, or has gone back, within one session.
const CHECK_INTERVAL: Duration = Duration::from_secs(2);

/// Waits until the registry answers, and opens the gate unless that takes a roll call.
pub async fn join(core: &Core) -> Result<(), Error> {
    if core.is_alone {
        core.open_gate(&Snapshot::read(&*core.registry).await?, None);
        return Ok(());
    }
    let mut has_warned = false;
    loop {
        match async { RegistryCheck::begin(core).await?.compare().await }.await {
            Ok(is_open) => {
                core.view().awaited = (!is_open).then(Vec::new);
                return Ok(());
            }
            Err(error) if error.kind() != ErrorKind::Unavailable => return Err(error),
            Err(error) if !std::mem::replace(&mut has_warned, true) => tracing::info!("waiting, since {error}"),
            Err(_) => {}
        }
        core.sleep(core.settings.tuning.resend_after).await;
    }
}

/// Passes the registry's changes to the supervisor, and has it checked whenever the gate closes.
pub async fn follow(core: Arc<Core>) {
    while core.view().halted.is_none() {
        let outcome = if core.is_gate_open() { follow_while_open(&core).await } else { roll_call::hold(&core).await };
        match outcome {
            Ok(()) => {}
            Err(error) if error.kind() != ErrorKind::Unavailable => return core.halt(error),
            Err(error) => {
                tracing::debug!("{error}");
                core.sleep(core.settings.tuning.resend_after).await;
            }
        }
    }
}

async fn follow_while_open(core: &Core) -> Result<(), Error> {
    let mut check_at = core.host.now() + CHECK_INTERVAL;
    while core.is_gate_open() && core.view().halted.is_none() {
        let followed = core.follow_changes().await;
        let calls = std::mem::take(&mut lock(&core.roll_call).calls);
        if !core.is_alone && (followed.is_err() || !calls.is_empty() || core.host.now() >= check_at) {
            core.close_gate_if_gone_back().await?;
            check_at = core.host.now() + CHECK_INTERVAL;
            vouch(core, calls.into_values()).await;
        }
        followed?;
    }
    Ok(())
}

/// Lists the sessions of callers that reach this same registry through another of its servers.
async fn vouch(core: &Core, calls: impl Iterator<Item = RollCall>) {
    let Some(Revisioned { revision, value: known }) = core.view().roster.clone() else { return };
    let mut next = Roster::clone(&known);
    calls.for_each(|call| next.trust(call.session));
    if next != *known {
        core.try_set(&RegistryKey::Roster, revision, &Roster { version: known.version + 1, ..next }).await;
    }
}
