//! What a store should hold, and which of its states may come back after a crash.

use std::collections::BTreeMap;
use std::io::BufRead;
use std::sync::{Arc, LazyLock};

use crate::Answers;

/// Part of every key, value and keyspace name, and of the root key. The host must never see it.
pub const MARKER: &str = "Zq7Secret";

/// The keyspaces that a workload uses.
pub const KEYSPACES: [&str; 3] = ["default", "Zq7Secret-a", "Zq7Secret-b"];

/// The keys that a workload uses, in order. They are few, so that versions of each pile up.
pub static KEYS: LazyLock<Vec<String>> =
    LazyLock::new(|| (0..20).map(|n| format!("{n:02}{MARKER}{}", "k".repeat(n % 5))).collect());

/// The entries of one keyspace.
pub type Entries = BTreeMap<&'static str, Arc<[u8]>>;

/// All that a store holds, by keyspace.
pub type Contents = BTreeMap<&'static str, Entries>;

/// Whether `bytes` show the [`MARKER`].
pub fn has_marker(mut bytes: &[u8]) -> bool {
    // Unlike a loop over windows, `skip_until` is fast in a debug build.
    let (first, rest) = MARKER.as_bytes().split_at(1);
    while bytes.skip_until(first[0]).is_ok_and(|skipped| skipped > 0) {
        if bytes.starts_with(rest) {
            return true;
        }
    }
    false
}

/// A store's contents after each commit. A crash may lose only what was never promised.
#[derive(Clone)]
pub struct History {
    states: Vec<Contents>,
    /// The last state that was acknowledged. Any later one is of unknown outcome.
    acknowledged: usize,
    /// The last state that must survive a loss of power.
    synced: usize,
    /// The last state that a heartbeat covers.
    attested: usize,
    /// States that a crash took back.
    abandoned: Vec<Contents>,
}

impl Default for History {
    fn default() -> Self {
        Self::starting_at(Contents::from([(KEYSPACES[0], Entries::new())]))
    }
}

impl History {
    /// A history whose first state is `contents`.
    pub fn starting_at(contents: Contents) -> Self {
        Self {
            states: vec![contents],
            acknowledged: 0,
            synced: 0,
            attested: 0,
            abandoned: Vec::new(),
        }
    }

    /// What a read must see now.
    pub fn current(&self) -> &Contents {
        &self.states[self.acknowledged]
    }

    /// Notes a commit that was acknowledged.
    pub fn acknowledge(&mut self, next: Contents) {
        assert_eq!(self.acknowledged + 1, self.states.len(), "a write followed a failed one");
        self.states.push(next);
        self.acknowledged += 1;
    }

    /// Notes a commit whose outcome is unknown, and which a recovery may yet bring back.
    pub fn leave_open(&mut self, next: Contents) {
        self.states.push(next);
    }

    /// Notes that the store has moved onto new files, so no commit that failed can come back.
    pub fn rule_out(&mut self) {
        self.abandoned.extend(self.states.drain(self.acknowledged + 1..));
    }

    /// Notes that all acknowledged commits were also promised to be durable.
    pub fn sync(&mut self) {
        self.synced = self.acknowledged;
    }

    /// Notes that a heartbeat was issued for all acknowledged commits.
    pub fn attest(&mut self) {
        self.sync();
        self.attested = self.acknowledged;
    }

    /// Notes a loss of power, after which whatever was not synced may be gone.
    pub fn lose_power(&mut self) {
        self.acknowledged = self.synced;
    }

    /// Goes on from the state that a recovery came to, and says whether that is an allowed one.
    #[must_use]
    pub fn recover(&mut self, answers: &Answers) -> bool {
        let mut allowed = self.acknowledged..self.states.len();
        let Some(found) = allowed.rfind(|&state| answers.fit(&self.states[state])) else {
            return false;
        };
        self.abandoned.extend(self.states.drain(found + 1..));
        self.acknowledged = found;
        true
    }

    /// Whether `answers` are all from one state that has lost nothing which a heartbeat covers.
    pub fn is_fresh(&self, answers: &Answers) -> bool {
        self.states[self.attested..].iter().rev().any(|state| answers.fit(state))
    }

    /// Whether `answers` are all from one state that the store was ever asked to be in.
    pub fn is_genuine(&self, answers: &Answers) -> bool {
        self.states.iter().rev().chain(&self.abandoned).any(|state| answers.fit(state))
    }
}
