//! Request ids, with which a commit that is sent again applies at most once.
//!
//! An id is a key in the system keyspace, written by the commit that it names. Ids are grouped
//! into generations by sequence number, as the host owns the clock, and go a generation at a time.

use std::sync::atomic::Ordering::{Acquire, Relaxed};

use super::lock_table::Mode;
use super::retry::retry;
use super::state::State;
use super::{Transaction, TransactionOptions};
use crate::engine::Engine;
use crate::key::KeyspaceId;
use crate::write::Operation;
use crate::{Batch, Db, Durability, Error, Position, Result};

const PREFIX: &[u8] = b"request/";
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

impl Transaction {
    /// Like [`commit`](Self::commit), unless a commit with this `id` has been applied within the
    /// store's last 16 million changes. Ids survive a restart as their commits do.
    pub fn commit_once(self, id: impl AsRef<[u8]>) -> Result<Committed> {
        self.shared.end(|state| state.commit_once(id.as_ref()))
    }
}

impl Db {
    /// Writes `batch` in a transaction that ends in [`Transaction::commit_once`].
    pub fn write_once(
        &self,
        batch: &Batch,
        durability: Durability,
        id: impl AsRef<[u8]>,
    ) -> Result<Committed> {
        retry(self, TransactionOptions::of_one_call(durability), |tx| {
            tx.write(batch)?;
            tx.shared.end(|state| state.commit_once(id.as_ref()))
        })
    }

    /// Says whether a commit with this `id` has been applied. If not, none ever will be.
    pub fn resolve_request(&self, id: impl AsRef<[u8]>, durability: Durability) -> Result<bool> {
        retry(self, TransactionOptions::of_one_call(durability), |tx| {
            tx.shared.end(|mut state| {
                let (record, key) = state.find_request(id.as_ref())?;
                if record.is_none() {
                    state.set(&key, Some(CANCELLED))?;
                }
                state.commit().map(|_| record.as_deref() == Some(APPLIED))
            })
        })
    }
}

impl State {
    fn commit_once(mut self, id: &[u8]) -> Result<Committed> {
        let (record, key) = self.find_request(id)?;
        match record.as_deref() {
            None if self.writes.is_empty() => {}
            None => self.set(&key, Some(APPLIED))?,
            Some(APPLIED) => drop(self.take_batch()),
            Some(_) => return Err(Error::invalid("the request id was resolved as not applied")),
        }
        self.commit().map(|position| Committed { position, is_repeat: record.is_some() })
    }

    /// What is recorded for `id`, and the key under which to record it now.
    fn find_request(&mut self, id: &[u8]) -> Result<(Option<Vec<u8>>, Vec<u8>)> {
        if id.is_empty() || id.len() > MAX_ID_LEN {
            return Err(Error::invalid(format!("a request id has 1 to {MAX_ID_LEN} bytes")));
        }
        let now = self.engine.visible.load(Acquire) >> GENERATION_BITS;
        let oldest = now.saturating_sub(1);
        self.engine.forget_requests_before(oldest.saturating_sub(1));
        let mut record = None;
        // A rival that commits first may already be in the next generation.
        for generation in oldest..=now + 1 {
            record = record.or(self.get(&key(generation, id), Mode::Exclusive)?);
        }
        Ok((record, key(now, id)))
    }
}

impl Engine {
    fn forget_requests_before(&self, generation: u64) {
        if self.transactions.oldest_requests.fetch_max(generation, Relaxed) < generation {
            let (start, end, mut batch) = (key(0, &[]), key(generation, &[]), Batch::new());
            batch.push(Operation::DeleteRange { start: &start, end: &end });
            // If this fails, the next generation's delete covers these too.
            let _ = self.write(batch, Durability::Buffered);
        }
    }
}

/// Whether a key of the tree records a request id.
pub(crate) fn is_request(key: &[u8]) -> bool {
    key.strip_prefix(&KeyspaceId::SYSTEM.prefix()).is_some_and(|rest| rest.starts_with(PREFIX))
}

fn key(generation: u64, id: &[u8]) -> Vec<u8> {
    [&KeyspaceId::SYSTEM.prefix(), PREFIX, &generation.to_be_bytes(), id].concat()
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::Ordering::Release;

    use super::*;
    use crate::{Options, RootKey};

    #[test]
    fn an_id_outlives_one_generation_and_is_deleted_after_three() {
        let dir = tempfile::tempdir().unwrap();
        let db = Db::create(&dir, &RootKey::from_bytes([7; 32]), Options::default()).unwrap();
        let write =
            |id| db.write_once(Batch::new().put("k", "v"), Durability::Buffered, id).unwrap();
        assert!(!write("first").is_repeat);
        db.engine().visible.store((2 << GENERATION_BITS) - 1, Release);
        assert!(write("first").is_repeat);
        db.engine().visible.store(3 << GENERATION_BITS, Release);
        assert!(!write("second").is_repeat);
        assert_eq!(db.engine().get(&key(0, b"first"), None).unwrap(), None);
    }
}
