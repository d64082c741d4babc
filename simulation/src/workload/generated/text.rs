//! Writes a generated job as TOML.

use super::{GeneratedJob, GeneratedKind, GeneratedStage, Origin};
use crate::workload::input::{Feed, MS};
use crate::workload::{TABLE, rules};

/// Its terms cancel, so a sum that was rounded on the way would lose the small ones.
const WIDE_SUM: &str = ", sum(CASE v % 3 WHEN 0 THEN 1e20 WHEN 1 THEN -1e20 ELSE 1e-25 END) AS x";

/// `, key = "length"`, if there is one.
fn length(key: &str, nanos: impl Into<Option<i64>>) -> String {
    nanos.into().map(|nanos| format!(r#", {key} = "{}ms""#, nanos / MS)).unwrap_or_default()
}

pub fn list(key: &str, tables: &[String]) -> String {
    format!("{key} = [\n{}]\n", tables.iter().map(|table| format!("    {{ {table} }},\n")).collect::<String>())
}

pub fn source(feed: &Feed) -> String {
    let Feed { name, syntax, .. } = feed;
    let time = if feed.is_timed { r#", time = "t", time_unit = "ms""# } else { "" };
    let idle = length("idle", feed.is_endless.then_some(feed.idle.as_nanos() as i64));
    format!(r#"type = "file", path = "{name}", format = "{syntax}"{time}{}{idle}"#, length("lag", feed.lag_nanos()))
}

impl GeneratedJob {
    /// The file from its sources on. The simulator puts its own connectors in place of the files and standard output.
    pub fn text(&self, feeds: &[Feed]) -> String {
        let mut stages = vec![r#"type = "filter", name = "kept", where = "v > 0""#.to_owned()];
        stages.extend(self.stages.iter().flat_map(|stage| self.tables(stage)));
        let from = |origins: &[Origin]| {
            let names: Vec<_> = origins.iter().map(|origin| self.output(*origin)).collect();
            format!(r#"from = {names:?}, time_format = "unix_ms""#)
        };
        let mut sinks: Vec<_> = self.sinks.iter().map(|it| format!(r#"type = "stdout", {}"#, from(it))).collect();
        sinks.extend(
            self.table.map(|it| format!(r#"type = "table", name = "{TABLE}", key = "k", {}"#, from(&self.sinks[it]))),
        );
        list("source", &feeds.iter().map(source).collect::<Vec<_>>()) + &list("stage", &stages) + &list("sink", &sinks)
    }

    /// The name under which something is read.
    fn output(&self, origin: Origin) -> String {
        let Origin::Stage(index) = origin else { return "kept".to_owned() };
        let GeneratedStage { name, kind, .. } = &self.stages[index];
        if matches!(kind, GeneratedKind::Distinct { .. }) { format!("{name}-out") } else { name.clone() }
    }

    /// The stage, and the maps around it.
    fn tables(&self, stage: &GeneratedStage) -> Vec<String> {
        let (name, mut from, mut tables) = (&stage.name, self.output(stage.from), Vec::new());
        if stage.regroups {
            let select = "concat('g', id % 3) AS k, v, id";
            tables.push(format!(r#"type = "map", name = "{name}-in", from = "{from}", select = "{select}""#));
            from = format!("{name}-in");
        }
        let totals = format!("count(*) AS n, sum(v) AS v{}", if self.has_wide_sum { WIDE_SUM } else { "" });
        let having = if stage.has_having { r#", having = "n > 1""# } else { "" };
        let window = format!(r#", select = "{totals}, first(id) AS head, last(id) AS id"{having}"#);
        let running = format!(r#", select = "{totals}, id""#);
        let (kind, keys) = match &stage.kind {
            GeneratedKind::Tumbling { size } => ("tumbling", length("size", *size) + &window),
            GeneratedKind::Sliding { size, slide } => {
                ("sliding", length("size", *size) + &length("slide", *slide) + &window)
            }
            GeneratedKind::Session { gap } => ("session", length("gap", *gap) + &window),
            GeneratedKind::Running { expire } => ("running", length("expire", *expire) + &running),
            GeneratedKind::RunningOnArrival => ("running", format!(r#", order = "arrival"{running}"#)),
            GeneratedKind::Distinct { within } => ("distinct", length("within", *within)),
            GeneratedKind::Rules(letters) => {
                let rule = |name| format!(r#"{{ name = "{name}", {}, select = "v, id" }}"#, rules::sql(name));
                ("rules", format!(", rule = [{}]", letters.chars().map(rule).collect::<Vec<_>>().join(", ")))
            }
        };
        tables.push(format!(r#"type = "{kind}", name = "{name}", from = "{from}", key = "k"{keys}"#));
        if matches!(stage.kind, GeneratedKind::Distinct { .. }) {
            tables.push(format!(r#"type = "map", name = "{name}-out", from = "{name}", select = "k, v, id""#));
        }
        tables
    }
}
