//! Sequences of entries. All are kept once, in a tree, so that a state holds only pointers.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Mutex;

use crate::configuration::{A, B, C, Change, Configuration, Id, first_id};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Generation {
    pub number: u8,
    /// Stands for the random id. It is the position of the recovery, counted from 1.
    pub id: u8,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Command {
    Write,
    Change(Change),
    Start,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Entry {
    pub generation: Generation,
    pub term: u8,
    /// Tells apart two writes that a flaw lets into the same place.
    pub author: Id,
    pub command: Command,
}

pub struct Link {
    pub last: Entry,
    pub index: u8,
    /// What applying the whole history leads to.
    pub configuration: Configuration,
    /// The index of the last entry that is not a write.
    pub last_change: u8,
    pub parent: Option<History>,
    children: Mutex<Vec<History>>,
}

static FIRST: Link = Link {
    last: Entry {
        generation: Generation { number: 0, id: 0 },
        term: 0,
        author: 0,
        command: Command::Start,
    },
    index: 0,
    configuration: Configuration::of(first_id(A) | first_id(B) | first_id(C)),
    last_change: 0,
    parent: None,
    children: Mutex::new(Vec::new()),
};

#[derive(Clone, Copy)]
pub struct History(&'static Link);

impl History {
    pub fn append(self, last: Entry, configuration: Configuration) -> Self {
        let mut children = self.children.lock().unwrap();
        let known = children.iter().find(|it| it.last == last && it.configuration == configuration);
        known.copied().unwrap_or_else(|| {
            let index = self.index + 1;
            let last_change = if last.command == Command::Write { self.last_change } else { index };
            let parent = Some(self);
            let link = Link {
                last,
                index,
                configuration,
                last_change,
                parent,
                children: Mutex::default(),
            };
            let child = Self(Box::leak(Box::new(link)));
            children.push(child);
            child
        })
    }

    /// The history up to an index, or all of it if it is shorter.
    pub fn up_to(mut self, index: u8) -> Self {
        while self.0.index > index {
            self = self.0.parent.unwrap();
        }
        self
    }

    pub fn contains(self, prefix: Self) -> bool {
        self.up_to(prefix.0.index) == prefix
    }

    /// This history and its prefixes, longest first.
    pub fn prefixes(self) -> impl Iterator<Item = Self> {
        std::iter::successors(Some(self), |it| it.parent)
    }

    /// What Raft compares in an election.
    pub fn recency(self) -> (u8, u8) {
        (self.0.last.term, self.0.index)
    }

    pub fn rank(self) -> (u8, u8, u8) {
        (self.0.last.generation.number, self.0.last.term, self.0.index)
    }

    /// An arbitrary order, to keep sets of histories in one form.
    pub fn address(self) -> usize {
        std::ptr::from_ref(self.0).addr()
    }
}

impl Default for History {
    fn default() -> Self {
        Self(&FIRST)
    }
}

impl std::ops::Deref for History {
    type Target = Link;

    fn deref(&self) -> &Link {
        self.0
    }
}

impl PartialEq for History {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self.0, other.0)
    }
}

impl Hash for History {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        hasher.write_usize(self.address());
    }
}

impl fmt::Debug for History {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(parent) = self.parent else { return Ok(()) };
        let Entry { generation, term, command, .. } = self.last;
        write!(f, "{parent:?}[{}.{term} {command:x?}]", generation.number)
    }
}
