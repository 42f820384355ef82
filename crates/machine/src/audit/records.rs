//! How entries are stored.

use std::ops::Bound::{Excluded, Included};

use lsm::{Batch, Db, Durability};
use prost::Message;
use sealstone_proto::v1::{Actor, AuditEvent};

use crate::error::Result;

/// The key of a [`Record`] is this and its id, in eight big-endian bytes.
pub(super) const ENTRIES: &[u8] = b"audit/entry/";
/// The keys of the counts of refusals start with this.
pub(super) const TALLIES: &[u8] = b"audit/refused/";
pub(super) const RULES: &[u8] = b"audit/rules";
/// The key of the last restore that has its entry.
pub(super) const RESTORED_AT: &[u8] = b"audit/restored at";
/// A later time counts as this one, so that no clock can use the ids up.
const LATEST: u64 = 1 << 62;
/// Records are copied in batches of about this size.
const BATCH_BYTES: usize = 256 << 10;

/// Who has asked for a command, and when. The default is the server itself, at no known time.
#[derive(Clone, PartialEq, Message)]
#[prost(skip_debug)]
pub struct Origin {
    /// Microseconds since 1970, by the proposer's clock.
    #[prost(uint64, tag = 1)]
    pub time_micros: u64,
    /// The caller.
    #[prost(message, required, tag = 2)]
    pub actor: Actor,
}

/// Some events of one call.
#[derive(Clone, PartialEq, Message)]
#[prost(skip_debug)]
pub struct Record {
    /// Whose they are.
    #[prost(message, required, tag = 1)]
    pub origin: Origin,
    /// They are in the order in which they have happened.
    #[prost(message, repeated, tag = 2)]
    pub events: Vec<AuditEvent>,
}

impl Origin {
    /// The lowest id that its records may get.
    pub(super) fn least_id(&self) -> u64 {
        self.time_micros.min(LATEST)
    }
}

pub(super) fn key_of(id: u64) -> Vec<u8> {
    [ENTRIES, &id.to_be_bytes()].concat()
}

pub(super) fn id_of(key: &[u8]) -> u64 {
    key.last_chunk().copied().map_or(0, u64::from_be_bytes)
}

pub(super) fn decode<T: Message + Default>(value: &[u8]) -> Result<T> {
    T::decode(value).map_err(|_| crate::Error::Unreadable("the audit trail is in a newer format"))
}

/// Has `batch` delete the entries below the id `before`. Clients may then be refused as often again.
pub(crate) fn delete_entries(db: &Db, batch: &mut Batch, before: u64) {
    let system = db.system_keyspace();
    batch.delete_range_in(&system, (Included(key_of(0)), Excluded(key_of(before))));
    batch.delete_range_in(&system, sealstone_proto::v1::KeyRange::prefix(TALLIES).into_bounds());
}

/// Adds the entries of `shard` to those of `whole`. One whose id is taken gets the next that is free.
pub(crate) fn copy_entries(shard: &Db, whole: &Db) -> Result<()> {
    let (target, mut batch, mut id) = (whole.system_keyspace(), Batch::new(), 0);
    for entry in shard.system_keyspace().prefix(ENTRIES) {
        let (key, value) = entry?;
        id = id_of(&key).max(id + 1);
        while target.get(key_of(id))?.is_some() {
            id += 1;
        }
        if batch.put_in(&target, key_of(id), value).size() >= BATCH_BYTES {
            whole.write(std::mem::take(&mut batch), Durability::Buffered)?;
        }
    }
    Ok(whole.write(batch, Durability::Buffered).map(drop)?)
}
