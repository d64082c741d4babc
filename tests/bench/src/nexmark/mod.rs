//! Nexmark's queries, against Flink SQL and Jet's SQL. DuckDB works out the answers.

mod dialect;
mod events;

use std::collections::BTreeMap;
use std::fmt::Write;
use std::path::Path;

use anyhow::ensure;
use keyweir_tests::{from_script, keyweir, run_python};

use self::dialect::{Dialect, Query, queries};
use self::events::TABLES;
use crate::contest::{Cost, time};
use crate::{Settings, Targets, peers};

/// A peer's time leaves out what its first query spends on loading and compiling classes.
const WARM_UP: &str = "SELECT auction, count(*) FROM bid GROUP BY auction";

/// Runs a query as a job, and gives what that took and how many rows its answer has.
fn run(query: &Query, inputs: &Path) -> anyhow::Result<(Cost, u64)> {
    let (folder, text) = (tempfile::tempdir_in(inputs)?, query.spelt_in(Dialect::Keyweir));
    let mut job = String::from("name = 'nexmark'\nstrict = true\nsink = [{ type = 'file', path = 'out.jsonl' }]\n");
    let is_read = |table: &str| {
        ["FROM ", "JOIN ", "TUMBLE(", "HOP(", "SESSION("].iter().any(|it| text.contains(&format!("{it}{table}")))
    };
    for (table, columns) in TABLES.into_iter().filter(|(table, _)| is_read(table)) {
        let time = if columns.contains("ts ") { "time = 'ts'\nlag = '4s'" } else { "" };
        writeln!(job, "[[source]]\ntype = 'file'\nname = '{table}'\npath = '../{table}.jsonl'\n{time}")?;
    }
    let emit = if query.is_updating { "emit = '5s'" } else { "" };
    writeln!(job, "[[stage]]\ntype = 'sql'\nname = 'answer'\nquery = \"{text}\"\n{emit}")?;
    std::fs::write(folder.path().join("job.toml"), job)?;
    let cost = time(keyweir().args(["run", "job.toml", "--state", "state"]), folder.path())?;
    Ok((cost, check(query, folder.path())?))
}

/// Adds up the changes that were written, and compares the number and the hashes of their rows with the answer's.
fn check(query: &Query, folder: &Path) -> anyhow::Result<u64> {
    let sums = |table| {
        format!(
            "SELECT sum(sign), sum(sign * hash(*COLUMNS(* EXCLUDE (_op, sign)))::HUGEINT) FROM (SELECT *, if(_op = 'delete', -1, 1) AS sign FROM {table})"
        )
    };
    let (answer, both) = (query.spelt_in(Dialect::DuckDb), ["answer", "written"].map(sums).join(" UNION ALL "));
    let script = format!(
        "ATTACH '../events.duckdb' (READ_ONLY); SET search_path = 'memory,events'; \
         CREATE TABLE answer AS SELECT *, 'insert' AS _op FROM ({answer}); CREATE TABLE written AS FROM answer LIMIT 0; \
         COPY written FROM 'out.jsonl'; {both}"
    );
    let sums = run_python(folder, "duck.py", &[&script]);
    let (expected, written) = sums.split_once('\n').unwrap_or_default();
    ensure!(written == expected, "{} has the rows and the hash {written}, and not {expected}", query.name);
    Ok(expected.split('|').next().unwrap_or_default().parse()?)
}

/// The seconds that a peer takes for each query that it can run, and the rows of its answer if it counts those.
fn run_peer(dialect: Dialect, inputs: &Path) -> anyhow::Result<BTreeMap<String, (f64, Option<u64>)>> {
    let (class, variable) =
        if dialect == Dialect::Jet { ("JetSql", "KEYWEIR_TEST_JET") } else { ("FlinkSql", "KEYWEIR_TEST_FLINK") };
    let (folder, mut script) = (tempfile::tempdir_in(inputs)?, String::new());
    for (table, columns) in TABLES {
        writeln!(script, "table {table} {columns}")?;
    }
    writeln!(script, "query warm-up {WARM_UP}")?;
    for query in queries() {
        writeln!(script, "query {} {}", query.name, query.spelt_in(dialect))?;
    }
    std::fs::write(folder.path().join("script"), script)?;
    let mut java = peers::java("8g", inputs)?;
    let output =
        java.args(["-cp", &from_script(variable), class, "script"]).arg(inputs).current_dir(&folder).output()?;
    ensure!(output.status.success(), "{class} failed: {}", String::from_utf8_lossy(&output.stderr));
    eprint!("{}", String::from_utf8_lossy(&output.stderr));
    let figures = |line: &str| {
        let mut words = line.split(' ');
        Some((words.next()?.to_owned(), (words.next()?.parse().ok()?, words.next().and_then(|rows| rows.parse().ok()))))
    };
    Ok(str::from_utf8(&output.stdout)?.lines().filter_map(figures).collect())
}

fn geometric_mean(ratios: &[f64]) -> f64 {
    (ratios.iter().map(|ratio| ratio.ln()).sum::<f64>() / ratios.len() as f64).exp()
}

pub fn measure(settings: &Settings, targets: &mut Targets) -> anyhow::Result<()> {
    let (events, inputs) = (settings.events / 10, tempfile::tempdir_in(&settings.folder)?);
    println!("\nnexmark: {events} events, and one run of each query");
    events::write(events, inputs.path())?;
    let load =
        TABLES.map(|(table, columns)| format!("CREATE TABLE {table} ({columns}); COPY {table} FROM '{table}.jsonl'"));
    run_python(inputs.path(), "duck.py", &[&format!("ATTACH 'events.duckdb'; USE events; {}", load.join("; "))]);

    let peers = [run_peer(Dialect::Flink, inputs.path())?, run_peer(Dialect::Jet, inputs.path())?];
    let (mut ratios, mut peak_mib) = ([Vec::new(), Vec::new()], 0.0_f64);
    for query in queries() {
        let (Cost { wall_s, memory_mib, .. }, rows) = run(&query, inputs.path())?;
        let mut line = format!("  {:4} Keyweir {wall_s:5.2} s {memory_mib:4.0} MiB", query.name);
        for ((name, peer), ratios) in ["Flink", "Jet"].into_iter().zip(&peers).zip(&mut ratios) {
            let Some((seconds, counted)) = peer.get(query.name) else { continue };
            ensure!(
                counted.is_none_or(|it| it == rows),
                "{name} gives {counted:?} rows for {}, and not {rows}",
                query.name
            );
            write!(line, "   {name} {seconds:5.2} s ({:.2})", seconds / wall_s)?;
            ratios.push(seconds / wall_s);
        }
        println!("{line}");
        peak_mib = peak_mib.max(memory_mib);
    }
    let [flink, jet] = ratios;
    println!("  times as fast as Jet on its {} queries, at the geometric mean: {:.2}", jet.len(), geometric_mean(&jet));
    targets.at_least(
        &format!("times as fast as Flink on its {} queries, at the geometric mean", flink.len()),
        geometric_mean(&flink),
        3.0,
    );
    targets.at_least("the same for the worst query", flink.into_iter().fold(f64::INFINITY, f64::min), 1.5);
    targets.at_most("peak MiB", peak_mib, 1024.0);
    Ok(())
}
