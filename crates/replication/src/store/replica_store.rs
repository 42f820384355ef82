//! A member's open store, and how entries are applied to it.
//!
//! The state machine stores a position with each command, and an entry has many commands. So each
//! entry is begun with a commit of the *cursor*, which names the entry and the position of its last
//! command. The entry is whole once the store is at that position.

use std::sync::Arc;
use std::time::Duration;

use authcrypto::MacKey;
use lsm::{Batch, Db, Durability, Keyspace};
use machine::command::{Action, Command};
use machine::{Applied, Context, Machine, Principal};
use prost::Message;
use raft::eraftpb::Entry;

use super::prefix::Prefix;
use crate::rules::{Rule, Rules};
use crate::state::{GroupState, Proposed, ReplicaId, UNREADABLE, change_of, commands_of, point_of};

/// This keyspace holds the group's state, and the cursor.
const KEYSPACE: &str = ".replica";
const STATE: &str = "state";
const CURSOR: &str = "cursor";

#[derive(Clone, Copy, Message)]
struct Cursor {
    #[prost(uint64, tag = 1)]
    index: u64,
    #[prost(uint64, tag = 2)]
    last_position: u64,
}

/// What became of one command of the log.
pub struct Outcome {
    pub(crate) origin: ReplicaId,
    pub(crate) tag: u64,
    /// The command's position.
    pub position: u64,
    /// What applying it has led to.
    pub fate: Fate,
}

/// What applying a command has led to.
pub enum Fate {
    /// It has had this reply, or this refusal.
    Answered(machine::Result<Applied>),
    /// It did not have its locks, and has changed nothing.
    Skipped,
    /// The store had it already, so its reply is not known.
    Past,
}

pub(super) struct ReplicaStore {
    pub machine: Arc<Machine>,
    pub prefix: Prefix,
    keyspace: Keyspace,
    cursor: Cursor,
    /// Whether etcd's revision is known to be past all that was lost.
    is_etcd_started: bool,
}

impl ReplicaStore {
    /// Makes a single server's store the first of a group, as of the entry at `index`. The flag
    /// comes last, so until then the store is still a single server's.
    pub fn found(
        db: &Arc<Db>,
        mut state: GroupState,
        index: u64,
        rules: Rules,
    ) -> machine::Result<Self> {
        let stats = db.stats();
        state.restored_at = stats.restored_at;
        // Request ids age by position, and no revision of etcd's is above the sequence number.
        let last_position = stats.sequence.max(db.log_position()?) + 1;
        let keyspace = db.create_keyspace_on_reserve(KEYSPACE)?;
        write_cursor(db, &keyspace, Cursor { index, last_position }, Some(&state), last_position)?;
        db.become_member()?;
        let mut store = Self::open(db.clone(), rules)?;
        store.start_etcd()?;
        Ok(store)
    }

    /// Takes over a store that has the member's flag.
    pub fn open(db: Arc<Db>, rules: Rules) -> machine::Result<Self> {
        let keyspace = db.keyspace(KEYSPACE)?;
        let state: GroupState = read(&keyspace, STATE)?;
        let cursor: Cursor = read(&keyspace, CURSOR)?;
        let key = Arc::new(MacKey::new(&db.cluster_secret()));
        let earlier = Arc::new(db.heartbeat_check());
        let machine = Arc::new(Machine::new(db));
        let position = machine.applied()?;
        let applied = cursor.index - u64::from(position < cursor.last_position);
        let (state, begun) = (state.into(), cursor.index);
        let prefix = Prefix { state, begun, applied, position, key, earlier, rules };
        Ok(Self { machine, prefix, keyspace, cursor, is_etcd_started: false })
    }

    /// Applies `entry`, which follows the last whole one, and adds to the `outcomes`. After a fault
    /// the same entry is applied again, and goes on where it has stopped.
    pub fn apply(&mut self, entry: &Entry, outcomes: &mut Vec<Outcome>) -> machine::Result<()> {
        if entry.index != self.prefix.applied + 1 {
            return Err(machine::Error::StalePosition(self.prefix.position));
        }
        let commands = commands_of(entry)?;
        if entry.index > self.cursor.index {
            self.begin(entry, commands.len() as u64)?;
        }
        self.start_etcd()?;
        let first = self.cursor.last_position + 1 - commands.len() as u64;
        let stored = self.machine.applied()?;
        for (proposed, position) in commands.into_iter().zip(first..) {
            let Proposed { origin, tag, .. } = proposed;
            let fate = match position > stored {
                true => self.apply_command(proposed, entry.term, position)?,
                false => Fate::Past,
            };
            self.prefix.position = self.prefix.position.max(position);
            outcomes.push(Outcome { origin, tag, position, fate });
        }
        self.prefix.applied = entry.index;
        Ok(())
    }

    /// Commits the cursor for `entry`, together with what that changes about the group.
    fn begin(&mut self, entry: &Entry, commands: u64) -> machine::Result<()> {
        let point = point_of(entry, self.prefix.point());
        let state = self.prefix.state.after(point, change_of(entry)?.as_ref(), self.prefix.rules);
        let restored_at = state.as_ref().map_or(0, |state| state.restored_at);
        let position = self.cursor.last_position.max(restored_at);
        let cursor = Cursor { index: entry.index, last_position: position + commands };
        write_cursor(self.machine.db(), &self.keyspace, cursor, state.as_ref(), position)?;
        self.cursor = cursor;
        self.prefix.begun = entry.index;
        self.prefix.position = position;
        if let Some(state) = state {
            self.is_etcd_started &= state.restored_at == self.prefix.state.restored_at;
            self.prefix.state = state.into();
        }
        Ok(())
    }

    /// Readies etcd's history, and takes its revision past a loss. This comes before any command
    /// that follows the loss, and changes nothing a second time, so it needs no position.
    fn start_etcd(&mut self) -> machine::Result<()> {
        if !self.is_etcd_started {
            let start = machine::etcd::Action::Start(self.prefix.state.restored_at.cast_signed());
            let command = Command::new(Principal::Owner, Action::Etcd(start.into()));
            self.machine.apply(command, Context::standalone(Durability::Buffered))?;
            self.is_etcd_started = true;
        }
        Ok(())
    }

    fn apply_command(&self, proposed: Proposed, term: u64, position: u64) -> machine::Result<Fate> {
        let command = Command::decode(proposed.command).map_err(|_| UNREADABLE)?;
        let fate = if proposed.term != term && self.prefix.rules.has(Rule::TermOfLocks) {
            Fate::Skipped
        } else if proposed.lacks_locks {
            // Rights and keyspaces are checked before any lock is, so every store finds the same.
            match self.machine.lock(&command, Some(Duration::ZERO)) {
                Err(refusal) if refusal.is_refusal() => Fate::Answered(Err(refusal)),
                Err(fault) if fault.kind() != Some(lsm::ErrorKind::LockTimeout) => {
                    return Err(fault);
                }
                _ => Fate::Skipped,
            }
        } else {
            return match self.machine.apply(command, Context::Replicated(position)) {
                Err(fault) if !fault.is_refusal() => Err(fault),
                answer => Ok(Fate::Answered(answer)),
            };
        };
        self.machine.db().committer(Durability::Buffered, Some(position)).write(Batch::new())?;
        Ok(fate)
    }
}

fn read<T: Message + Default>(keyspace: &Keyspace, key: &str) -> machine::Result<T> {
    let unreadable =
        || machine::Error::Unreadable("the store's record of its cluster is unreadable");
    T::decode(&*keyspace.get(key)?.ok_or_else(unreadable)?).map_err(|_| unreadable())
}

/// Uses the reserve, so that a full disk does not hold up the commands that would free it.
fn write_cursor(
    db: &Db,
    keyspace: &Keyspace,
    cursor: Cursor,
    state: Option<&GroupState>,
    position: u64,
) -> lsm::Result<()> {
    let mut batch = Batch::new();
    batch.use_reserve().put_in(keyspace, CURSOR, cursor.encode_to_vec());
    if let Some(state) = state {
        batch.put_in(keyspace, STATE, state.encode_to_vec());
    }
    db.committer(Durability::Buffered, Some(position)).write(batch).map(drop)
}
