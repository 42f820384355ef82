//! Locks in the terms that a program has: keyspaces by name, and keys without their prefix. They
//! are for transactions that span stores, and are no part of the stable API.

use std::sync::Arc;
use std::task::Waker;

use super::{Db, Locks, Snapshot, Transaction};
use crate::key::{KeyRange, KeyspaceId};
use crate::keyspace::{KeyspaceState, no_such_keyspace};
use crate::read::ReadSet;
use crate::transaction::{Mode, Span, unreadable};
use crate::{Error, Result};

/// A lock on the keys from `start` up to, but without, `end`.
#[doc(hidden)]
#[derive(Clone, Copy)]
pub struct Claim<'a> {
    /// The keyspace's name.
    pub keyspace: &'a str,
    /// The first key.
    pub start: &'a [u8],
    /// Without this, the lock reaches to the end of the keyspace.
    pub end: Option<&'a [u8]>,
    /// Whether it keeps readers out too.
    pub is_exclusive: bool,
}

#[allow(clippy::missing_errors_doc, reason = "they are the transaction errors")]
impl Db {
    /// Takes locks for a pessimistic transaction without waiting, and says whether it has them all.
    /// If not, the call keeps its place in the queue, and must be made again once `waker` is woken.
    #[doc(hidden)]
    pub fn try_lock<'a>(
        &self,
        transaction: &Transaction,
        claims: impl IntoIterator<Item = Claim<'a>>,
        waker: &Waker,
    ) -> Result<bool> {
        transaction.shared.with(|state| {
            let wanted = self.locks_of(claims, |keyspace| state.enter(keyspace))?;
            state.try_lock(&wanted, waker)
        })
    }

    /// Takes locks at once, whoever else holds them. A replicated log has recorded them.
    #[doc(hidden)]
    pub fn impose<'a>(&self, claims: impl IntoIterator<Item = Claim<'a>>) -> Result<Locks> {
        let wanted = self.locks_of(claims, |_| Ok(()))?;
        Ok(Locks { _held: self.engine().transactions().impose(wanted)? })
    }

    /// Fails with `Conflict` if a key of `claims` has changed since `snapshot` was taken.
    #[doc(hidden)]
    pub fn check_unchanged<'a>(
        &self,
        snapshot: &Snapshot,
        claims: impl IntoIterator<Item = Claim<'a>>,
    ) -> Result<()> {
        let mut reads = ReadSet::new(snapshot.position().sequence());
        for (span, _) in self.locks_of(claims, |_| Ok(()))? {
            match span {
                Span::Key(key) => _ = reads.add_key(&key),
                range => drop(reads.note_scan(&mut None, range.hull())),
            }
        }
        reads.check(self.engine().reader(), std::iter::empty())
    }

    /// Visits the locks of the prepared transaction `name`, and says whether there is one.
    #[doc(hidden)]
    pub fn visit_prepared_claims(
        &self,
        name: &str,
        mut visit: impl FnMut(Claim<'_>),
    ) -> Result<bool> {
        let Some(locks) = self.engine().transactions().prepared_locks(name)? else {
            return Ok(false);
        };
        let mut last: Option<(KeyspaceId, String)> = None;
        for (span, mode) in locks {
            let range = span.hull();
            let id = keyspace_of(&range)?;
            let (_, name) = match last.take().filter(|(known, _)| *known == id) {
                Some(known) => last.insert(known),
                None => last.insert((id, self.catalog.name_of(id)?.ok_or_else(no_such_keyspace)?)),
            };
            visit(claim_of(name, id, &range, mode));
        }
        Ok(true)
    }

    fn locks_of<'a>(
        &self,
        claims: impl IntoIterator<Item = Claim<'a>>,
        mut enter: impl FnMut(&Arc<KeyspaceState>) -> Result<()>,
    ) -> Result<Vec<(Span, Mode)>> {
        let mut locks = Vec::new();
        for Claim { keyspace, start, end, is_exclusive } in claims {
            let keyspace = self.keyspace(keyspace)?;
            enter(keyspace.state())?;
            let id = keyspace.state().id();
            let end = end.map_or_else(|| id.range().end, |end| id.key(end).to_vec());
            let range = KeyRange { start: id.key(start).to_vec(), end };
            let mode = if is_exclusive { Mode::Exclusive } else { Mode::Shared };
            locks.extend((!range.is_empty()).then(|| (Span::of(range), mode)));
        }
        Ok(locks)
    }
}

#[allow(clippy::missing_errors_doc, reason = "they are the transaction errors")]
impl Transaction {
    /// Does what [`lock_all`](Self::lock_all) does, in the manner of [`Db::try_lock`].
    #[doc(hidden)]
    pub fn try_lock_all(&self, waker: &Waker) -> Result<bool> {
        self.shared.with(|state| state.try_lock_all(waker))
    }

    /// Fails with `Conflict` if something that an optimistic transaction has read has changed.
    #[doc(hidden)]
    pub fn check_reads(&self) -> Result<()> {
        self.shared.with(|state| state.check_reads())
    }

    /// Visits the locks that the transaction has, or that it would take before a commit.
    #[doc(hidden)]
    pub fn visit_claims(&self, mut visit: impl FnMut(Claim<'_>)) -> Result<()> {
        self.shared.with(|state| {
            for (span, mode) in state.dependencies() {
                let range = span.hull();
                let id = keyspace_of(&range)?;
                let name = match state.keyspaces.iter().find(|keyspace| keyspace.id() == id) {
                    _ if id == KeyspaceId::DEFAULT => "default",
                    Some(keyspace) => keyspace.name(),
                    None => return Err(Error::invalid("a lock is in no known keyspace")),
                };
                visit(claim_of(name, id, &range, mode));
            }
            Ok(())
        })
    }
}

fn keyspace_of(range: &KeyRange) -> Result<KeyspaceId> {
    let prefix = range.start.first_chunk().ok_or_else(unreadable)?;
    Ok(KeyspaceId(u32::from_be_bytes(*prefix)))
}

fn claim_of<'a>(keyspace: &'a str, id: KeyspaceId, range: &'a KeyRange, mode: Mode) -> Claim<'a> {
    Claim {
        keyspace,
        start: range.start.strip_prefix(&id.prefix()).unwrap_or_default(),
        end: range.end.strip_prefix(&id.prefix()),
        is_exclusive: mode == Mode::Exclusive,
    }
}
