//! Where a node's logs and metrics go.

use std::time::Duration;

use keyweir::Node;
use metrics::{counter, describe_counter, describe_gauge, describe_histogram};
use metrics_exporter_prometheus::PrometheusBuilder;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::recorder::Metrics;

/// Metrics are tidied this often, whether or not anybody scrapes.
const UPKEEP_INTERVAL: Duration = Duration::from_secs(5);

/// From a quick disk's sync to a stall that nears the failure time-out.
const LATENCY_BUCKETS: [f64; 12] = [0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5];

/// Logs to standard error. Other crates' lines are left out: the NATS client's repeat at every attempt to reconnect, and
/// its finest ones hold what it sends, credentials included.
pub fn start_logs(level: LevelFilter) {
    let lines = tracing_subscriber::fmt::layer().with_target(false).with_writer(std::io::stderr);
    tracing_subscriber::registry().with(lines).with(Targets::new().with_target("keyweir", level)).init();
}

/// Starts recording metrics. It must come before the node, which looks each one up once.
pub fn start_metrics() -> anyhow::Result<Metrics> {
    let metrics = Metrics::new(PrometheusBuilder::new().set_buckets(&LATENCY_BUCKETS)?.build_recorder());
    metrics::set_global_recorder(metrics.clone())?;
    describe();
    let kept = metrics.clone();
    tokio::spawn(async move {
        loop {
            tokio::time::sleep(UPKEEP_INTERVAL).await;
            kept.fill_buckets();
        }
    });
    Ok(metrics)
}

pub async fn forget_cancelled_jobs(metrics: Metrics, node: Node) {
    loop {
        tokio::time::sleep(UPKEEP_INTERVAL).await;
        metrics.forget_cancelled(&node);
    }
}

fn describe() {
    describe_counter!("keyweir_events_in_total", "Records read from sources");
    describe_counter!("keyweir_events_out_total", "Results written to sinks");
    describe_counter!("keyweir_events_left_out_total", "Events that a filter dropped on purpose");
    describe_counter!("keyweir_events_late_total", "Events that came too late for a stage");
    describe_counter!("keyweir_rejects_total", "Other records that could not be used");
    describe_counter!("keyweir_backpressure_microseconds_total", "Time that groups waited for their consumers");
    describe_counter!("keyweir_connector_retries_total", "Times that a source or a sink failed and was tried again");
    describe_gauge!(
        "keyweir_watermark_lag_seconds",
        "How far a stage's watermark is behind the clock, or NaN if it has none"
    );
    describe_counter!("keyweir_cpu_microseconds_total", "The CPU time of a stage's copies on this node");
    describe_counter!(
        "keyweir_chunks_read_for_primary_total",
        "Chunks of a topic or a stream that this node has read and parsed for its source's primary"
    );
    describe_counter!("keyweir_backup_failures_total", "Scheduled backups that could not be written");
    describe_gauge!("keyweir_last_backup_timestamp_seconds", "When a job's last scheduled backup was made");
    describe_gauge!("keyweir_replica_lag_entries", "Log entries that a stage's slowest replica lacks");
    describe_gauge!("keyweir_groups_short_of_copies", "Groups with fewer in-sync copies than their job asks for");
    describe_gauge!("keyweir_job_waiting", "1 while this cause keeps a job from working");
    describe_gauge!("keyweir_job_inexact", "1 if a job's results are not exact");
    describe_gauge!("keyweir_state_memory_bytes", "The memory that a stage's state takes");
    describe_gauge!("keyweir_state_disk_bytes", "The size of the node's store");
    describe_histogram!("keyweir_commit_seconds", "The time of one durable commit to the node's store");
    for (name, description) in [
        ("keyweir_restarts_total", "Copies restarted from their logs after a fault"),
        ("keyweir_failovers_total", "Groups taken over from a primary that did not hand them over"),
        ("keyweir_handovers_total", "Groups handed from one primary to the next"),
        ("keyweir_evictions_total", "Copies removed from an in-sync set"),
        ("keyweir_seeds_total", "Copies filled from a primary's snapshot"),
        ("keyweir_divergences_total", "Replicas whose results differed from their primary's"),
        ("keyweir_refused_messages_total", "Messages from other nodes that could not be read"),
    ] {
        describe_counter!(name, description);
        // These are rare, and a rule can't be written against a metric that isn't there.
        counter!(name).absolute(0);
    }
}
