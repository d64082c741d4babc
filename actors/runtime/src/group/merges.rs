//! How a source learns how far other sources have taken the stages that it shares with them.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use keyweir_state::{GroupId, StageId, Timestamp};

use super::Link;
use crate::messages::{Reply, Request};
use crate::node::Core;

/// While one source is idle, the windows that it shares with a busy one close up to this much later.
const ASK_INTERVAL: Duration = Duration::from_millis(250);
/// An answer that is lost is only asked for again.
const PATIENCE: Duration = Duration::from_secs(1);

/// The stages after a source that have more than one timed input.
#[derive(Clone)]
pub(super) struct Merges {
    pub core: Arc<Core>,
    /// The first group of each, and whether the source sends to it. Every group of a stage has the same greatest time.
    groups: Vec<(GroupId, bool)>,
}

/// What one of them said.
pub(super) struct Greatest {
    /// The stage, if the source sends to it.
    pub consumer: Option<StageId>,
    pub time: Timestamp,
}

impl Merges {
    pub fn after(link: &Link) -> Self {
        let dataflow = &link.job.dataflow;
        let first_group =
            |stage| (GroupId { stage, index: 0, ..link.id }, dataflow.stage(stage).inputs.contains(&link.id.stage));
        Self { core: link.core.clone(), groups: dataflow.merges_after(link.id.stage).map(first_group).collect() }
    }

    pub fn is_empty(&self) -> bool {
        self.groups.is_empty()
    }

    /// One that doesn't answer counts as not having started.
    pub async fn lowest_watermark(&self) -> Timestamp {
        let ask =
            async |(group, _): (GroupId, bool)| match self.core.ask_once(group, Request::Watermark, PATIENCE).await {
                Ok(Reply::Latest(time)) => time,
                _ => Timestamp::MIN,
            };
        join_all(self.groups.clone().into_iter().map(ask)).await.into_iter().min().unwrap_or(Timestamp::MAX)
    }

    /// Waits a little, and then asks each.
    pub async fn ask(self) -> Vec<Greatest> {
        self.core.sleep(ASK_INTERVAL).await;
        let ask = async |(group, is_consumer): (GroupId, bool)| {
            let Ok(Reply::Latest(time)) = self.core.ask_once(group, Request::Latest, PATIENCE).await else {
                return None;
            };
            Some(Greatest { consumer: is_consumer.then_some(group.stage), time })
        };
        join_all(self.groups.clone().into_iter().map(ask)).await.into_iter().flatten().collect()
    }
}
