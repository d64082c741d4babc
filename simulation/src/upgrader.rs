//! An operator who installs the next release on some machines, takes it off again, and in the end upgrades the cluster,
//! all while the faults fall.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use keyweir::{ClusterUpgrade, Error, ErrorKind};
use keyweir_state::version::{Version, Versions};

use crate::checkers::{Violation, recovery};
use crate::cluster::{Cluster, STEP};
use crate::notes::Happening;
use crate::world::lock;

/// A call that takes longer than this has died with its node, or is made again beside itself.
const PATIENCE: Duration = Duration::from_secs(3);

#[derive(Clone, Copy)]
enum Action {
    Install,
    /// After the upgrade this is a mistake, and the node must refuse to start.
    RollBack,
    /// Asks for the upgrade, whether or not every machine is ready.
    Upgrade,
}

struct PlannedAction {
    at: Duration,
    action: Action,
}

/// An upgrade that has been asked for.
struct UpgradeCall {
    asked_at: Duration,
    answer: Arc<Mutex<Option<Result<ClusterUpgrade, Error>>>>,
}

#[derive(Default)]
pub struct Upgrader {
    /// The next one is last.
    planned: Vec<PlannedAction>,
    /// From when it installs the next release everywhere, and asks for the upgrade until that is confirmed.
    roll_out_at: Option<Duration>,
    call: Option<UpgradeCall>,
}

impl Upgrader {
    /// Plans a few actions within `span`. One run in five ends without a roll-out.
    pub fn new(random: &mut fastrand::Rng, span: Duration) -> Self {
        let (count, roll_out_share) = (random.usize(2..10), 0.1 + 0.6 * random.f64());
        let plan = |_| PlannedAction {
            at: span.mul_f64(0.1 + 0.8 * random.f64()),
            action: [Action::Install, Action::Install, Action::RollBack, Action::RollBack, Action::Upgrade]
                [random.usize(..5)],
        };
        let mut planned: Vec<_> = (0..count).map(plan).collect();
        planned.sort_by_key(|planned| std::cmp::Reverse(planned.at));
        Self { planned, roll_out_at: (random.u8(..5) > 0).then(|| span.mul_f64(roll_out_share)), call: None }
    }

    /// Takes the answer to the last call, and does the next thing if it is time.
    pub fn step(&mut self, cluster: &mut Cluster, random: &mut fastrand::Rng) -> Result<(), Violation> {
        self.take_answer(cluster)?;
        let now = cluster.world.now();
        let action = match self.planned.pop_if(|planned| planned.at <= now) {
            Some(planned) => planned.action,
            None if self.roll_out_at.is_none_or(|at| now < at) || random.bool() => return Ok(()),
            None if cluster.machines_with(Versions::RELEASE).is_empty() => Action::Upgrade,
            None => Action::Install,
        };
        match action {
            Action::Install => cluster.replace_release(Versions::RELEASE, Versions::NEXT_RELEASE, random),
            Action::RollBack => cluster.replace_release(Versions::NEXT_RELEASE, Versions::RELEASE, random),
            Action::Upgrade if self.call.is_none() => self.ask(cluster, random),
            Action::Upgrade => {}
        }
        Ok(())
    }

    fn ask(&mut self, cluster: &mut Cluster, random: &mut fastrand::Rng) {
        let (present, answer) = (cluster.present(), Arc::new(Mutex::new(None)));
        let reply = answer.clone();
        let is_asked = cluster.command(present[random.usize(..present.len())], |node, _, _| async move {
            let upgrade = node.upgrade_cluster().await;
            *lock(&reply) = Some(upgrade);
        });
        self.call = is_asked.then(|| UpgradeCall { asked_at: cluster.world.now(), answer });
    }

    fn take_answer(&mut self, cluster: &Cluster) -> Result<(), Violation> {
        let Some(UpgradeCall { asked_at, answer }) = &self.call else { return Ok(()) };
        let (answer, mut state) = (lock(answer).take(), cluster.world.state());
        match answer {
            None if state.now < *asked_at + PATIENCE => return Ok(()),
            None => {}
            Some(Ok(upgrade)) if upgrade.to == Version::NEXT.0 => {
                state.reach("cluster upgraded");
                (state.checkers.versions.is_confirmed, self.roll_out_at) = (true, None);
            }
            Some(Ok(_)) => state.reach("nothing to upgrade to"),
            Some(Err(error)) => match error.kind() {
                ErrorKind::Conflict => state.reach("upgrade refused"),
                ErrorKind::Unavailable | ErrorKind::State | ErrorKind::Stopped => {}
                _ => return Err(Violation { checker: "versions", message: format!("an upgrade failed: {error}") }),
            },
        }
        self.call = None;
        Ok(())
    }

    /// Does what is left.
    pub fn finish(mut self, cluster: &mut Cluster, random: &mut fastrand::Rng) -> Result<(), Violation> {
        let deadline = cluster.world.now().max(cluster.workload.size.span) + recovery::LIMIT;
        while !self.planned.is_empty() || self.roll_out_at.is_some() {
            if cluster.world.now() >= deadline {
                return Err(recovery::too_slow("the upgrade has not been confirmed"));
            }
            cluster.run_until(cluster.world.now() + STEP)?;
            cluster.stop_drained(random);
            cluster.act_as_clients(random);
            self.step(cluster, random)?;
        }
        Ok(())
    }
}

impl Cluster {
    fn machines_with(&self, release: Versions) -> Vec<usize> {
        self.present().into_iter().filter(|index| self.machines[*index].release == release).collect()
    }

    /// Restarts a machine that has the release `from`, if any does, with `to`. Half the time it is drained first.
    fn replace_release(&mut self, from: Versions, to: Versions, random: &mut fastrand::Rng) {
        let Some(index) = random.choice(self.machines_with(from)) else { return };
        self.machines[index].release = to;
        let name = if to == Versions::RELEASE { "release rolled back" } else { "next release installed" };
        self.world.state().reach(name);
        self.note(Happening::Fault { name, machines: vec![index], length: Duration::ZERO });
        if random.bool() || !self.drain(index) {
            self.kill(index, false, Duration::from_millis(random.u64(10..500)));
        }
    }
}
