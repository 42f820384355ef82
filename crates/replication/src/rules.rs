//! The rules of the protocol that a test may break, to show that it would notice their loss.

/// A rule of the protocol.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Rule {
    /// No command is larger than every member's budget holds.
    LargestCommand,
    /// A replica starts at the term of the last entry that it knows to be committed.
    StartAtLastTerm,
    /// Each replica has an id of its own.
    FreshIds,
    /// A hello and a change of membership are checked against the present members.
    CheckChanges,
    /// A member keeps its old logs until its store shows the end of its swap.
    KeepOldLogs,
    /// A member is ready only in a configuration that is not joint.
    ReadyAfterJoint,
    /// A replica stops as soon as it applies its own removal.
    StopWhenRemoved,
    /// A fresh read waits for a quorum, on the leader too.
    ReadIndex,
    /// A request for a read index names its replica.
    ReadContexts,
    /// A leader takes each request for a read index once.
    ReadOnce,
    /// A snapshot that has stalled is reported to Raft.
    ReportSnapshots,
    /// The leader keeps the log that a live follower still needs.
    PinLog,
    /// A command is skipped if its entry is of another term than its locks.
    TermOfLocks,
    /// A new leader takes no locks until it has applied its own first entry.
    ServeAfterFirstEntry,
    /// A generation has a random id.
    GenerationIds,
    /// A slot counts in a recovery only if its disk has the log of the id that votes for it.
    CountVotersLogs,
    /// A recovery ranks histories by their generation first.
    GenerationFirst,
    /// A recovery refuses while a quorum is running.
    LookFirst,
    /// A heartbeat names the term of its entry.
    HeartbeatTerms,
    /// A process that has reserved an id for a new shard uses it, even if it must start empty.
    ReservedIds,
    /// A shard that a transaction has only read prepares too.
    ReadersPrepare,
    /// A shard finishes a part only as the transaction's home has decided.
    HomeDecides,
    /// A decision to abort is kept for as long as the transaction could still ask to commit.
    KeepAborts,
    /// A decision to commit is kept until every shard has finished.
    KeepCommits,
    /// A call between members is served at most once.
    CallsOnce,
    /// A fresh read waits for a prepared write to its keys.
    WaitForParts,
    /// A read across shards has each shard confirm its snapshot, once it has them all.
    ConfirmReads,
    /// A backup exports no shard before all have paused.
    PauseFirst,
    /// A read checks the version of its shard's range, in the view that it reads.
    ReadsCheckRange,
}

/// The rules that are in force. Without the feature `testing`, that is always all of them.
#[derive(Debug, Default, Clone, Copy)]
pub struct Rules {
    #[cfg(feature = "testing")]
    broken: Option<Rule>,
}

impl Rules {
    /// All rules but the `broken` one.
    #[cfg(feature = "testing")]
    pub fn without(broken: Option<Rule>) -> Self {
        Self { broken }
    }

    #[cfg(feature = "testing")]
    /// Whether `rule` is in force.
    pub fn has(self, rule: Rule) -> bool {
        self.broken != Some(rule)
    }

    #[cfg(not(feature = "testing"))]
    /// Whether `rule` is in force.
    pub fn has(self, _rule: Rule) -> bool {
        true
    }
}
