//! Logs what an operator wants to know: nodes that come and go, groups that are short of copies, jobs that change.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use keyweir::Node;

/// What lasts for less than this needs nobody's attention.
const INTERVAL: Duration = Duration::from_millis(500);
/// A look at hundreds of jobs takes milliseconds, and is followed by a rest this many times as long, up to the longest.
const REST_PER_LOOK: u32 = 200;
const LONGEST_REST: Duration = Duration::from_secs(5);

/// A sentence about the cluster, and whether it is bad news.
type Fact = (String, bool);

/// Logs each fact when it changes.
pub async fn keep(node: Node, is_clustered: bool) {
    let mut known = BTreeMap::new();
    loop {
        let started = Instant::now();
        let mut facts = BTreeMap::from_iter(job_facts(&node));
        if is_clustered {
            facts.extend(cluster_facts(&node));
        }
        for (_, (sentence, is_bad)) in facts.iter().filter(|(subject, fact)| known.get(*subject) != Some(*fact)) {
            // A job's error may quote a record, which anyone may have sent.
            let sentence = sentence.replace(char::is_control, " ");
            if *is_bad { tracing::warn!("{sentence}") } else { tracing::info!("{sentence}") }
        }
        known = facts;
        tokio::time::sleep((started.elapsed() * REST_PER_LOOK).clamp(INTERVAL, LONGEST_REST)).await;
    }
}

fn job_facts(node: &Node) -> Vec<(String, Fact)> {
    let fact = |job: keyweir::Job| {
        let cause = job.error().map(|error| error.to_string()).or_else(|| Some(job.obstacle()?.to_string()));
        let mark = if job.inexact().is_empty() { "" } else { ", and inexact" };
        let mut sentence = format!("job `{}` is {}{mark}", job.name(), job.status());
        sentence.extend(cause.iter().map(|cause| format!(": {cause}")));
        (format!("job {}", job.id()), (sentence, cause.is_some()))
    };
    node.jobs().into_iter().map(fact).collect()
}

fn cluster_facts(node: &Node) -> Vec<(String, Fact)> {
    let cluster = node.cluster();
    let mut facts = Vec::new();
    for namesakes in cluster.nodes.chunk_by(|first, second| first.name == second.name) {
        let living: Vec<_> = namesakes.iter().filter(|node| node.is_alive).collect();
        let (state, is_bad) = match living[..] {
            // A node that has just started hasn't yet heard from anybody.
            [] if !cluster.is_ready => continue,
            [] => ("is gone", true),
            [only] if only.is_draining => ("is draining", false),
            [_] => ("is alive", false),
            _ => ("has a namesake; unless its disk was just replaced, give each node its own --name", true),
        };
        let name = &namesakes[0].name;
        facts.push((format!("node {name}"), (format!("node {name} {state}"), is_bad)));
    }
    let (sentence, is_bad) = if !cluster.is_ready {
        ("waiting to hear the cluster", false)
    } else if cluster.lost > 0 {
        ("some groups have no living in-sync copy; start a missing node, or see `keyweir cluster accept-loss`", true)
    } else if cluster.under_replicated > 0 {
        ("some groups are short of copies", true)
    } else {
        ("every group has all its copies", false)
    };
    if !cluster.awaited.is_empty() {
        let sentence = format!("the registry may have lost writes, and waits for {}", cluster.awaited.join(", "));
        facts.push(("registry".to_owned(), (sentence, true)));
    }
    facts.push(("standing".to_owned(), (sentence.to_owned(), is_bad)));
    facts
}
