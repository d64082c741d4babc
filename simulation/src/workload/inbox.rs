//! A job file, whose events come from clients and are counted in a table as they arrive.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use super::{Size, TABLE};
use crate::checkers::expected::{Expected, ExpectedTable};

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

pub fn requests(Size { records, keys, span, .. }: Size, random: &mut fastrand::Rng) -> Vec<Request> {
    let count = records / 6;
    let request = |number| Request {
        due_at: span * number as u32 / count as u32,
        keys: (0..random.usize(1..12)).map(|_| random.u32(..keys)).collect(),
        is_acknowledged: false.into(),
    };
    (0..count).map(request).collect()
}

pub fn expect(requests: &[Request]) -> Expected {
    let mut counts = BTreeMap::<_, u32>::new();
    requests.iter().flat_map(|request| &request.keys).for_each(|key| *counts.entry(key).or_default() += 1);
    let rows = counts.iter().map(|(key, count)| format!("{key} {{\"k\":{key},\"n\":{count}}}"));
    Expected { table: ExpectedTable::Rows(rows.collect()), ..Expected::default() }
}

/// The file from its sources on.
pub fn text() -> String {
    format!(
        r#"source = [{{ type = "http" }}]
stage = [
    {{ type = "running", name = "counts", key = "k", order = "arrival", select = "count(*) AS n" }},
    {{ type = "map", select = "k, n" }},
]
sink = [{{ type = "table", name = "{TABLE}", key = "k" }}]
"#
    )
}
