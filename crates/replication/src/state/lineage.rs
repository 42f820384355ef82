//! Which generation and which term each entry of a history belongs to.

use prost::Message;

/// One life of a group, from its founding or a recovery to the next recovery.
#[derive(Clone, Copy, PartialEq, Eq, Message)]
pub struct Generation {
    /// It rises with each recovery, and may skip numbers.
    #[prost(uint64, tag = 1)]
    pub number: u64,
    /// It is random, because recoveries from cloned disks may reach the same number.
    #[prost(fixed64, tag = 2)]
    pub id: u64,
}

/// Names one entry, and so all entries before it.
///
/// A term of a generation has one leader, which writes each index once. The index alone would not
/// do: an old disk may hold an uncommitted entry where another was committed later.
#[derive(Clone, Copy, PartialEq, Eq, Message)]
pub struct Point {
    /// The generation in which the entry was made.
    #[prost(message, required, tag = 1)]
    pub generation: Generation,
    /// The term in which the entry was made.
    #[prost(uint64, tag = 2)]
    pub term: u64,
    /// The entry's index in the log. Indexes go on across generations.
    #[prost(uint64, tag = 3)]
    pub index: u64,
}

impl Point {
    /// Orders the ends of histories, the most complete highest.
    pub fn rank(self) -> (u64, u64, u64) {
        (self.generation.number, self.term, self.index)
    }
}

/// The first entry of each term of a history, oldest first. It does not say where the history ends.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct Lineage {
    #[prost(message, repeated, tag = 1)]
    firsts: Vec<Point>,
}

impl Lineage {
    pub fn starting_at(first: Point) -> Self {
        Self { firsts: vec![first] }
    }

    /// The entry at `index`, unless its term has been forgotten.
    pub fn at(&self, index: u64) -> Option<Point> {
        let after = self.firsts.partition_point(|first| first.index <= index);
        self.firsts.get(after.checked_sub(1)?).map(|first| Point { index, ..*first })
    }

    /// The first entry of the last term.
    pub fn newest(&self) -> Point {
        self.firsts.last().copied().unwrap_or_default()
    }

    /// The index of each term's first entry.
    pub fn first_indexes(&self) -> impl Iterator<Item = u64> {
        self.firsts.iter().map(|first| first.index)
    }

    /// Adds the entry that follows the last.
    pub fn push(&mut self, point: Point) {
        if self.at(point.index) != Some(point) {
            self.firsts.push(point);
        }
    }

    /// Takes back all entries after `index`.
    pub fn cut_after(&mut self, index: u64) {
        self.firsts.truncate(self.firsts.partition_point(|first| first.index <= index));
    }

    /// Forgets the terms that ended before `index`.
    pub fn forget_before(&mut self, index: u64) {
        let after = self.firsts.partition_point(|first| first.index <= index);
        self.firsts.drain(..after.saturating_sub(1));
    }

    /// Forgets all but the newest `count` terms.
    pub fn keep_last(&mut self, count: usize) {
        self.firsts.drain(..self.firsts.len().saturating_sub(count));
    }
}
