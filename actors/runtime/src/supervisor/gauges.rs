use std::sync::atomic::Ordering::Relaxed;

use metrics::gauge;

use super::SupervisorState;
use crate::dataflow::StageCode;
use crate::node::health::Obstacle;
use crate::node::running_job::GroupHandle;

impl SupervisorState {
    /// Sums up this node's copies, stage by stage.
    pub(super) fn set_gauges(&self) {
        if self.core.observer.is_some() {
            return;
        }
        let clock = self.core.host.clock().as_nanos();
        for job in self.jobs.values().map(|attached| &attached.job) {
            for (id, stage) in job.dataflow.stages() {
                let slots = job.slots(id);
                let labels = [("job", job.dataflow.plan.name.clone()), ("stage", stage.name.clone())];
                let replica_lag = slots.iter().map(|slot| slot.replica_lag.load(Relaxed)).max().unwrap_or(0);
                gauge!("keyweir_replica_lag_entries", &labels).set(replica_lag as f64);
                let cpu_nanos: u64 = slots.iter().map(|slot| slot.cpu_nanos.load(Relaxed)).sum();
                metrics::counter!("keyweir_cpu_microseconds_total", &labels).absolute(cpu_nanos / 1000);
                if matches!(stage.kind, StageCode::Sink { .. }) {
                    continue;
                }
                let watermarks = slots.iter().map(|slot| slot.watermark.load(Relaxed));
                let lowest = watermarks.filter(|watermark| *watermark != GroupHandle::NO_WATERMARK).min();
                // With no watermark there is no lag to give, and 0 would say that all is well.
                let lag_nanos = lowest.map_or(f64::NAN, |watermark| clock.saturating_sub(watermark).max(0) as f64);
                gauge!("keyweir_watermark_lag_seconds", &labels).set(lag_nanos / 1e9);
                let memory_bytes: u64 = slots.iter().map(|slot| slot.memory_bytes.load(Relaxed)).sum();
                gauge!("keyweir_state_memory_bytes", &labels).set(memory_bytes as f64);
            }
        }
        gauge!("keyweir_state_disk_bytes").set(self.core.store.disk_bytes() as f64);
        let view = self.core.view();
        gauge!("keyweir_groups_short_of_copies").set(self.core.under_replicated(&view) as f64);
        for job in view.live_jobs() {
            let name = &job.name;
            let code = self.core.obstacle(&view, job).map(|obstacle| obstacle.code());
            for cause in Obstacle::CODES {
                gauge!("keyweir_job_waiting", "job" => name.clone(), "cause" => cause)
                    .set(u8::from(code == Some(cause)));
            }
            gauge!("keyweir_job_inexact", "job" => name.clone()).set(u8::from(!view.inexact(job).is_empty()));
        }
    }
}
