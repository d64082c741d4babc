//! A job file, whose events come from clients and are counted in a table as they arrive.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use super::{JobKind, Size, TABLE, Workload};

pub static INBOX: JobKind = JobKind { name: "inbox", ..super::JOBS[0] };

/// One request of a client.
pub struct Request {
    pub due_at: Duration,
    pub keys: Vec<u32>,
    pub is_acknowledged: AtomicBool,
}

impl Request {
    pub fn text(&self) -> String {
        self.keys.iter().map(|key| format!("{{\"k\":{key}}}\n")).collect()
    }
}

impl Workload {
    /// Clients' requests take the place of the source's splits, and a table that of the sinks.
    pub fn with_inbox(mut self, random: &mut fastrand::Rng) -> Self {
        self.size.keys = self.size.keys.min(4);
        let Size { records, keys, span, .. } = self.size;
        let count = records / 6;
        let request = |number| Request {
            due_at: span * number as u32 / count as u32,
            keys: (0..random.usize(1..12)).map(|_| random.u32(..keys)).collect(),
            is_acknowledged: false.into(),
        };
        let requests: Vec<_> = (0..count).map(request).collect();
        let mut counts = BTreeMap::<_, u32>::new();
        requests.iter().flat_map(|request| &request.keys).for_each(|key| *counts.entry(key).or_default() += 1);
        self.expected = super::Expected::default();
        self.expected.table =
            counts.iter().map(|(key, count)| format!("{key} {{\"k\":{key},\"n\":{count}}}")).collect();
        (self.job, self.is_endless, self.requests) = (&INBOX, true, requests);
        self.sinks.clear();
        self
    }

    /// The job's file, if it is given as one.
    pub fn file(&self) -> Option<String> {
        let (groups, copies, least) = (self.size.key_groups, self.copies, self.min_copies);
        (!self.requests.is_empty()).then(|| {
            format!(
                r#"name = "inbox"
                key_groups = {groups}
                copies = {copies}
                min_copies = {least}
                source = [{{ type = "http" }}]
                stage = [
                    {{ type = "running", name = "counts", key = "k", order = "arrival", select = "count(*) AS n" }},
                    {{ type = "map", select = "k, n" }},
                ]
                sink = [{{ type = "table", name = "{TABLE}", key = "k" }}]"#
            )
        })
    }
}
