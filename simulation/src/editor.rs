//! An operator who edits a job while the faults fall, and then backs it up. Once the job is through, it is cancelled and
//! restored, and must come to the same end again.

use std::io::Cursor;
use std::sync::Arc;
use std::time::Duration;

use keyweir::{Error, ErrorKind, Import, Job, Node, Update};
use tokio::sync::oneshot;

use crate::checkers::{Violation, recovery};
use crate::cluster::{Cluster, STEP};
use crate::finish::finish;
use crate::workload::CHUNK_RECORDS;
use crate::world::lock;

/// A call that takes longer than this is broken off, and made again.
const PATIENCE: Duration = Duration::from_secs(15);

fn violation(message: String) -> Violation {
    Violation { checker: "edits", message }
}

/// A call that is under way. It ends when this is dropped.
struct Call<T> {
    asked_at: Duration,
    answer: oneshot::Receiver<Result<T, Error>>,
}

/// Makes a call through `machine` if none is under way. Gives its answer once there is one that trying again can't change.
fn insist<T: Send + 'static, Task: Future<Output = Result<T, Error>> + Send + 'static>(
    call: &mut Option<Call<T>>,
    cluster: &mut Cluster,
    machine: usize,
    task: impl FnOnce(Node, Job) -> Task,
) -> Result<Option<T>, Violation> {
    let now = cluster.world.now();
    if let Some(mut made) = call.take() {
        match made.answer.try_recv() {
            Ok(Ok(answer)) => return Ok(Some(answer)),
            Ok(Err(error))
                if !matches!(error.kind(), ErrorKind::Unavailable | ErrorKind::State | ErrorKind::Stopped) =>
            {
                return Err(violation(format!("the operator was refused: {error}")));
            }
            Err(oneshot::error::TryRecvError::Empty) if now < made.asked_at + PATIENCE => *call = Some(made),
            _ => cluster.world.state().reach("edit or backup asked for again"),
        }
        return Ok(None);
    }
    let (mut reply, answer) = oneshot::channel();
    *call = Some(Call { asked_at: now, answer });
    cluster.command(machine, |node, job, _| {
        let task = task(node, job);
        async move {
            tokio::select! {
                biased;
                () = reply.closed() => {}
                outcome = task => drop(reply.send(outcome)),
            }
        }
    });
    Ok(None)
}

#[derive(Default)]
pub struct Editor {
    /// When each edit is due, and then the backup.
    moments: Vec<Duration>,
    /// The version that is confirmed.
    version: u32,
    /// The next edit waits until fewer records than this are unread, or none is.
    unread: Option<usize>,
    edit: Option<Call<u32>>,
    export: Option<Call<Vec<u8>>>,
    backup: Option<Vec<u8>>,
}

impl Editor {
    /// It does nothing unless the workload is one that is edited.
    pub fn new(cluster: &Cluster, random: &mut fastrand::Rng) -> Self {
        let count = cluster.workload.edited().map_or(0, |job| job.last_version() + 1);
        let mut moments: Vec<_> = (0..count).map(|_| cluster.workload.size.span.mul_f64(0.9 * random.f64())).collect();
        moments.sort_unstable();
        Self { moments, ..Self::default() }
    }

    pub fn step(&mut self, cluster: &mut Cluster, random: &mut fastrand::Rng) -> Result<(), Violation> {
        let is_due = self.moments.get(self.version as usize).is_some_and(|at| *at <= cluster.world.now());
        let (workload, present, next) = (cluster.workload.clone(), cluster.present(), self.version + 1);
        let Some(job) = workload.edited().filter(|_| is_due && self.backup.is_none()) else { return Ok(()) };
        self.unread.take_if(|unread| workload.unread() < (*unread).max(1));
        if self.unread.is_some() {
            return Ok(());
        }
        let machine = present[random.usize(..present.len())];
        if next > job.last_version() {
            self.backup = insist(&mut self.export, cluster, machine, async |_, job| {
                let (mut export, mut backup) = (job.export().await?, Vec::new());
                while let Some(piece) = export.next().await? {
                    backup.extend(piece);
                }
                Ok(backup)
            })?;
            return Ok(());
        }
        let (text, update) = (
            workload.top() + &job.text(next),
            job.dropped(next).iter().copied().fold(Update::new(), Update::drop_state),
        );
        match insist(&mut self.edit, cluster, machine, async move |_, job| {
            Ok(job.update_with(&text, &update).await?.version)
        })? {
            Some(version) if version != next => {
                return Err(violation(format!("edit {next} was given the version {version}")));
            }
            Some(version) => {
                // A chunk from before the cut may be reported as committed only now.
                self.unread = job.shortens_lag(version).then(|| workload.unread().saturating_sub(CHUNK_RECORDS));
                self.version = version;
                cluster.world.state().reach("job edited");
            }
            None => {}
        }
        Ok(())
    }

    /// Makes the edits that are left, checks the results, and restores the backup.
    pub fn finish(mut self, cluster: &mut Cluster, random: &mut fastrand::Rng) -> Result<(), Violation> {
        if self.moments.is_empty() {
            return Ok(());
        }
        for version in self.version..=self.moments.len() as u32 - 1 {
            until(cluster, random, |cluster, random| {
                self.step(cluster, random)?;
                let is_done = self.version > version || self.backup.is_some();
                Ok(is_done
                    .then_some(())
                    .ok_or_else(|| format!("what follows version {version} has not been confirmed")))
            })?;
        }
        until(cluster, random, |cluster, _| {
            Ok(Arc::get_mut(&mut cluster.workload).expect("only the cluster holds it").expect_edits())
        })?;
        finish(cluster, random)?;
        restore(self.backup.unwrap_or_default(), cluster, random)
    }
}

/// Runs the cluster until `attempt` gives something other than what it waits for.
fn until<T>(
    cluster: &mut Cluster,
    random: &mut fastrand::Rng,
    mut attempt: impl FnMut(&mut Cluster, &mut fastrand::Rng) -> Result<Result<T, String>, Violation>,
) -> Result<T, Violation> {
    let deadline = cluster.world.now().max(cluster.workload.size.span) + recovery::LIMIT;
    loop {
        match attempt(cluster, random)? {
            Ok(found) => return Ok(found),
            Err(waiting_for) if cluster.world.now() >= deadline => return Err(recovery::too_slow(&waiting_for)),
            Err(_) => cluster.run_until(cluster.world.now() + STEP)?,
        }
        cluster.stop_drained(random);
    }
}

fn restore(backup: Vec<u8>, cluster: &mut Cluster, random: &mut fastrand::Rng) -> Result<(), Violation> {
    let (machine, mut cancel, mut import) = (cluster.present()[0], None, None);
    until(cluster, random, |cluster, _| {
        Ok(insist(&mut cancel, cluster, machine, async |_, job| job.cancel().await)?
            .ok_or("the job is not cancelled".to_owned()))
    })?;
    cluster.run_until(cluster.world.now() + 20 * STEP)?;
    Arc::get_mut(&mut cluster.workload).expect("only the cluster holds it").expect_restore();
    let id = until(cluster, random, |cluster, _| {
        let backup = Cursor::new(backup.clone());
        let task = async |node: Node, _| Ok(node.import(backup, Import::new().rewind_outputs()).await?.id());
        Ok(insist(&mut import, cluster, machine, task)?.ok_or("the backup is not imported".to_owned()))
    })?;
    for machine in cluster.present() {
        let job = until(cluster, random, |cluster, _| {
            Ok(cluster
                .running(machine)
                .and_then(|it| it.node.job(&id).ok())
                .ok_or(format!("n{machine} lacks the imported job")))
        })?;
        let program = cluster.machines[machine].process.as_ref().map(|process| &process.program);
        program.into_iter().for_each(|program| lock(program).running.iter_mut().for_each(|it| it.job = job.clone()));
    }
    cluster.world.state().reach("backup restored");
    Ok(())
}
