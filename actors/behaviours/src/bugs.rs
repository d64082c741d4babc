//! Bugs that a test can switch on, to show that the simulator's checkers catch them. Without the `planted-bugs`
//! feature they are not compiled in.

/// A way to break the protocol, or an operator.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bug {
    /// A copy counts an entry as durable as soon as it has asked for it to be written.
    AcknowledgeBeforeSync,
    /// A copy takes entries from a primary that has been deposed.
    SkipEpochCheck,
    /// A copy that is still joining makes itself primary.
    PromoteOutOfSync,
    /// A primary applies entries, and so sends results, before they are committed.
    ReleaseBeforeCommit,
    /// A group takes a batch again that it already has.
    IgnoreMarks,
    /// The log is trimmed in one commit, and the snapshot's rows written in a later one.
    TrimBeforeSnapshot,
    /// A replica keeps entries that its new primary doesn't have.
    SkipLogRepair,
    /// A primary stops waiting for a dead copy without removing it from the in-sync set.
    EvictWithoutRegistry,
    /// A consumer takes a batch though the one before it was lost.
    AcceptGaps,
    /// A producer sends whatever it has.
    IgnoreCredit,
    /// A group goes on with one copy, whatever its job asks for.
    CommitOnOneDisk,
    /// A node trusts a registry whose server has started again, without checking it.
    TrustOlderRegistry,
    /// A primary never asks a new copy to join.
    ForgetLostCopies,
    /// A primary answers a read without confirming that it is still primary.
    SkipReadConfirmation,
    /// A stage's watermark passes that of an earlier stage's groups while they are idle.
    IdleOvertakesResults,
    /// A pause takes a stage's watermark past its latest event.
    PauseCancelsLag,
    /// Events wait for the watermark however long their stream is quiet.
    WaitThroughSilence,
    /// A table keeps a stage's result with the latest time, and not the last one that it gave.
    TableKeepsLatestTime,
    /// A node writes the newest version that it speaks, and not the cluster's.
    WriteNewestVersion,
    /// The cluster is upgraded though some members can't be.
    UpgradeWithoutEveryMember,
    /// A join forgets a row just before the last instant at which it can be matched.
    JoinExpiresEarly,
    /// An outer join that shows a row with no match doesn't take it back when a match comes.
    MatchLeavesUnmatchedRow,
    /// An as-of join drops its latest right row with the earlier ones.
    AsOfForgetsLastRow,
    /// A join doesn't wait until its reference table is whole.
    JoinBeforeReference,
}

#[cfg(feature = "planted-bugs")]
thread_local! {
    static PLANTED: std::cell::Cell<Option<Bug>> = const { std::cell::Cell::new(None) };
}

/// Plants a bug, or none, in every node that this thread runs.
#[cfg(feature = "planted-bugs")]
pub fn plant(bug: Option<Bug>) {
    PLANTED.set(bug);
}

impl Bug {
    /// Whether this bug is switched on.
    #[inline]
    pub fn is_planted(self) -> bool {
        #[cfg(feature = "planted-bugs")]
        return PLANTED.get() == Some(self);
        #[cfg(not(feature = "planted-bugs"))]
        false
    }
}
