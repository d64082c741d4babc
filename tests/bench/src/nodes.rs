//! Jobs that are submitted to running nodes, and two nodes against one.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{anyhow, bail};
use keyweir_tests::{Cluster, NodeProcess};

use crate::answers::Answers;
use crate::contest::{Cost, Run, Usage, folder_mib, hold, warm};
use crate::jobs::{Job, TABLE, file_keys};
use crate::trades::{Form, Market};
use crate::{Settings, Targets};

/// From submitting a job to the first of `nodes` until it has ended, with what all of them took. The job's results must
/// go to [`TABLE`].
pub fn run_job(nodes: &[NodeProcess], job_file: &str, answers: &Answers) -> anyhow::Result<Cost> {
    let (api, started) = (&nodes[0].api, Instant::now());
    api.submit(job_file).json().map_err(|error| anyhow!(error))?;
    loop {
        let jobs = api.get("/api/pipelines").json().map_err(|error| anyhow!(error))?;
        match jobs[0]["status"].as_str() {
            Some("COMPLETED") => break,
            Some("STARTING" | "WAITING" | "RUNNING") => std::thread::sleep(Duration::from_millis(20)),
            _ => bail!("the job is {}", api.get("/api/pipelines/bench").text),
        }
    }
    let mut cost = Cost { wall_s: started.elapsed().as_secs_f64(), ..Cost::default() };
    for node in nodes {
        let usage = Usage::of(node.process.id())?;
        (cost.cpu_s, cost.memory_mib) = (cost.cpu_s + usage.cpu_s, cost.memory_mib + usage.peak_mib);
        cost.disk_mib += folder_mib(&node.path("state"));
    }
    let rows = api.rows("results", 10_000).map_err(|error| anyhow!(error))?;
    answers.check(rows.into_iter().map(serde_json::from_value).collect::<Result<_, _>>()?)?;
    Ok(cost)
}

pub fn measure(settings: &Settings, targets: &mut Targets) -> anyhow::Result<()> {
    let market = Market::even(settings.events);
    let (input, answers) = (market.write(Form::Json, &settings.folder)?, Answers::of(Job::Ohlc, market));
    let job_file = Job::Ohlc.file(&file_keys(input.strip_prefix(&settings.folder)?), TABLE);
    let files = ["--files", &settings.folder.to_string_lossy()];
    let alone = |_: &Path| {
        warm(&input)?;
        run_job(&[NodeProcess::start(&files, &[])], &job_file, &answers)
    };
    let pair = |_: &Path| {
        warm(&input)?;
        let mut cluster = Cluster::start(0);
        (0..2).for_each(|_| cluster.add_node(&files));
        cluster.wait_until_whole();
        let cost = run_job(&cluster.nodes, &job_file, &answers)?;
        let evictions: f64 = cluster.nodes.iter().filter_map(|node| node.api.metric("keyweir_evictions_total")).sum();
        anyhow::ensure!(evictions == 0.0 && cluster.failovers(0..2) == 0, "some groups ran with one copy");
        Ok(cost)
    };
    let entrants: [(_, Run<'_>); 2] = [("one node", Box::new(alone)), ("two nodes", Box::new(pair))];
    let [one, two] = hold(&format!("cluster: {} trades to a table", market.events), settings, entrants)?;
    targets.at_least("the rate with two copies, against one node's", one.wall_s / two.wall_s, 0.4);
    Ok(())
}
