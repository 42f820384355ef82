//! What a group asks of its log files, and what it is told.

use std::collections::BTreeSet;

use raft::eraftpb::Entry;

use super::outline::Outline;
use super::record::{Append, Owner};
use crate::keys::Keys;
use crate::state::{GroupId, Point, ReplicaId};

/// Work for [`LogFiles::run`](super::LogFiles::run).
pub struct LogJob(pub(crate) Job);

impl LogJob {
    /// Whether the group is leaving this member, so that its log files are to be dropped.
    pub fn is_last(&self) -> bool {
        matches!(self.0, Job::Close)
    }

    /// Whether it appends to the log, and syncs it.
    pub fn is_write(&self) -> bool {
        matches!(self.0, Job::Write { .. })
    }
}

/// The result of a [`LogJob`], for [`Group::finish_log`](crate::Group::finish_log).
pub struct LogDone {
    pub(crate) done: Done,
    /// The log that the job was for, as it is on disk now.
    pub(crate) outline: Option<Outline>,
}

pub(crate) enum Job {
    /// Reads all logs that earlier processes have left.
    Scan,
    /// Appends to the log of `owner`, and syncs it. The log is created if it is not there.
    Write {
        owner: Owner,
        append: Option<Append>,
    },
    /// Reads some entries back, from `first` on.
    Fetch {
        replica: ReplicaId,
        first: u64,
    },
    /// Removes old segments. The store has synced the entries up to `synced`, and a live follower
    /// lacks those after `needed`.
    Trim {
        replica: ReplicaId,
        synced: u64,
        needed: u64,
    },
    /// Removes the logs of all other replicas.
    KeepOnly(ReplicaId),
    /// Takes these keys, and moves this replica's log towards the current one.
    Rekey(ReplicaId, Keys),
    Seed(Seed),
    /// Lets go of the open file.
    Close,
}

/// Writes the first log of a generation: the end of the history that a recovery has chosen, and
/// then the entry that begins the generation.
pub(crate) struct Seed {
    pub owner: Owner,
    /// The log that has the entries after `base`, if there are any.
    pub source: Option<ReplicaId>,
    pub base: Point,
    /// The store has the entries up to here, so only the later ones are handed back.
    pub applied: u64,
    pub begin: Entry,
}

pub(crate) enum Done {
    /// The logs, and the shards that have files beside them.
    Scanned(Result<(Vec<Outline>, BTreeSet<GroupId>), hashchain::Error>),
    Closed,
    Written(Result<(), hashchain::Error>),
    /// The entries are none if they have been trimmed since they were asked for.
    Fetched(Result<Vec<Entry>, hashchain::Error>),
    /// The entries up to this index are gone.
    Trimmed(u64),
    KeptOnly(ReplicaId),
    /// Whether no file is left that needs another key than the current one.
    Rekeyed(Result<bool, hashchain::Error>),
    Seeded(Result<Vec<Entry>, hashchain::Error>),
}
