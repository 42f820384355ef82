//! Changing the root key. It seals only the MANIFEST, so no table is touched.
//!
//! Whoever has the old key file can write to its register, so the store moves to the new one's:
//!
//! 1. The new register is made, and is given a heartbeat. No MANIFEST names it yet.
//! 2. A MANIFEST under the new key names it, and keeps the secret of the old one. An open that
//!    finds that secret must satisfy both registers and retire the old, so the two keys never both
//!    go on.
//! 3. The old register is retired, and a round succeeds at the new one.
//! 4. The MANIFEST drops the secret. From then on the old register is never read.

use std::sync::Arc;

use authcrypto::Secret;
use parking_lot::{Mutex, MutexGuard};

use crate::background::{Scheduler, Task};
use crate::batch::WriteBatch;
use crate::compaction::Compactor;
use crate::config::Witnesses;
use crate::durability::Publisher;
use crate::freshness::{Freshness, Published};
use crate::key::KeyspaceId;
use crate::recovery::Resumer;
use crate::space::DiskSpace;
use crate::transaction::TransactionManager;
use crate::tree::{KeyChange, Tree};
use crate::version::Manifest;
use crate::wal::{CommitLog, Wal};
use crate::witness::{Claim, ClaimOutcome};
use crate::{Durability, Error, ErrorKind, KeyFile, Result};

/// A rotation writes this key of the system keyspace. That makes it a commit, which heartbeats can
/// cover.
const MARK: &[u8] = b"key rotated";

/// Runs one key rotation at a time.
pub(crate) struct KeyRotator {
    /// This lock is held for the length of a rotation.
    rotating: Mutex<()>,
    transactions: Arc<TransactionManager>,
    scheduler: Arc<Scheduler>,
    resumer: Arc<Resumer>,
    compactor: Arc<Compactor>,
    log: Arc<CommitLog>,
    space: Arc<DiskSpace>,
    publisher: Arc<Publisher>,
    freshness: Arc<Freshness>,
    tree: Arc<Tree>,
}

impl KeyRotator {
    #[expect(clippy::too_many_arguments, reason = "each is a part that this one works with")]
    pub(crate) fn new(
        transactions: Arc<TransactionManager>,
        scheduler: Arc<Scheduler>,
        resumer: Arc<Resumer>,
        compactor: Arc<Compactor>,
        log: Arc<CommitLog>,
        space: Arc<DiskSpace>,
        publisher: Arc<Publisher>,
        freshness: Arc<Freshness>,
        tree: Arc<Tree>,
    ) -> Self {
        Self {
            rotating: Mutex::new(()),
            transactions,
            scheduler,
            resumer,
            compactor,
            log,
            space,
            publisher,
            freshness,
            tree,
        }
    }

    /// Waits for the rotation that is under way, and keeps others out until the guard is dropped.
    pub(crate) fn pause(&self) -> MutexGuard<'_, ()> {
        self.rotating.lock()
    }

    /// Seals the store under `key`, or finishes an earlier attempt at that.
    pub(crate) fn rotate(&self, key: &KeyFile) -> Result<()> {
        let _rotating = self.rotating.lock();
        self.resumer.prepare_to_write()?;
        self.publisher.check_quorum()?;
        let is_switched =
            self.tree.with_manifest(|manifest| self.check_successor(manifest, key))?;
        let next_claim = self.make_register(key)?;
        if !is_switched {
            let mut wal = self.log.lock();
            let wal = wal.as_mut().ok_or_else(Error::closed)?;
            // This leaves the open log empty, so it can be dropped with its key.
            self.scheduler.flush_locked(wal)?;
            // A lack of space between two keys would leave both in doubt, so nothing else writes.
            let _no_merge = self.compactor.lock();
            let next_wal = self.space.with_room(|| self.log.create())?;
            self.space.make_leeway(0);
            self.switch_key(wal, next_wal, key).map_err(in_doubt)?;
        }
        self.finish(next_claim).map_err(in_doubt)?;
        tracing::info!("the store has a new root key");
        Ok(())
    }

    /// Fails unless `key` may follow the store's own. Says whether the MANIFEST is under `key`
    /// already, from a rotation that did not finish.
    fn check_successor(&self, manifest: &Manifest, key: &KeyFile) -> Result<bool> {
        let state = &manifest.state;
        let is_same_key = manifest.key().secret().expose() == key.root().secret().expose();
        let is_same_register = state.register == key.witnesses().map(Witnesses::id);
        let claim = self.publisher.claim().ok();
        let sets = claim.as_ref().map(|claim| &claim.quorum.set).zip(key.witnesses());
        let may_move = !is_same_key && sets.is_some_and(|(old, new)| old.has_members_of(new));
        if !(is_same_register || may_move)
            || key.store().is_some_and(|store| store != state.identity.store)
        {
            return Err(Error::invalid(
                "the new key file names other witnesses, or another store, than the old one",
            ));
        }
        match (is_same_key, state.retiring.is_some()) {
            (true, false) => {
                Err(Error::new(ErrorKind::AlreadyExists, "the store already has this key"))
            }
            (false, true) => Err(Error::unfinished_rotation()),
            _ => Ok(is_same_key),
        }
    }

    /// Claims the register of `key` and publishes there, unless the rounds go there already.
    fn make_register(&self, key: &KeyFile) -> Result<Option<Claim>> {
        let Some((current, set)) = self.publisher.claim().ok().zip(key.witnesses()) else {
            return Ok(None);
        };
        if current.quorum.set.id() == set.id() {
            return Ok(None);
        }
        let in_use = || Error::invalid("the new key file's register is in use; take another file");
        let explain = |cause: Error| {
            cause.leading_to(cause.kind(), "the new key's register needs every witness")
        };
        let quorum = current.quorum.connect_to(set)?;
        // A heartbeat that an earlier attempt left in the register lies in this store's past. Any
        // other belongs to another copy.
        let check_leftover = |held: Option<Published>| {
            let check = |it: Published| self.freshness.check(&it.heartbeat, self.tree.visible());
            held.map_or(Ok(()), check).map_err(|cause| in_use().caused_by(cause))
        };
        check_leftover(quorum.read().map_err(explain)?.1)?;
        let outcome = quorum.claim(self.freshness.lineage.current, true).map_err(explain)?;
        let ClaimOutcome::Won(claim, shown) = outcome else { return Err(in_use()) };
        check_leftover(shown)?;
        claim.publish(self.freshness.issue(self.publisher.stable()?)?, None)?;
        Ok(Some(claim))
    }

    /// Starts a MANIFEST, a log and a heartbeat key of which the old root key reveals nothing.
    fn switch_key(&self, wal: &mut Wal, next: Wal, key: &KeyFile) -> Result<()> {
        let heartbeat_key = &Secret::random()?;
        let old_log = wal.meta().name;
        let change = KeyChange { key, heartbeat_key, old_log, new_log: next.meta().clone() };
        let old_register = || Ok(self.publisher.claim()?.quorum.set.secret.clone());
        let old_manifest = self.tree.change_key(change, old_register)?;
        self.freshness.add_key(heartbeat_key);
        [old_manifest, old_log].into_iter().for_each(|name| self.tree.trash().add(name));
        self.log.attach(&next);
        *wal = next;
        Ok(())
    }

    fn finish(&self, next: Option<Claim>) -> Result<()> {
        next.map_or(Ok(()), |next| self.publisher.move_to(next))?;
        // A member has no witnesses, and a commit of its own would make it differ from its peers.
        if !self.tree.with_manifest(|manifest| manifest.state.is_member) {
            let mut batch = WriteBatch::default();
            batch.add(KeyspaceId::SYSTEM, MARK, Some(&[])).use_reserve();
            let durability =
                if self.publisher.is_active() { Durability::Stable } else { Durability::Synced };
            self.transactions.write(batch, durability)?;
        }
        self.tree.forget_old_register()?;
        // The old MANIFEST would give the tables' keys to whoever has the old root key.
        self.publisher.release_trash()?;
        while self.scheduler.step(Task::Tidy)? {}
        self.tree.directory().sync_names()
    }
}

fn in_doubt(cause: Error) -> Error {
    cause.leading_to(ErrorKind::OutcomeUnknown, "the store may have either key now, so keep both")
}
