//! Keeps the counters and gauges of `/metrics`. The exporter's own recorder can't forget those of a cancelled job.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use keyweir::{JobStatus, Node};
use metrics::atomics::AtomicU64;
use metrics::{Counter, Gauge, Histogram, Key, KeyName, Metadata, Recorder, SharedString, Unit};
use metrics_exporter_prometheus::PrometheusRecorder;
use metrics_exporter_prometheus::formatting::{sanitize_label_value, write_help_line, write_type_line};

/// A handle to the process's metrics.
#[derive(Clone)]
pub struct Metrics {
    /// No histogram belongs to a job.
    histograms: Arc<PrometheusRecorder>,
    registered: Arc<Mutex<Registered>>,
}

#[derive(Default)]
struct Registered {
    descriptions: BTreeMap<String, SharedString>,
    /// Those of one name lie together, as Prometheus wants them.
    series: BTreeMap<Key, Series>,
    /// The id of each job that wasn't cancelled when that was last looked at, by its name.
    jobs: BTreeMap<String, String>,
}

struct Series {
    kind: Kind,
    value: Arc<AtomicU64>,
}

#[derive(Clone, Copy)]
enum Kind {
    Counter,
    Gauge,
}

fn job_of(key: &Key) -> Option<&str> {
    key.labels().find(|label| label.key() == "job").map(|label| label.value())
}

impl Metrics {
    pub fn new(histograms: PrometheusRecorder) -> Self {
        Self { histograms: Arc::new(histograms), registered: Arc::default() }
    }

    fn registered(&self) -> MutexGuard<'_, Registered> {
        self.registered.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Histograms' samples pile up until this puts them in buckets.
    pub fn fill_buckets(&self) {
        self.histograms.handle().run_upkeep();
    }

    /// Drops the series of the jobs that were cancelled, even if their names have been used again.
    pub fn forget_cancelled(&self, node: &Node) {
        let live = node.jobs().into_iter().filter(|job| job.status() != JobStatus::Cancelled);
        let jobs: BTreeMap<_, _> = live.map(|job| (job.name().to_owned(), job.id())).collect();
        let registered = &mut *self.registered();
        let is_live =
            |name: &str| jobs.get(name).is_some_and(|id| registered.jobs.get(name).is_none_or(|known| known == id));
        // One that is still held is of a copy that is stopping, or of a job that has only just been submitted.
        registered.series.retain(|key, series| job_of(key).is_none_or(is_live) || Arc::strong_count(&series.value) > 1);
        registered.jobs = jobs;
    }

    /// Prometheus text.
    pub fn render(&self, node: &Node) -> String {
        self.forget_cancelled(node);
        let mut text = self.histograms.handle().render();
        let (registered, mut family) = (self.registered(), None);
        let is_shown = |key| job_of(key).is_none_or(|job| registered.jobs.contains_key(job));
        for (key, Series { kind, value }) in registered.series.iter().filter(|(key, _)| is_shown(key)) {
            let (name, bits) = (key.name(), value.load(Relaxed));
            let (kind, value) = match kind {
                Kind::Counter => ("counter", bits.to_string()),
                Kind::Gauge => ("gauge", f64::from_bits(bits).to_string()),
            };
            if family.replace(name) != Some(name) {
                registered.descriptions.get(name).inspect(|help| write_help_line(&mut text, name, None, None, help));
                write_type_line(&mut text, name, None, None, kind);
            }
            let labels =
                key.labels().map(|label| format!("{}=\"{}\"", label.key(), sanitize_label_value(label.value())));
            let _ = match labels.collect::<Vec<_>>().join(",") {
                labels if labels.is_empty() => writeln!(text, "{name} {value}"),
                labels => writeln!(text, "{name}{{{labels}}} {value}"),
            };
        }
        text
    }

    fn register(&self, key: &Key, kind: Kind) -> Arc<AtomicU64> {
        let mut registered = self.registered();
        registered
            .series
            .entry(key.to_retained())
            .or_insert_with(|| Series { kind, value: Arc::default() })
            .value
            .clone()
    }
}

impl Recorder for Metrics {
    fn describe_counter(&self, name: KeyName, _: Option<Unit>, description: SharedString) {
        self.registered().descriptions.insert(name.as_str().to_owned(), description);
    }

    fn describe_gauge(&self, name: KeyName, unit: Option<Unit>, description: SharedString) {
        self.describe_counter(name, unit, description);
    }

    fn describe_histogram(&self, name: KeyName, unit: Option<Unit>, description: SharedString) {
        self.histograms.describe_histogram(name, unit, description);
    }

    fn register_counter(&self, key: &Key, _: &Metadata<'_>) -> Counter {
        Counter::from_arc(self.register(key, Kind::Counter))
    }

    fn register_gauge(&self, key: &Key, _: &Metadata<'_>) -> Gauge {
        Gauge::from_arc(self.register(key, Kind::Gauge))
    }

    fn register_histogram(&self, key: &Key, metadata: &Metadata<'_>) -> Histogram {
        self.histograms.register_histogram(key, metadata)
    }
}
