//! The rules that a model can be made to break, to show that the properties need them.

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Flaw {
    /// A restarted process runs under its old id, from its store.
    ReusesId,
    NoChecksAtApply,
    SwapsWithoutJoint,
    /// Old logs go as soon as the new id votes, even in a joint configuration.
    DropsLogsWhileJoint,
    /// A fenced process begins its new log after entries that its store has not synced.
    LogBeginsPastStore,
    /// A voter counts if any disk answers for its slot.
    CountsAnyDisk,
    RanksWithoutGeneration,
    /// A recovery needs quorums of the last two configurations at most.
    OnlyTwoConfigurations,
    /// The process with the best history writes the start, even if it will not vote.
    StartsOnAnyHolder,
    /// The process with the best history takes its slot's vote, even if it was not counted.
    HolderTakesVote,
    AcceptsAnyBallot,
    /// A ballot must exceed the promises of a disk, but not the generations of its entries.
    IgnoresSeenGenerations,
    CampaignsWithoutStart,
    /// A survey refuses by the newest configuration in any store, even a stopped node's.
    RefusesByAnyStore,
    /// A survey counts a running id, whichever generation it runs in.
    RefusesAcrossGenerations,
    GenerationsWithoutIds,
    HeartbeatsWithoutTerms,
}
