use std::time::Duration;

use futures_util::future::join_all;
use keyweir_plan::operators::Role;
use keyweir_runtime::messages::{Reply, Request};
use keyweir_runtime::{PATIENCE, backup};
use keyweir_state::GroupId;

use super::{Job, STATUS_PATIENCE};
use crate::{Error, Export, JobStatus};

/// How long a suspended job must stand still. It is longer than a lost parcel takes to be sent again.
const STILLNESS: Duration = Duration::from_millis(500);

impl Job {
    /// Fixes one consistent cut of it, with its tables and its idempotency keys, for [`Node::import`](crate::Node::import).
    /// A suspended job is first given some seconds to write what it had read, so that an import doesn't repeat that.
    pub async fn export(&self) -> Result<Export, Error> {
        let core = self.node.core();
        if self.status() == JobStatus::Suspended {
            core.within(PATIENCE, self.come_to_rest()).await;
        }
        Ok(Export { export: backup::Export::begin(core, self.record.id).await?, node: self.node.clone() })
    }

    async fn come_to_rest(&self) {
        let (core, record, mut last) = (self.node.core(), self.current(), None);
        let is_sink = |group: &GroupId| record.stage(group.stage).is_some_and(|stage| stage.role == Role::Sink);
        let sinks: Vec<_> = record.group_ids().filter(is_sink).collect();
        loop {
            let asked =
                sinks.iter().map(|sink| core.ask_once(*sink, Request::IsDrained(record.plan.cut), STATUS_PATIENCE));
            let is_idle = join_all(asked).await.iter().all(|answer| matches!(answer, Ok(Reply::Is(true))));
            let now = if is_idle { Some(self.progress().await) } else { None };
            if now.is_some() && now == last {
                return;
            }
            last = now;
            core.sleep(STILLNESS).await;
        }
    }
}
