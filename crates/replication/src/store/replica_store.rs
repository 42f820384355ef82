//! A member's open store, and how entries are applied to it.
//!
//! The state machine stores a position with each command, and an entry has many commands. So each
//! entry is begun with a commit of the *cursor*, which names the entry and the position of its last
//! command. The entry is whole once the store is at that position.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use authcrypto::MacKey;
use lsm::{Batch, Db, Durability, Keyspace};
use machine::command::{Action, Command};
use machine::shard::{self, Split};
use machine::{Applied, Context, Machine, Principal};
use prost::Message;
use raft::eraftpb::Entry;

use super::bequest::{Bequest, Newborn};
use super::prefix::Prefix;
use crate::rules::{Rule, Rules};
use crate::state::{
    Birth, FIRST_GROUP, GroupId, GroupState, Proposed, ReplicaId, UNREADABLE, change_of,
    commands_of, point_of,
};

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
    /// The last shard that is known to have its store on this member.
    pub born: Option<GroupId>,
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
        // Once the store is a member's, nothing can be mended in it.
        let single = Machine::new(db.clone());
        single.check_history()?;
        // There is no clock here, so this entry has no time.
        single.note_restore(Default::default())?;
        let stats = db.stats();
        state.restored_at = stats.restored_at;
        // Request ids age by position, and etcd's revisions keep step with the sequence number.
        let last_position = stats.sequence.max(db.log_position()?) + 1;
        let keyspace = db.create_keyspace_on_reserve(KEYSPACE)?;
        write_cursor(db, &keyspace, Cursor { index, last_position }, Some(&state), last_position)?;
        db.become_member()?;
        let mut store = Self::open(db.clone(), rules)?;
        store.start_etcd()?;
        Ok(store)
    }

    /// Makes a copy of a parent's store into the `newborn`'s. Its state comes last, so until then
    /// the copy is still labelled as the parent's.
    pub fn bear(db: Arc<Db>, newborn: &Newborn, rules: Rules) -> machine::Result<Self> {
        let Newborn { state, index, range, .. } = newborn;
        Machine::become_shard(&db, range)?;
        let cursor = Cursor { index: *index, last_position: range.version };
        write_cursor(&db, &db.keyspace(KEYSPACE)?, cursor, Some(state), range.version)?;
        // A flush also lets compaction drop the tables of the keys that have stayed behind.
        db.flush().or_else(|_| db.sync())?;
        Self::open(db, rules)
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
        // This also takes the locks of the prepared parts, before any transaction can take its own.
        let next = machine.shard()?.range.next;
        let prefix = Prefix { state, begun, applied, position, next, key, earlier, rules };
        Ok(Self { machine, prefix, keyspace, cursor, is_etcd_started: false, born: None })
    }

    /// Applies `entry`, which follows the last whole one, and adds to the `outcomes`. After a fault
    /// the same entry is applied again, and goes on where it has stopped.
    ///
    /// It also stops before a split, and returns what the new shard's store is to be made of. The
    /// moved keys are deleted here only once that is synced.
    pub fn apply(
        &mut self,
        entry: &Entry,
        outcomes: &mut Vec<Outcome>,
    ) -> machine::Result<Option<Bequest>> {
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
                true => match self.apply_command(proposed, entry.term, position)? {
                    ControlFlow::Continue(fate) => fate,
                    ControlFlow::Break(bequest) => return Ok(Some(bequest)),
                },
                false => Fate::Past,
            };
            self.prefix.position = self.prefix.position.max(position);
            self.prefix.next = self.machine.shard()?.range.next;
            outcomes.push(Outcome { origin, tag, position, fate });
        }
        self.prefix.applied = entry.index;
        Ok(None)
    }

    pub fn bequeath(&self, child: GroupId, newborn: Option<Newborn>) -> machine::Result<Bequest> {
        let (parent, export) =
            (self.prefix.state.charter.group, self.machine.db().export()?.into());
        Ok(Bequest { parent, child, export, newborn: newborn.map(Arc::new) })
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
        if !self.is_etcd_started && self.prefix.state.charter.group == FIRST_GROUP {
            let start = machine::etcd::Action::Start(self.prefix.state.restored_at.cast_signed());
            let command = Command::new(Principal::Owner, Action::Etcd(start.into()));
            self.machine.apply(command, Context::standalone(Durability::Buffered))?;
            self.is_etcd_started = true;
        }
        Ok(())
    }

    fn apply_command(
        &self,
        proposed: Proposed,
        term: u64,
        position: u64,
    ) -> machine::Result<ControlFlow<Bequest, Fate>> {
        let command = Command::decode(proposed.command).map_err(|_| UNREADABLE)?;
        let newborn = split_in(&command).map(|split| self.newborn(&command, split, position));
        let fate = if proposed.term != term && self.prefix.rules.has(Rule::TermOfLocks) {
            Fate::Skipped
        } else if proposed.lacks_locks {
            // Rights and keyspaces are checked before any lock is, so every store finds the same.
            match self.machine.lock(&command, Some(Duration::ZERO)) {
                Err(refusal) if refusal.is_refusal() => Fate::Answered(Err(refusal)),
                Ok(_) | Err(machine::Error::CatalogChanging) => Fate::Skipped,
                Err(fault) if fault.kind() == Some(lsm::ErrorKind::LockTimeout) => Fate::Skipped,
                Err(fault) => return Err(fault),
            }
        } else {
            match newborn.transpose() {
                Err(refusal) if refusal.is_refusal() => Fate::Answered(Err(refusal)),
                Err(fault) => return Err(fault),
                Ok(Some(newborn)) if self.born != Some(newborn.state.charter.group) => {
                    let child = newborn.state.charter.group;
                    return self.bequeath(child, Some(newborn)).map(ControlFlow::Break);
                }
                Ok(_) => {
                    return match self.machine.apply(command, Context::Replicated(position)) {
                        Err(fault) if !fault.is_refusal() => Err(fault),
                        answer => Ok(ControlFlow::Continue(Fate::Answered(answer))),
                    };
                }
            }
        };
        self.machine.db().committer(Durability::Buffered, Some(position)).write(Batch::new())?;
        Ok(ControlFlow::Continue(fate))
    }

    /// The shard that `split` makes, unless it is refused.
    fn newborn(&self, command: &Command, split: &Split, position: u64) -> machine::Result<Newborn> {
        let birth = Birth::decode(split.birth.clone()).map_err(|_| UNREADABLE)?;
        let range = self.machine.check_split(command, split, position)?;
        if !birth.fits(self.prefix.membership()) {
            return Err(machine::Error::Moved);
        }
        let state = birth.state(split.child, &self.prefix.state, self.prefix.point());
        Ok(Newborn { state, index: self.prefix.begun, range, first_leader: birth.first_leader })
    }
}

fn split_in(command: &Command) -> Option<&Split> {
    match &command.action {
        Some(Action::Shard(shard::Command {
            action: Some(shard::Action::Split(split)), ..
        })) => Some(split),
        _ => None,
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
