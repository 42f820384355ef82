//! One disk, and the process that runs on it.

use crate::configuration::{Configuration, Id, Ids};
use crate::flaw::Flaw;
use crate::history::History;

#[derive(Clone, Copy, Debug, Default, Hash, PartialEq)]
pub enum Role {
    #[default]
    Down,
    /// It has drawn an id, and starts once a leader has committed that id as a learner.
    Joining,
    Fenced,
    Follower,
    Leader,
}

/// A process under one id. A crash takes all of it but its log.
#[derive(Clone, Copy, Debug, Default, Hash, PartialEq)]
pub struct Node {
    pub id: Id,
    pub role: Role,
    /// The history up to the entry that starts its generation, which its log may still lack.
    pub start: History,
    pub term: u8,
    pub log: History,
    /// An entry is applied as soon as the node knows that it is committed.
    pub applied: History,
    /// Its log begins after the end of the synced store. Only a flaw leads to that.
    pub is_adrift: bool,
}

impl Node {
    pub fn is_running(&self) -> bool {
        matches!(self.role, Role::Follower | Role::Leader)
    }

    pub fn is_peer_of(&self, other: &Self) -> bool {
        self.is_running() && self.start == other.start
    }

    /// Changes from before its generation's start never reach Raft.
    pub fn configuration(&self) -> Configuration {
        let is_behind = self.applied.index < self.start.index;
        if is_behind { self.start.configuration } else { self.applied.configuration }
    }
}

#[derive(Clone, Debug, Default, Hash, PartialEq)]
pub struct Machine {
    pub node: Node,
    /// What the store has synced.
    pub store: History,
    /// The ids whose logs are on the disk.
    pub logs: Ids,
    /// The logs of earlier ids that still extend the store.
    pub tails: Vec<History>,
    pub promised: u8,
}

impl Machine {
    /// Stops the node for good, and leaves a process with a fresh id and an empty log.
    pub fn restart(&mut self, id: Id, role: Role) {
        let Node { log, is_adrift, .. } = self.node;
        if !is_adrift && log != self.store && !self.tails.contains(&log) {
            self.tails.push(log);
            self.tails.sort_by_key(|it| it.address());
        }
        self.node = Node { id, role, log: self.store, applied: self.store, ..Node::default() };
    }

    /// Starts Raft at the term of the last applied entry. Tells whether the store had forked
    /// from the history that it joins, and was emptied.
    pub fn run(&mut self, start: History, joined: History) -> bool {
        let has_forked = !joined.contains(self.store);
        if has_forked {
            let node = Node { id: self.node.id, ..Node::default() };
            *self = Self { node, promised: self.promised, ..Self::default() };
        }
        self.logs |= self.node.id;
        self.node = Node { role: Role::Follower, start, term: self.store.last.term, ..self.node };
        has_forked
    }

    pub fn sync(&mut self) {
        let store = self.node.applied;
        self.store = store;
        self.node.is_adrift = false;
        self.tails.retain(|&tail| tail != store && tail.contains(store));
    }

    pub fn may_drop_old_logs(&self, flaw: Option<Flaw>) -> bool {
        let configuration = self.store.configuration;
        self.logs != self.node.id
            && configuration.has_voter(self.node.id)
            && (!configuration.is_joint() || flaw == Some(Flaw::DropsLogsWhileJoint))
    }

    pub fn drop_old_logs(&mut self) {
        self.logs = self.node.id;
        self.tails.clear();
    }

    /// The store's prefix, extended by the best log that contains its last entry.
    pub fn best_history(&self) -> History {
        let own = if self.node.is_adrift { self.store } else { self.node.log };
        self.tails.iter().fold(own, |best, &it| if it.rank() > best.rank() { it } else { best })
    }
}
