//! What is remembered of a log on disk: all but its commands.

use super::record::{Append, Owner};
use crate::state::{Change, Lineage, Point, ReplicaId, change_of, point_of};

/// It is enough to judge the log in a recovery, and to check what is read back from it.
#[derive(Clone, Default)]
pub(crate) struct Outline {
    pub owner: Owner,
    /// Whether the log was found changed or unreadable. It then counts for nothing.
    pub is_damaged: bool,
    /// The log has the entries after `base`, up to `last`.
    pub base: u64,
    pub last: u64,
    lineage: Lineage,
    /// The changes of membership among the entries, each with its index.
    changes: Vec<(u64, Change)>,
}

impl Outline {
    pub fn new(owner: Owner) -> Self {
        Self { owner, ..Self::default() }
    }

    pub fn damaged(replica: ReplicaId) -> Self {
        Self { is_damaged: true, ..Self::new(Owner { replica, ..Owner::default() }) }
    }

    /// Names the entry at `index`, which may also be the one just before the first.
    pub fn at(&self, index: u64) -> Option<Point> {
        self.lineage.at(index).filter(|_| (self.base..=self.last).contains(&index))
    }

    /// Yields those entries after `index` that begin a term or change the membership.
    pub fn events_after(&self, index: u64) -> impl Iterator<Item = (Point, Option<&Change>)> {
        let change_at = |index| self.changes.iter().find(|(at, _)| *at == index).map(|it| &it.1);
        let firsts = self.lineage.first_indexes();
        let mut indexes: Vec<_> = firsts.chain(self.changes.iter().map(|(at, _)| *at)).collect();
        indexes.retain(|at| *at > index);
        indexes.sort_unstable();
        indexes.dedup();
        indexes.into_iter().filter_map(move |index| Some((self.at(index)?, change_at(index))))
    }

    pub(super) fn add(&mut self, append: &Append) {
        let mut last = append.previous;
        if self.at(last.index) != Some(last) {
            self.base = last.index;
            self.lineage = Lineage::starting_at(last);
            self.changes.clear();
        }
        self.lineage.cut_after(last.index);
        self.changes.retain(|(index, _)| *index <= last.index);
        for entry in append.entries() {
            last = point_of(&entry, last);
            self.lineage.push(last);
            match change_of(&entry) {
                Ok(change) => self.changes.extend(change.map(|change| (entry.index, change))),
                Err(_) => self.is_damaged = true,
            }
        }
        self.last = last.index;
    }

    /// Forgets the entries up to `index`.
    pub(super) fn trim(&mut self, index: u64) {
        self.base = index.clamp(self.base, self.last);
        self.lineage.forget_before(self.base);
        self.changes.retain(|(at, _)| *at > self.base);
    }
}
