//! Where a shard's records are in its keyspace.

use lsm::{Db, ErrorKind, Keyspace};
use prost::Message;

use crate::error::{Error, Result};
use crate::shard::{Decision, KEYSPACE, ShardId, TransactionId};

pub(super) const RANGE: &[u8] = b"range";
pub(super) const MAP: &[u8] = b"map";
pub(super) const PARTS: &[u8] = b"part/";
pub(super) const DECISIONS: &[u8] = b"decision/";

pub(super) const UNREADABLE: Error = Error::Unreadable("a shard's record is in a newer format");

pub(super) fn key_of(prefix: &[u8], id: TransactionId) -> Vec<u8> {
    [prefix, &id.process.to_be_bytes(), &id.number.to_be_bytes()].concat()
}

/// The key of one piece of a part's work.
pub(super) fn piece_key(id: TransactionId, number: u32) -> Vec<u8> {
    [&key_of(b"work/", id)[..], &number.to_be_bytes()].concat()
}

/// The key of a copy of the decision that has prepared a client's transaction.
pub(super) fn name_key(name: &str) -> Vec<u8> {
    [b"named/", name.as_bytes()].concat()
}

/// A store that has never been split has no such keyspace.
pub(super) fn find_keyspace(db: &Db) -> Result<Option<Keyspace>> {
    match db.keyspace(KEYSPACE) {
        Err(error) if error.kind() == ErrorKind::NoSuchKeyspace => Ok(None),
        keyspace => Ok(Some(keyspace?)),
    }
}

pub(super) fn read<T: Message + Default>(records: &Keyspace, key: &[u8]) -> Result<Option<T>> {
    records.get(key)?.map(|value| T::decode(&*value).map_err(|_| UNREADABLE)).transpose()
}

pub(super) fn read_all<T: Message + Default>(records: &Keyspace, prefix: &[u8]) -> Result<Vec<T>> {
    records.prefix(prefix).map(|entry| T::decode(&*entry?.1).map_err(|_| UNREADABLE)).collect()
}

/// The other shards that hold a part of the client's prepared transaction `name`.
pub(crate) fn holders_of(db: &Db, name: &str) -> Result<Vec<ShardId>> {
    let Some(records) = find_keyspace(db)? else { return Ok(Vec::new()) };
    Ok(read::<Decision>(&records, &name_key(name))?.map(|it| it.others).unwrap_or_default())
}
