//! Tells which nodes are alive from their heartbeats and links. Being wrong costs a failover, and never a result.

use std::collections::BTreeMap;
use std::time::Duration;

use keyweir_state::version::Versions;
use keyweir_state::{JobId, StoreId};
use serde::{Deserialize, Serialize};

/// What a node says of itself.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeInfo {
    /// The name that its operator gave it.
    pub name: String,
    /// The versions that it speaks.
    pub speaks: Versions,
    /// The number of its program's release.
    #[cfg(feature = "next-version")]
    pub release: keyweir_state::version::SinceNext<String>,
    /// Whether it wants its groups moved away.
    pub is_draining: bool,
    /// The jobs that it has the code for.
    pub jobs: Vec<JobId>,
}

impl NodeInfo {
    /// That of a node with no jobs.
    pub fn new(name: String, speaks: Versions) -> Self {
        Self {
            name,
            speaks,
            #[cfg(feature = "next-version")]
            release: keyweir_state::version::Since(env!("CARGO_PKG_VERSION").to_owned()),
            is_draining: false,
            jobs: Vec::new(),
        }
    }
}

/// The nodes that one node takes to be alive.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Members {
    /// Those heard from lately, itself included.
    pub alive: BTreeMap<StoreId, NodeInfo>,
    /// Whether its own link has been good for so long that another's silence means something.
    pub is_settled: bool,
}

impl Members {
    /// Those that can run `job`. To its groups, the others are as good as dead.
    pub fn running(&self, job: JobId) -> Self {
        let able = self.alive.iter().filter(|(_, info)| info.jobs.contains(&job));
        Self { alive: able.map(|(store, info)| (*store, info.clone())).collect(), is_settled: self.is_settled }
    }

    /// Whether `store` may be treated as dead.
    pub fn is_dead(&self, store: StoreId) -> bool {
        self.is_settled && !self.alive.contains_key(&store)
    }
}

/// One node's failure detector.
#[derive(Debug)]
pub struct Detector {
    me: StoreId,
    timeout: Duration,
    members: Members,
    heard_at: BTreeMap<StoreId, Duration>,
    /// Since when the bus has been saying that a node is not connected, if no heartbeat has come from it since.
    absent_since: BTreeMap<StoreId, Duration>,
    /// When the last of its own heartbeats that came back was sent.
    echo: Option<Duration>,
    /// When silence starts to count, if the link is good.
    settles_at: Option<Duration>,
    has_settled: bool,
}

impl Detector {
    /// A detector that has heard nobody.
    pub fn new(me: StoreId, timeout: Duration) -> Self {
        let (members, heard_at, absent_since) = Default::default();
        Self { me, timeout, members, heard_at, absent_since, echo: None, settles_at: None, has_settled: false }
    }

    /// How often to send a heartbeat and call [`Detector::tick`]: several must be lost in a row to look like death.
    pub fn interval(&self) -> Duration {
        self.timeout / 6
    }

    /// Takes a heartbeat that was sent at `sent_at` by its sender's clock. Says whether the members changed.
    pub fn heard(&mut self, store: StoreId, info: NodeInfo, sent_at: Duration, now: Duration) -> bool {
        if store == self.me && sent_at <= now {
            self.echo = self.echo.max(Some(sent_at));
        }
        self.heard_at.insert(store, now);
        self.absent_since.remove(&store);
        self.members.alive.insert(store, info.clone()) != Some(info)
    }

    /// The nodes to ask the bus about, at each tick.
    pub fn suspects(&self) -> impl Iterator<Item = StoreId> {
        self.members.alive.keys().copied().filter(|store| self.members.is_settled && *store != self.me)
    }

    /// The bus has said that a node is not connected. One that is only moving to another server is back by the next
    /// tick, so it is given up if the bus says so again then. Says whether the members changed.
    pub fn found_absent(&mut self, store: StoreId, now: Duration) -> bool {
        if !self.members.is_settled || !self.members.alive.contains_key(&store) {
            return false;
        }
        let is_gone = now >= *self.absent_since.entry(store).or_insert(now) + self.timeout / 8;
        is_gone && self.members.alive.remove(&store).is_some()
    }

    /// Gives up on the silent. Says whether the members changed.
    pub fn tick(&mut self, now: Duration) -> bool {
        let before = (self.members.alive.len(), self.members.is_settled);
        // A node that was frozen or cut off hears nobody. Its own heartbeats tell it that the fault is its own.
        let is_link_good = self.echo.is_some_and(|sent_at| now - sent_at <= self.timeout * 2 / 3);
        // After an outage of the bus, the others need time to reconnect too.
        let grace = if self.has_settled { self.timeout * 2 } else { self.timeout };
        self.settles_at = is_link_good.then(|| self.settles_at.unwrap_or(now + grace));
        self.members.is_settled = self.settles_at.is_some_and(|at| now >= at);
        if self.members.is_settled {
            self.has_settled = true;
            self.heard_at.retain(|_, at| now - *at <= self.timeout);
            self.members.alive.retain(|store, _| self.heard_at.contains_key(store));
        }
        self.absent_since.retain(|store, _| self.members.is_settled && self.members.alive.contains_key(store));
        before != (self.members.alive.len(), self.members.is_settled)
    }

    /// Who is alive.
    pub fn members(&self) -> &Members {
        &self.members
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ME: StoreId = StoreId(1);
    const OTHER: StoreId = StoreId(2);

    /// Runs from `from` to `to` in tenths of a second, hearing only `heard`.
    fn run(detector: &mut Detector, from: u64, to: u64, heard: &[StoreId]) {
        for now in (from..to).map(|tenths| Duration::from_millis(tenths * 100)) {
            for &store in heard {
                detector.heard(store, NodeInfo::default(), now, now);
            }
            detector.tick(now);
        }
    }

    #[test]
    fn silence_means_death_only_while_our_own_link_is_good() {
        let mut detector = Detector::new(ME, Duration::from_secs(1));
        run(&mut detector, 0, 20, &[ME, OTHER]);
        run(&mut detector, 20, 100, &[]);
        assert!(!detector.members().is_dead(OTHER), "the bus is down");
        run(&mut detector, 100, 115, &[ME]);
        assert!(!detector.members().is_dead(OTHER), "it is still reconnecting");
        run(&mut detector, 115, 130, &[ME, OTHER]);
        run(&mut detector, 130, 139, &[ME]);
        assert!(!detector.members().is_dead(OTHER));
        run(&mut detector, 139, 141, &[ME]);
        assert!(detector.members().is_dead(OTHER));
    }

    #[test]
    fn a_node_that_is_absent_at_two_ticks_is_dead_before_its_time_out() {
        let (mut detector, at) = (Detector::new(ME, Duration::from_secs(1)), Duration::from_millis);
        run(&mut detector, 0, 20, &[ME, OTHER]);
        assert_eq!(detector.suspects().collect::<Vec<_>>(), [OTHER]);
        assert!(!detector.found_absent(OTHER, at(1950)));
        run(&mut detector, 20, 21, &[ME, OTHER]);
        assert!(!detector.found_absent(OTHER, at(2120)), "it was heard in between");
        assert!(!detector.found_absent(OTHER, at(2130)), "two answers came together");
        assert!(detector.found_absent(OTHER, at(2290)) && detector.members().is_dead(OTHER));
        run(&mut detector, 23, 24, &[ME, OTHER]);
        assert!(!detector.members().is_dead(OTHER));
    }
}
