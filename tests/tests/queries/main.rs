//! Seeded queries over seeded tables must give what a plain batch evaluation does.
//!
//! `KEYWEIR_QUERIES=FROM..TO` picks other seeds. With `KEYWEIR_QUERY_LOG=FILE`, each query is also written there as a line of
//! JSON, with its tables and its answer, for another engine to judge.

mod generator;

use std::fs;
use std::io::Write;

use fastrand::Rng;
use keyweir::{JobFile, Node};
use serde_json::{Value, json};

use self::generator::{Relation, Row, Time};

const MAX_ROWS: usize = 600;

/// A query of up to four steps, each of which mostly reads the one before, and perhaps any other.
fn query(tables: &[Relation; 2], random: &mut Rng) -> Relation {
    let (mut named, mut steps, count) = (tables.to_vec(), Vec::new(), random.usize(1..=4));
    while steps.len() < count {
        let back = usize::from(random.u8(..8) == 0);
        let (x, y) = (&named[named.len() - 1 - back], &named[random.usize(..named.len())]);
        if let Some(step) = generator::step(x, y, random).filter(|step| step.rows.len() <= MAX_ROWS) {
            let name = format!("s{}", steps.len());
            steps.push(format!("{name} AS ({})", step.sql));
            named.push(Relation { sql: name, ..step });
        }
    }
    let last = named.pop().unwrap();
    let time = if last.time == Time::None { "0" } else { "epoch_ms(t)" };
    Relation { sql: format!("WITH {}\nSELECT k, v, {time} AS ms FROM {}", steps.join(",\n"), last.sql), ..last }
}

fn job_file(query: &str, lag: &str, emit: &str) -> String {
    let is_read = |name: &&str| query.split(|it: char| !it.is_alphanumeric()).any(|word| word == *name);
    let source = |name| format!("{{ type = 'file', name = '{name}', path = '{name}.jsonl', time = 't'{lag} }},");
    let sources: String = ["a", "b"].into_iter().filter(is_read).map(source).collect();
    format!(
        "name = 'query'\nkey_groups = 2\nstrict = true\nsource = [{sources}]\nsink = [{{ type = 'file', path = 'out.jsonl' }}]\n\
         [[stage]]\ntype = 'sql'\nname = 'answer'\n{emit}\nquery = {query:?}"
    )
}

/// The rows that the lines of an answer or of a changelog add up to.
fn settled(lines: &str) -> Result<Vec<Row>, String> {
    let mut rows = Vec::new();
    for line in lines.lines().map(|line| line.parse::<Value>().unwrap()) {
        let row = Row { k: line["k"].as_i64(), v: line["v"].as_i64(), t: line["ms"].as_i64().unwrap() };
        if line["_op"] == "delete" {
            rows.remove(rows.iter().position(|it| *it == row).ok_or(format!("{line} deletes what isn't there"))?);
        } else {
            rows.push(row);
        }
    }
    rows.sort();
    Ok(rows)
}

fn to_json(rows: &[Row]) -> Vec<Value> {
    rows.iter().map(|Row { k, v, t }| json!({"k": k, "v": v, "t": t})).collect()
}

async fn check(seed: u64, log: Option<&fs::File>) -> Result<(), String> {
    let (mut random, folder) = (Rng::with_seed(seed), tempfile::tempdir().unwrap());
    let tables = ["a", "b"].map(|name| generator::table(name, &mut random));
    for Relation { sql: name, rows, .. } in &tables {
        let lines: String = to_json(rows).iter().map(|row| format!("{row}\n")).collect();
        fs::write(folder.path().join(format!("{name}.jsonl")), lines).unwrap();
    }
    let Relation { sql, mut rows, .. } = query(&tables, &mut random);
    let (lag, emit) = (["", ", lag = '0s'"][random.usize(..2)], ["", "emit = '2s'", "emit = 'now'"][random.usize(..3)]);
    let wrong = |problem: String| format!("seed {seed}{lag} {emit}\n{sql}\n{problem}");
    let parse = |emit| JobFile::parse(&job_file(&sql, lag, emit), folder.path());
    // Most queries with final rows take no `emit`.
    let job = parse(emit).or_else(|_| parse("")).map_err(|error| wrong(error.to_string()))?;
    let node = Node::builder().in_memory().threads(1).open().await.unwrap();
    let outcome = async { node.submit(job.into_pipeline()).await?.finished().await }.await;
    node.stop().await;
    outcome.map_err(|error| wrong(error.to_string()))?;
    let given = settled(&fs::read_to_string(folder.path().join("out.jsonl")).unwrap()).map_err(wrong)?;
    if let Some(mut log) = log {
        let [a, b, answer] = [&tables[0].rows, &tables[1].rows, &given].map(|rows| to_json(rows));
        writeln!(log, "{}", json!({"seed": seed, "query": sql, "a": a, "b": b, "answer": answer})).unwrap();
    }
    rows.sort();
    if given == rows { Ok(()) } else { Err(wrong(format!("gave {given:?}\nnot  {rows:?}"))) }
}

#[tokio::test]
async fn generated_queries_give_the_answers_of_a_batch_evaluation() {
    let seeds = std::env::var("KEYWEIR_QUERIES").unwrap_or("0..200".to_owned());
    let (from, to) = seeds.split_once("..").unwrap();
    let log = std::env::var("KEYWEIR_QUERY_LOG").ok().map(|path| fs::File::create(path).unwrap());
    let mut failures = Vec::new();
    for seed in from.parse().unwrap()..to.parse().unwrap() {
        failures.extend(check(seed, log.as_ref()).await.err());
    }
    assert!(failures.is_empty(), "{} queries failed:\n\n{}", failures.len(), failures.join("\n\n"));
}
