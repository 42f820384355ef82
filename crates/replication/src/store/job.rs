//! What a group asks of its store, and what it is told.

use std::sync::Arc;

use bytes::Bytes;
use lsm::backup::Export;
use raft::eraftpb::Entry;

use super::bequest::Bequest;
use super::prefix::Prefix;
use super::replica_store::Outcome;
use crate::answer::RequestId;
use crate::keys::Keys;
use crate::state::{GroupId, GroupState, Point, ReplicaId};

/// Work for [`Store::run`](super::Store::run).
pub struct StoreJob(pub(crate) Job);

/// The result of a [`StoreJob`], for [`Group::finish_store`](crate::Group::finish_store).
pub struct StoreDone {
    pub(crate) done: Done,
    /// What the directory holds after the job.
    pub(crate) contents: Contents,
}

impl StoreDone {
    /// Whether the group has left this member, so that its store is to be dropped.
    pub fn is_last(&self) -> bool {
        matches!(self.done, Done::Erased(true))
    }

    /// What became of the commands that the job has applied, in the order of the log.
    pub fn outcomes(&self) -> &[Outcome] {
        match &self.done {
            Done::Applied { outcomes, .. } => outcomes,
            _ => &[],
        }
    }

    /// The same, for whoever moves parts of the replies out.
    pub fn outcomes_mut(&mut self) -> &mut [Outcome] {
        match &mut self.done {
            Done::Applied { outcomes, .. } => outcomes,
            _ => &mut [],
        }
    }
}

/// What a member's directory holds, beside its logs.
#[derive(Clone, Default)]
pub(crate) enum Contents {
    /// It has not been opened yet, or must be opened again.
    #[default]
    Unread,
    Empty,
    /// A single server's store, with this heartbeat.
    Single(String),
    Member(Prefix),
    /// A store that has been tampered with. It is left for a snapshot to replace.
    Tampered(String),
}

/// Some bytes of a snapshot's table are named by the table's file and an offset.
pub(crate) type Place = (String, u64);

pub(crate) enum Job {
    /// If the key `is_proven` to be this directory's, a MANIFEST under another is tampering.
    Open {
        is_proven: bool,
    },
    /// Creates an empty store for a founding, unless there is one.
    Create,
    Found {
        state: GroupState,
        index: u64,
    },
    Apply(Vec<Entry>),
    Sync,
    /// Takes these keys, and seals the store under the current one.
    Rekey(Keys),
    /// Looks whether a read or the background work has found a fault.
    Check,
    /// Takes a snapshot for this replica, and keeps its tables until it is released.
    Export(ReplicaId),
    Read(ReplicaId, Place),
    /// Authenticates one table of that snapshot.
    Verify(ReplicaId, String),
    Release(ReplicaId),
    /// Begins to import the snapshot with this catalog, or goes on with it in place of another.
    Import(Bytes),
    Write(Place, Bytes),
    /// Switches to the imported snapshot, which must end at this entry.
    Switch(Point),
    /// Removes what was imported.
    DropImport,
    /// Takes the tables as they are now, as the answer to this request.
    BackUp(RequestId),
    /// Takes the tables as they are now, for the shard that is going to be split off.
    Bequeath(GroupId),
    /// Begins to copy a parent's tables.
    Inherit(Bequest),
    /// Copies some more of them.
    GoOnInheriting(Bequest),
    /// That shard has its store, so the split may be applied.
    NoteBorn(GroupId),
    /// Closes the store, and removes all of the group's files.
    Erase,
}

pub(crate) enum Done {
    Opened(machine::Result<()>),
    Created(machine::Result<()>),
    Founded(machine::Result<()>),
    Applied {
        outcomes: Vec<Outcome>,
        fault: Option<machine::Error>,
        /// The next command is a split, and waits until this has been made a store.
        bequest: Option<Bequest>,
    },
    Synced(machine::Result<()>),
    Rekeyed(machine::Result<()>),
    Checked,
    /// The snapshot's catalog. It is of the store as it is after this job.
    Exported(ReplicaId, machine::Result<Bytes>),
    Read(ReplicaId, Place, machine::Result<Bytes>),
    /// The bytes that the import needs next, or `None` once it is whole and verified.
    Imported(machine::Result<Option<Place>>),
    Switched(machine::Result<()>),
    Released,
    /// There is no export in the middle of a split.
    BackedUp(RequestId, Option<machine::Result<Arc<Export>>>),
    Bequeathed(machine::Result<Bequest>),
    /// Whether the copy is complete.
    Inherited(machine::Result<bool>),
    /// Whether the files are gone.
    Erased(bool),
}
