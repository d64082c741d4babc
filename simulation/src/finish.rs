//! The end of a run: waiting for the job to be through, and checking what it gave.

use std::sync::{Arc, Mutex};

use keyweir::{Error, JobStatus};
use keyweir_state::version::Version;

use crate::checkers::results::{self, Answers};
use crate::checkers::{Violation, recovery};
use crate::cluster::{Cluster, Running, STEP};
use crate::workload::{TABLE, reject_line};
use crate::world::lock;

/// What the job still owes, if anything.
fn outstanding(cluster: &Cluster) -> Result<(), String> {
    let (present, workload) = (cluster.present(), &cluster.workload);
    for &index in &present {
        let Running { node, job } = cluster.running(index).ok_or_else(|| format!("n{index} has not started"))?;
        let (status, nodes) = (job.status(), node.cluster());
        if status != if workload.is_endless() { JobStatus::Running } else { JobStatus::Completed } {
            let error = job.error().map(|error| format!(": {error}")).unwrap_or_default();
            return Err(format!("n{index} sees the job as {status}{error}"));
        }
        if cluster.world.state().checkers.versions.is_confirmed && nodes.version != Version::NEXT.0 {
            return Err(format!("n{index} writes version {}, though the cluster was upgraded", nodes.version));
        }
        if nodes.moving + nodes.unavailable > 0 || nodes.nodes.iter().any(|node| node.is_draining) {
            return Err(format!("n{index} sees {nodes:?}"));
        }
    }
    if !workload.is_read(cluster.world.now()) || !cluster.are_clients_through() {
        return Err("the job has not taken all its input".to_owned());
    }
    if cluster.is_alone {
        return Ok(());
    }
    let living: Vec<_> = present.iter().map(|&index| cluster.machines[index].store).collect();
    recovery::check_copies(&cluster.world.state().registry.assignments, &living, workload.copies.most as usize)
}

/// What a user would ask a job that is through.
async fn ask(job: keyweir::Job) -> Result<Answers, Error> {
    let summary = if job.status() == JobStatus::Completed { Some(job.finished().await?) } else { None };
    let (mut table, mut after) = (Vec::new(), None);
    while let Ok(rows) = job.table(TABLE) {
        let page = rows.page_json(after.as_ref(), 7).await?;
        table.extend(page.rows.iter().map(|(key, row)| format!("{key} {row}")));
        after = page.next;
        if after.is_none() {
            break;
        }
    }
    let (mut rejects, mut after) = (Vec::new(), None);
    loop {
        let page = job.rejects(after, 7).await?;
        rejects.extend(page.rejects.iter().map(|kept| reject_line(&kept.rejected)));
        after = page.next;
        if after.is_none() {
            return Ok(Answers { summary, table, rejects, out_of_order: job.progress().await.out_of_order });
        }
    }
}

/// Asks a job that seems to be through. The inner error says why it isn't.
fn answers(cluster: &mut Cluster) -> Result<Result<Answers, String>, Violation> {
    let answer = Arc::new(Mutex::new(None));
    let reply = answer.clone();
    cluster.command(cluster.present()[0], |_, job, _| async move {
        let answers = ask(job).await;
        *lock(&reply) = Some(answers);
    });
    // Long enough for replicas to apply the end of the log, and for a stray repeat to reach a sink.
    cluster.run_until(cluster.world.now() + 10 * STEP)?;
    Ok(match lock(&answer).take() {
        Some(Ok(answers)) => {
            if answers.out_of_order > 0 {
                cluster.world.state().reach("event applied out of order");
            }
            outstanding(cluster).map(|()| answers)
        }
        other => Err(format!("reading the job gave {other:?}")),
    })
}

/// Waits for the cluster to recover and the job to be through, and checks what it gave. Only its results say when an
/// endless job is through, so they are wrong only if they still are at the deadline.
pub fn finish(cluster: &mut Cluster, random: &mut fastrand::Rng) -> Result<(), Violation> {
    let deadline = cluster.world.now().max(cluster.workload.size.span) + recovery::LIMIT;
    loop {
        let is_final = !cluster.workload.is_endless() || cluster.world.now() >= deadline;
        let answers = match outstanding(cluster) {
            Ok(())
                if is_final
                    || results::check_sinks(&cluster.workload.expected, &cluster.workload.written()).is_ok() =>
            {
                answers(cluster)?
            }
            waiting => waiting.and(Err("the job has not written all its results".to_owned())),
        };
        match answers.map(|answers| results::check(&cluster.workload.expected, &cluster.workload.written(), &answers)) {
            Ok(checked) if checked.is_ok() || is_final => return checked,
            Err(waiting_for) if is_final && cluster.world.now() >= deadline => {
                return Err(recovery::too_slow(&waiting_for));
            }
            _ => cluster.run_until(cluster.world.now() + STEP)?,
        }
        cluster.stop_drained(random);
        cluster.act_as_clients(random);
    }
}
