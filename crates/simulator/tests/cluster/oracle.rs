//! What the clients have been told, and what the cluster therefore owes them.
//!
//! The lists give the order of all writes, so serializability is checked by their dependencies. For
//! real time, each operation notes what was known when it began, and must not fall behind that.

use std::collections::BTreeMap;

use machine::Machine;
use replication::Prefix;
use simulator::{Lists, Observed, check_history};

use crate::data;

/// All that some client has been told.
#[derive(Clone, Default)]
pub struct Known {
    pub lists: Lists,
    /// The position of the last command that was answered, or read.
    pub position: u64,
    /// A heartbeat that covers all that.
    pub heartbeat: Option<String>,
}

#[derive(Default)]
pub struct Oracle {
    pub known: Known,
    pub history: Vec<Observed>,
    /// Whether each counted command is known to have been applied, or known not to.
    pub counted: BTreeMap<u32, Option<bool>>,
    /// The longest lists that any store has shown, fresh or not. A store holds only what is committed.
    shown: Lists,
    last_id: u32,
}

impl Known {
    /// Whether `lists` have all that was known.
    pub fn is_within(&self, lists: &Lists) -> bool {
        self.lists.iter().all(|(key, known)| lists[key].starts_with(known))
    }
}

impl Oracle {
    pub fn next_id(&mut self) -> u32 {
        self.last_id += 1;
        self.last_id
    }

    /// A client has been told of `lists`, as of `position`.
    pub fn learn(&mut self, lists: &Lists, position: u64, heartbeat: Option<String>) {
        self.see(lists);
        // A store that has just failed gives no heartbeat, and a server then sends no reply.
        if heartbeat.is_none() {
            return;
        }
        merge(&mut self.known.lists, lists);
        if position > self.known.position {
            self.known.position = position;
            self.known.heartbeat = heartbeat;
        }
    }

    /// Some store has shown `lists`.
    pub fn see(&mut self, lists: &Lists) {
        merge(&mut self.shown, lists);
    }

    /// Checks the whole history against the store of a cluster that is at rest.
    pub fn check(&mut self, machine: &Machine) {
        let last = data::read_lists(machine).unwrap();
        assert!(self.known.is_within(&last), "an acknowledged write is lost");
        self.see(&last);
        let owed = self.history.iter().filter(|it| it.committed.is_some() || !it.writes.is_empty());
        assert_eq!(check_history(&owed.cloned().collect::<Vec<_>>(), &last), []);
        for (&id, &is_applied) in &self.counted {
            let times = data::times_counted(machine, id);
            assert!(times <= 1, "command {id} was applied {times} times");
            assert!(is_applied.is_none_or(|it| it == (times == 1)), "command {id} was misreported");
        }
    }

    /// Begins anew from what `machine` holds, after a recovery that may have lost what it had not
    /// been asked to keep.
    pub fn rebase(&mut self, machine: &Machine, prefix: &Prefix) {
        let lists = data::read_lists(machine).unwrap();
        let (position, heartbeat) = (prefix.position(), Some(prefix.heartbeat()));
        let known = Known { lists: lists.clone(), position, heartbeat };
        *self = Self { known, shown: lists, last_id: self.last_id, ..Self::default() };
    }
}

/// Each list only grows, so of two versions one must begin with the other.
fn merge(longest: &mut Lists, lists: &Lists) {
    for (key, list) in lists {
        let longest = longest.entry(*key).or_default();
        assert!(longest.starts_with(list) || list.starts_with(longest), "{longest:?} or {list:?}?");
        if list.len() > longest.len() {
            longest.clone_from(list);
        }
    }
}
