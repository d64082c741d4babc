use crate::faults::Fault::{self, *};

/// The paths that a run of many seeds must reach, or it has shown little.
pub const REQUIRED_PATHS: [&str; 4] = ["failover", "log repair", "reseeding", "hand-over"];

/// A family of runs. A seed picks one of them.
#[derive(Debug)]
pub struct Scenario {
    /// What `--scenario` calls it.
    pub name: &'static str,
    /// What it does.
    pub about: &'static str,
    pub(crate) kind: Kind,
}

#[derive(Debug)]
pub(crate) enum Kind {
    /// Some of all the faults. Leaving most out of each run reaches states that a steady hail of everything doesn't.
    Mixed,
    /// These faults, on at least this many copies.
    Only(&'static [Fault], u32),
    /// These faults, while a job's rules are changed and its state has almost no memory.
    Rules(&'static [Fault]),
    /// No faults, but a cluster that grows to this many nodes and back, with this many key groups.
    Growth(usize, u32),
    /// No faults, but a third copy that joins a job with poison events.
    Poison,
    /// No nodes, but the Kinesis sink's flow control against a stream's limits.
    Kinesis,
}

const fn only(name: &'static str, about: &'static str, faults: &'static [Fault], copies: u32) -> Scenario {
    Scenario { name, about, kind: Kind::Only(faults, copies) }
}

/// Every scenario. The first is the default.
pub static SCENARIOS: [Scenario; 14] = [
    Scenario { name: "mixed", about: "each seed picks some of all the faults", kind: Kind::Mixed },
    only("calm", "no faults", &[], 1),
    only("crashes", "nodes crash, lose power and lose their disks", &[Crash, PowerLoss, Blackout, WipedDisk], 2),
    only("two-down", "two nodes die at once, with three copies", &[DoubleCrash, WipedDisk], 3),
    only("disks", "disks fill, fail, and tear writes", &[FullDisk, DiskError, PowerLoss], 1),
    only("network", "partitions, frozen nodes and a bad network", &[Partition, OneWayPartition, Freeze, BadNetwork], 2),
    only(
        "registry",
        "failovers while the registry misbehaves",
        &[Crash, RegistryDown, RegistryStale, RegistryTimeOuts],
        2,
    ),
    only("rebalancing", "joins and leaves among crashes", &[Join, Leave, Crash, Freeze], 2),
    only(
        "connectors",
        "slow and failing sinks and sources, and panics",
        &[SlowSink, FailingSink, FailingSource, ActorPanic],
        1,
    ),
    Scenario {
        name: "rules",
        about: "rules change among crashes and rebalancing, with a tiny memory budget",
        kind: Kind::Rules(&[Crash, PowerLoss, WipedDisk, Join, Leave, Freeze, RegistryStale, RegistryTimeOuts]),
    },
    Scenario { name: "poison", about: "a third copy catches up over events that always panic", kind: Kind::Poison },
    Scenario { name: "kinesis", about: "the Kinesis sink's flow control against shard limits", kind: Kind::Kinesis },
    Scenario { name: "grow", about: "from 2 nodes to 200 and back, with 1,024 groups", kind: Kind::Growth(200, 1024) },
    Scenario { name: "grow-small", about: "from 2 nodes to 12 and back, with 64 groups", kind: Kind::Growth(12, 64) },
];

impl Scenario {
    /// The scenario with this name.
    pub fn named(name: &str) -> Option<&'static Self> {
        SCENARIOS.iter().find(|scenario| scenario.name == name)
    }
}
