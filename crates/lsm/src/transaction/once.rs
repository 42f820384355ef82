//! Request ids, with which a commit that is sent again applies at most once.
//!
//! An id is a key in the system keyspace, written by the commit that it names. Ids are grouped into
//! generations, and are deleted a generation at a time. The host owns the clock, so a generation is
//! a span of sequence numbers, or on a replica a span of the log's positions.

use super::lock_table::Mode;
use super::{State, TransactionManager};
use crate::batch::{Operation, WriteBatch};
use crate::key::KeyspaceId;
use crate::keyspace::REQUEST_PREFIX;
use crate::{Durability, Error, Position, Result};

/// An id is kept for at least 2^24 later changes.
const GENERATION_BITS: u32 = 24;
const MAX_ID_LEN: usize = 512;
const APPLIED: &[u8] = &[1];
const CANCELLED: &[u8] = &[0];

/// A commit that had a request id.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Committed {
    /// The commit's position or, for a repeat, one that covers it.
    pub position: Position,
    /// An earlier commit had this id, so this one wrote nothing.
    pub is_repeat: bool,
}

impl State {
    /// Says whether a commit with this `id` has been applied. If not, it records that none ever
    /// will be.
    pub(crate) fn resolve_request(mut self, id: &[u8]) -> Result<bool> {
        let generation = self.generation();
        let record = self.find_request(generation, id)?;
        if record.is_none() {
            self.record_request(generation, id, CANCELLED)?;
        }
        self.commit().map(|_| record.as_deref() == Some(APPLIED))
    }

    /// Commits and records `id`, unless a commit with that id has been applied.
    pub(crate) fn commit_once(mut self, id: &[u8]) -> Result<Committed> {
        let generation = self.generation();
        let record = self.find_request(generation, id)?;
        match record.as_deref() {
            None if self.writes.is_empty() && self.returned.is_empty() => {}
            None => self.record_request(generation, id, APPLIED)?,
            Some(APPLIED) => drop(self.take_batch()),
            Some(_) => return Err(Error::invalid("the request id was resolved as not applied")),
        }
        self.commit().map(|position| Committed { position, is_repeat: record.is_some() })
    }

    /// Ends a transaction that has written nothing. If a commit with `id` has been applied, it returns
    /// what a repeat of that gets.
    pub(crate) fn find_repeat(mut self, id: Option<&[u8]>) -> Result<Option<Committed>> {
        let record = id.map(|id| self.find_request(self.generation(), id)).transpose()?.flatten();
        let position = self.commit()?;
        Ok((record.as_deref() == Some(APPLIED)).then_some(Committed { position, is_repeat: true }))
    }

    /// The generation that a new id belongs to.
    fn generation(&self) -> u64 {
        self.options.log_position.unwrap_or_else(|| self.manager.tree.visible()) >> GENERATION_BITS
    }

    /// What is recorded for `id` in the generation `now`, or in one next to it.
    fn find_request(&mut self, now: u64, id: &[u8]) -> Result<Option<Vec<u8>>> {
        check_id(id)?;
        let mut record = None;
        // The next generation is searched too, because a concurrent commit with the same id may
        // already be in it.
        for generation in now.saturating_sub(1)..=now + 1 {
            record = record.or(self.get(&key(generation, id), Mode::Exclusive)?);
        }
        Ok(record)
    }

    fn record_request(&mut self, now: u64, id: &[u8], record: &[u8]) -> Result<()> {
        // If this fails, the next id tries again. But replicas must not differ even for so long.
        let forgotten = self.manager.forget_old_requests(now);
        if self.options.is_replicated {
            forgotten?;
        }
        self.set(&key(now, id), Some(record))
    }
}

impl TransactionManager {
    /// Whether a commit with `id` is known to have been applied, or known never to be, as of the
    /// command at `position` of a replicated log.
    pub(crate) fn find_request(&self, position: u64, id: &[u8]) -> Result<Option<bool>> {
        check_id(id)?;
        let now = position >> GENERATION_BITS;
        for generation in now.saturating_sub(1)..=now {
            if let Some(record) = self.reader.get(&key(generation, id), None)? {
                return Ok(Some(record == APPLIED));
            }
        }
        Ok(None)
    }

    /// Has `batch`, of the command at `position`, record `id` as applied, whatever was recorded.
    pub(crate) fn add_request(
        &self,
        batch: &mut WriteBatch,
        position: u64,
        id: &[u8],
    ) -> Result<()> {
        check_id(id)?;
        let now = position >> GENERATION_BITS;
        self.forget_old_requests(now)?;
        if self.find_request(position, id)? == Some(false) {
            batch.push(Operation::Delete { key: &key(now.saturating_sub(1), id) });
        }
        batch.push(Operation::Put { key: &key(now, id), value: APPLIED });
        Ok(())
    }

    /// Deletes the generations of request ids that no one looks at any more. It does so once in
    /// each generation `now`, and records that under the empty id, so that only the store's
    /// contents decide it.
    fn forget_old_requests(&self, now: u64) -> Result<()> {
        // A transaction that began earlier may still be a generation behind, and looks one further
        // back than that.
        let oldest = now.saturating_sub(2);
        let mark = key(now, &[]);
        if oldest == 0 || self.reader.get(&mark, None)?.is_some() {
            return Ok(());
        }
        let mut batch = WriteBatch::default();
        batch.push(Operation::DeleteRange { start: &key(0, &[]), end: &key(oldest, &[]) });
        batch.push(Operation::Put { key: &mark, value: &[] });
        self.write(batch, Durability::Buffered).map(drop)
    }
}

fn check_id(id: &[u8]) -> Result<()> {
    if id.is_empty() || id.len() > MAX_ID_LEN {
        return Err(Error::invalid(format!("a request id has 1 to {MAX_ID_LEN} bytes")));
    }
    Ok(())
}

fn key(generation: u64, id: &[u8]) -> Vec<u8> {
    [&KeyspaceId::SYSTEM.prefix(), REQUEST_PREFIX, &generation.to_be_bytes(), id].concat()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Batch, Db, Options, RootKey};

    #[test]
    fn an_id_outlives_one_generation_and_is_deleted_after_three() {
        let dir = tempfile::tempdir().unwrap();
        let db = Db::create(&dir, &RootKey::from_bytes([7; 32]), Options::default()).unwrap();
        let write =
            |id| db.write_once(Batch::new().put("k", "v"), Durability::Buffered, id).unwrap();
        assert!(!write("first").is_repeat);
        db.engine().tree().set_visible((2 << GENERATION_BITS) - 1);
        assert!(write("first").is_repeat);
        db.engine().tree().set_visible(3 << GENERATION_BITS);
        assert!(!write("second").is_repeat);
        assert_eq!(db.engine().reader().get(&key(0, b"first"), None).unwrap(), None);
    }
}
