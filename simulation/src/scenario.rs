use crate::faults::Fault::{self, *};

/// The paths that a run of many seeds must reach, or it has shown little.
pub const REQUIRED_PATHS: [&str; 8] = [
    "failover",
    "log repair",
    "reseeding",
    "hand-over",
    "folding",
    "record followed a silence",
    "chunk read by another node",
    "snapshot staged",
];

/// A family of runs. A seed picks one of them.
#[derive(Debug)]
pub struct Scenario {
    /// What `--scenario` calls it.
    pub name: &'static str,
    /// What it does.
    pub about: &'static str,
    pub(crate) kind: ScenarioKind,
}

#[derive(Debug)]
pub(crate) enum ScenarioKind {
    /// Some of all the faults. Leaving most out of each run reaches states that a steady hail of everything doesn't.
    Mixed,
    /// These faults, on at least this many copies.
    Only { faults: &'static [Fault], least_copies: u32, jobs: Jobs },
    /// These faults, while nodes get the next release and lose it again, and the cluster is upgraded.
    Upgrades(&'static [Fault]),
    /// These faults, on one node with no cluster.
    Alone(&'static [Fault]),
    /// No faults, but a cluster that grows to this many nodes and back, with this many key groups.
    Growth { nodes: usize, key_groups: u32 },
    /// No faults, but a third copy that joins a job with poison events.
    Poison,
    /// No nodes, but the Kinesis sink's flow control against a stream's limits.
    Kinesis,
}

/// Which jobs a scenario runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Jobs {
    Any,
    /// Generated ones, whose input all falls silent and comes back.
    WithSilences,
    /// One whose rules are changed, and whose state has almost no memory.
    ChangingRules,
    Queries,
    /// One whose file is edited, and which is backed up and restored.
    Edited,
}

const fn only(name: &'static str, about: &'static str, faults: &'static [Fault], least_copies: u32) -> Scenario {
    Scenario { name, about, kind: ScenarioKind::Only { faults, least_copies, jobs: Jobs::Any } }
}

/// Every scenario. The first is the default.
pub static SCENARIOS: [Scenario; 21] = [
    Scenario { name: "mixed", about: "each seed picks some of all the faults", kind: ScenarioKind::Mixed },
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
    only(
        "older-registry",
        "the registry comes back older or empty, among crashes",
        &[RegistryGoesBack, Crash, Partition, Join, WipedDisk, RegistryStale],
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
        kind: ScenarioKind::Only {
            faults: &[Crash, PowerLoss, WipedDisk, Join, Leave, Freeze, RegistryStale, RegistryTimeOuts],
            least_copies: 1,
            jobs: Jobs::ChangingRules,
        },
    },
    Scenario {
        name: "queries",
        about: "joins, frames, rankings and updating answers among crashes and rebalancing",
        kind: ScenarioKind::Only {
            faults: &[Crash, PowerLoss, WipedDisk, Join, Leave, Freeze, SlowSink, ActorPanic],
            least_copies: 1,
            jobs: Jobs::Queries,
        },
    },
    Scenario {
        name: "edits",
        about: "a job's file is edited, and the job is backed up and restored, among crashes and rebalancing",
        kind: ScenarioKind::Only {
            faults: &[
                Crash,
                PowerLoss,
                Blackout,
                WipedDisk,
                Join,
                Leave,
                Freeze,
                Partition,
                SlowSink,
                ActorPanic,
                RegistryStale,
                RegistryTimeOuts,
            ],
            least_copies: 1,
            jobs: Jobs::Edited,
        },
    },
    Scenario {
        name: "calm-edits",
        about: "the same, with no faults",
        kind: ScenarioKind::Only { faults: &[], least_copies: 1, jobs: Jobs::Edited },
    },
    Scenario {
        name: "upgrades",
        about: "rolling upgrades, roll-backs and `cluster upgrade`, among crashes, partitions and an older registry",
        kind: ScenarioKind::Upgrades(&[
            Crash,
            PowerLoss,
            WipedDisk,
            Join,
            Partition,
            BadNetwork,
            RegistryStale,
            RegistryTimeOuts,
            RegistryGoesBack,
        ]),
    },
    Scenario {
        name: "silences",
        about: "every source falls silent and comes back, among crashes and delays",
        kind: ScenarioKind::Only {
            faults: &[Crash, Freeze, BadNetwork, SlowSink],
            least_copies: 1,
            jobs: Jobs::WithSilences,
        },
    },
    Scenario {
        name: "alone",
        about: "one node with no cluster, among crashes, disk faults and failing connectors",
        kind: ScenarioKind::Alone(&[
            Crash,
            PowerLoss,
            Blackout,
            FullDisk,
            DiskError,
            ActorPanic,
            FailingSource,
            FailingSink,
        ]),
    },
    Scenario {
        name: "poison",
        about: "a third copy catches up over events that always panic",
        kind: ScenarioKind::Poison,
    },
    Scenario {
        name: "kinesis",
        about: "the Kinesis sink's flow control against shard limits",
        kind: ScenarioKind::Kinesis,
    },
    Scenario {
        name: "grow",
        about: "from 2 nodes to 200 and back, with 1,024 groups",
        kind: ScenarioKind::Growth { nodes: 200, key_groups: 1024 },
    },
    Scenario {
        name: "grow-small",
        about: "from 2 nodes to 12 and back, with 64 groups",
        kind: ScenarioKind::Growth { nodes: 12, key_groups: 64 },
    },
];

impl Scenario {
    /// The scenario with this name.
    pub fn named(name: &str) -> Option<&'static Self> {
        SCENARIOS.iter().find(|scenario| scenario.name == name)
    }
}
