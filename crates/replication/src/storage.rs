//! Where a member keeps its shards: in its one directory, as `shard-<id>.<stay>.<name>`.
//!
//! A shard may leave a member and come back, and each such *stay* has the next number. An empty file
//! marks the last stay that has ended, and is kept. So a file of that stay is never taken for one of
//! the next, or for tampering, even if a crash has cut its removal short or has undone it.

use std::collections::BTreeSet;
use std::io;
use std::sync::{Arc, OnceLock};

use lsm::Db;
use lsm::storage::{AppendFile, ReadFile, Storage};
use machine::Machine;

use crate::state::{FIRST_GROUP, GroupId};

const MARK: &str = "left";

/// The files of `group` among those of a `member`. The first group's have no prefix.
pub fn storage_of(member: &Arc<dyn Storage>, group: GroupId) -> Arc<dyn Storage> {
    match group {
        FIRST_GROUP => member.clone(),
        _ => Arc::new(Prefixed { member: member.clone(), group, prefix: OnceLock::new() }),
    }
}

/// The shard that a file of this `name` belongs to, unless it is the first group's or a mark.
pub fn shard_of_file(name: &str) -> Option<GroupId> {
    parse(name).filter(|file| !file.is_mark).map(|file| file.group)
}

/// Ends the stay of `group`, and removes its files.
pub(crate) fn erase(member: &dyn Storage, group: GroupId) -> io::Result<()> {
    let Some(last) = files_of(member, group)?.iter().map(|file| file.stay).max() else {
        return Ok(());
    };
    let mark = prefix_of(group, last) + MARK;
    match member.create(&mark) {
        Err(cause) if cause.kind() == io::ErrorKind::AlreadyExists => member.open(&mark)?.sync()?,
        created => created?.sync()?,
    }
    member.sync_names()?;
    remove_ended(member, group)
}

/// Removes what is left of the stays of `group` that have ended.
pub(crate) fn remove_ended(member: &dyn Storage, group: GroupId) -> io::Result<()> {
    let files = files_of(member, group)?;
    let ended = files.iter().filter(|file| file.is_mark).map(|file| file.stay).max();
    for file in
        files.iter().filter(|it| Some(it.stay) < ended || (Some(it.stay) == ended && !it.is_mark))
    {
        match member.remove(&file.name) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => {}
            removed => removed?,
        }
    }
    Ok(())
}

struct ShardFile {
    name: String,
    group: GroupId,
    stay: u32,
    is_mark: bool,
}

fn parse(name: &str) -> Option<ShardFile> {
    let mut fields = name.strip_prefix("shard-")?.split('.');
    let (group, stay) = (fields.next()?.parse().ok()?, fields.next()?.parse().ok()?);
    let own = name.strip_prefix(&prefix_of(group, stay)).filter(|_| group != FIRST_GROUP)?;
    Some(ShardFile { name: name.into(), group, stay, is_mark: own == MARK })
}

fn files_of(member: &dyn Storage, group: GroupId) -> io::Result<Vec<ShardFile>> {
    Ok(member
        .list()?
        .iter()
        .filter_map(|name| parse(name))
        .filter(|file| file.group == group)
        .collect())
}

fn prefix_of(group: GroupId, stay: u32) -> String {
    format!("shard-{group}.{stay}.")
}

struct Prefixed {
    member: Arc<dyn Storage>,
    group: GroupId,
    /// It is that of the stay which has not ended, as the first call finds it.
    prefix: OnceLock<String>,
}

impl Prefixed {
    fn full(&self, name: &str) -> io::Result<String> {
        if let Some(prefix) = self.prefix.get() {
            return Ok([prefix, name].concat());
        }
        let files = files_of(&*self.member, self.group)?;
        let stay = files.iter().map(|file| file.stay.saturating_add(file.is_mark.into())).max();
        Ok([self.prefix.get_or_init(|| prefix_of(self.group, stay.unwrap_or(1))), name].concat())
    }
}

impl Storage for Prefixed {
    /// No shard is opened before the first group has locked the directory.
    fn lock(&self, _: bool) -> io::Result<Box<dyn Send + Sync>> {
        Ok(Box::new(()))
    }

    fn list(&self) -> io::Result<Vec<String>> {
        let (prefix, names) = (self.full("")?, self.member.list()?);
        Ok(names.iter().filter_map(|name| name.strip_prefix(&prefix)).map(String::from).collect())
    }

    fn create(&self, name: &str) -> io::Result<Box<dyn AppendFile>> {
        self.member.create(&self.full(name)?)
    }

    fn open(&self, name: &str) -> io::Result<Box<dyn ReadFile>> {
        self.member.open(&self.full(name)?)
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        self.member.remove(&self.full(name)?)
    }

    fn sync_names(&self) -> io::Result<()> {
        self.member.sync_names()
    }

    fn label(&self) -> String {
        format!("{}/shard-{}.*", self.member.label(), self.group)
    }

    fn is_remote(&self) -> bool {
        self.member.is_remote()
    }

    fn allocate(&self, name: &str, len: u64) -> io::Result<bool> {
        self.member.allocate(&self.full(name)?, len)
    }

    fn uncache(&self, name: &str) {
        self.full(name).iter().for_each(|name| self.member.uncache(name));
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

#[cfg(test)]
mod tests {
    use lsm::storage::LocalStorage;

    use super::*;

    #[test]
    fn a_file_that_comes_back_after_its_removal_is_no_part_of_the_next_stay() {
        let dir = tempfile::tempdir().unwrap();
        let member: Arc<dyn Storage> = Arc::new(LocalStorage::new(&dir).unwrap());
        storage_of(&member, 7).create("old").unwrap();
        erase(&*member, 7).unwrap();
        assert_eq!(shards_in(&*member).unwrap(), [].into());
        storage_of(&member, 7).create("new").unwrap();
        member.create("shard-7.1.old").unwrap();
        assert_eq!(storage_of(&member, 7).list().unwrap(), ["new"]);
        remove_ended(&*member, 7).unwrap();
        assert_eq!(
            BTreeSet::from_iter(member.list().unwrap()),
            ["shard-7.1.left", "shard-7.2.new"].map(String::from).into()
        );
    }
}
