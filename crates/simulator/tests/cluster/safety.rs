//! What must hold at every step, whatever the clients see.

use std::collections::BTreeMap;

use machine::Outcome;
use replication::{Fate, ReplicaId, Status, StoreDone};

#[derive(Default)]
pub struct Safety {
    /// The leader of each term, under its generation's id.
    leaders: BTreeMap<(u64, u64), ReplicaId>,
    /// The first index at which each slot was seen to have a voter, under its generation's id.
    seated: BTreeMap<(u64, u64), u64>,
    /// The generation and the term of each index that some store has applied.
    entries: BTreeMap<u64, (u64, u64)>,
    /// What the command at each position has led to.
    replies: BTreeMap<u64, String>,
    /// The stores of generations below this number may hold a history that was given up.
    first_generation: u64,
}

impl Safety {
    pub fn check_status(&mut self, status: &Status<'_>) {
        let Some(replica) = &status.replica else { return };
        if let Some(leader) = replica.leader {
            let known = self.leaders.entry((replica.generation.id, replica.term)).or_insert(leader);
            assert_eq!(*known, leader, "term {} has two leaders", replica.term);
        }
        let is_current = replica.generation.number >= self.first_generation;
        let Some(prefix) = status.prefix.filter(|_| is_current) else { return };
        let point = prefix.point();
        let entry = (point.generation.id, point.term);
        assert_eq!(*self.entries.entry(point.index).or_insert(entry), entry, "stores have forked");
        let before = self.entries.range(..point.index).next_back();
        assert!(before.is_none_or(|(_, (_, term))| *term <= point.term), "the term has fallen");
        for slot in &prefix.membership().slots {
            let key = (point.generation.id, slot.number);
            if slot.voter.is_some() {
                self.seated.entry(key).or_insert(point.index);
            } else {
                let has_shrunk = self.seated.get(&key).is_some_and(|since| *since < point.index);
                assert!(!has_shrunk, "slot {} has lost its voter", slot.number);
            }
        }
    }

    /// Every store must give the same reply to the command at a position.
    pub fn check_outcomes(&mut self, done: &StoreDone) {
        for outcome in done.outcomes().iter().filter(|_| self.first_generation < u64::MAX) {
            let reply = match &outcome.fate {
                Fate::Answered(Ok(applied)) => match &applied.outcome {
                    Outcome::Mismatch(found) => format!("mismatch {found:?}"),
                    Outcome::Etcd(etcd) => format!("revision {}", etcd.state.revision),
                    other => format!("{:?}", std::mem::discriminant(other)),
                },
                Fate::Answered(Err(refusal)) => refusal.to_string(),
                Fate::Skipped => "skipped".into(),
                Fate::Past => continue,
            };
            let known = self.replies.entry(outcome.position).or_insert_with(|| reply.clone());
            assert_eq!(*known, reply, "replicas differ at position {}", outcome.position);
        }
    }

    /// Stops comparing stores, for a recovery that may give up a part of the history.
    pub fn suspend(&mut self) {
        self.first_generation = u64::MAX;
    }

    /// Compares stores again. With `is_forked`, those of earlier generations no longer count.
    pub fn resume(&mut self, generation: u64, is_forked: bool) {
        self.first_generation = generation;
        if is_forked {
            self.entries.clear();
            self.replies.clear();
        }
    }
}
