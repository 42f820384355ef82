//! Where a member keeps its shards: in its one directory, each under a prefix of its own.

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;

use lsm::Db;
use lsm::storage::{AppendFile, ReadFile, Storage};
use machine::Machine;

use crate::state::{FIRST_GROUP, GroupId};

/// The files of `group` among those of a `member`. The first group's have no prefix.
pub fn storage_of(member: &Arc<dyn Storage>, group: GroupId) -> Arc<dyn Storage> {
    match group {
        FIRST_GROUP => member.clone(),
        _ => Arc::new(Prefixed { member: member.clone(), prefix: prefix_of(group) }),
    }
}

/// The shard that a file of this `name` belongs to, unless it is the first group's.
pub fn shard_of_file(name: &str) -> Option<GroupId> {
    let group = name.strip_prefix("shard-")?.split_once('.')?.0.parse().ok()?;
    (group != FIRST_GROUP && name.starts_with(&prefix_of(group))).then_some(group)
}

fn prefix_of(group: GroupId) -> String {
    format!("shard-{group}.")
}

struct Prefixed {
    member: Arc<dyn Storage>,
    prefix: String,
}

impl Prefixed {
    fn full(&self, name: &str) -> String {
        [&self.prefix, name].concat()
    }
}

impl Storage for Prefixed {
    /// No shard is opened before the first group has locked the directory.
    fn lock(&self, _: bool) -> io::Result<Box<dyn Send + Sync>> {
        Ok(Box::new(()))
    }

    fn list(&self) -> io::Result<Vec<String>> {
        let names = self.member.list()?;
        Ok(names
            .iter()
            .filter_map(|name| name.strip_prefix(&self.prefix))
            .map(String::from)
            .collect())
    }

    fn create(&self, name: &str) -> io::Result<Box<dyn AppendFile>> {
        self.member.create(&self.full(name))
    }

    fn open(&self, name: &str) -> io::Result<Box<dyn ReadFile>> {
        self.member.open(&self.full(name))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        self.member.remove(&self.full(name))
    }

    fn sync_names(&self) -> io::Result<()> {
        self.member.sync_names()
    }

    fn label(&self) -> String {
        format!("{}/{}*", self.member.label(), self.prefix)
    }

    fn is_remote(&self) -> bool {
        self.member.is_remote()
    }

    fn allocate(&self, name: &str, len: u64) -> io::Result<bool> {
        self.member.allocate(&self.full(name), len)
    }

    fn uncache(&self, name: &str) {
        self.member.uncache(&self.full(name));
    }
}

/// The shards that a `member` has files of.
///
/// # Errors
///
/// Fails if the directory cannot be listed.
pub fn shards_in(member: &dyn Storage) -> io::Result<BTreeSet<GroupId>> {
    Ok(member.list()?.iter().filter_map(|name| shard_of_file(name)).collect())
}

/// Whether a member's store has given keys to other shards.
///
/// # Errors
///
/// Fails if the store cannot be read.
pub fn is_split(db: &Arc<Db>) -> machine::Result<bool> {
    Ok(Machine::new(db.clone()).shard()?.range.version != 0)
}
