//! The kinds of background work.

/// A kind of background work.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Task {
    /// Writes a full MemTable as a table.
    Flush,
    /// Merges tables.
    Compact,
    /// Syncs the log and grows the reserve ahead of need, removes obsolete files, and moves onto
    /// new files after a failure.
    Tidy,
    /// Runs a round with the witnesses.
    Witness,
}
