//! Has the sources that no job will read again free what they hold at their servers, and its sinks show what they held back.

use std::sync::Arc;
use std::time::Duration;

use keyweir_connectors::ConnectorErrorKind;

use crate::dataflow::{AnySource, Dataflow, StageCode};
use crate::node::Core;
use crate::node::running_job::RunningJob;

/// A source's reader may still be stopping, and in the way.
const TRIES: u32 = 12;
const PAUSE: Duration = Duration::from_millis(500);

/// The sources of `dataflow` that its `successor` hasn't.
pub fn sources_left(dataflow: &Dataflow, successor: Option<&Dataflow>) -> Vec<Arc<dyn AnySource>> {
    let left = dataflow.stages.iter().filter(|stage| successor.is_none_or(|next| next.find_stage(stage.id).is_none()));
    left.filter_map(|it| if let StageCode::Source { source, .. } = &it.kind { Some(source.clone()) } else { None })
        .collect()
}

/// It only warns of a failure, since there is no job left to fail.
pub async fn release(core: Arc<Core>, sources: Vec<Arc<dyn AnySource>>) {
    for source in sources {
        for turn in 1..=TRIES {
            let Err(error) = source.release().await else { break };
            if error.kind() != ConnectorErrorKind::Transient || turn == TRIES {
                tracing::warn!(target: "keyweir_connectors", "{error}");
                break;
            }
            core.sleep(PAUSE).await;
        }
    }
}

/// In a cluster it does nothing, since a node's last writer may not be the job's.
pub async fn release_sinks(core: Arc<Core>, job: Arc<RunningJob>) {
    for stage in job.dataflow.stages.iter().filter(|_| core.is_alone) {
        if let StageCode::Sink { sink, .. } = &stage.kind
            && let Err(error) = sink.release().await
        {
            tracing::warn!(target: "keyweir_connectors", "{error}");
        }
    }
}
