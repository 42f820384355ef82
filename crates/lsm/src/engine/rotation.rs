//! Changing the root key. It seals only the MANIFEST, so no table is touched.
//!
//! Whoever has the old key file can write to its register, so the store moves to the new one's:
//!
//! 1. The new register is made, and is given a heartbeat. No MANIFEST names it yet.
//! 2. A MANIFEST under the new key names it, and keeps the secret of the old one. An open that finds
//!    that secret must satisfy both registers and retire the old, so the two keys never both go on.
//! 3. The old register is retired, and a round succeeds at the new one.
//! 4. The MANIFEST drops the secret. From then on the old register is never read.

use std::sync::atomic::Ordering::Acquire;

use authcrypto::Secret;

use super::{Engine, Task};
use crate::key::KeyspaceId;
use crate::storage::FileKind;
use crate::version::Change;
use crate::witness::{Bid, Claim, Published, Witnesses};
use crate::write::Wal;
use crate::{Batch, Durability, Error, ErrorKind, KeyFile, Result};

/// In the system keyspace. Writing it makes a rotation a commit, which heartbeats can cover.
const MARK: &[u8] = b"key rotated";

impl Engine {
    pub(crate) fn rotate_key(&self, key: &KeyFile) -> Result<()> {
        let _turn = self.rotating.lock();
        self.prepare_to_write()?;
        self.rounds.iter().try_for_each(|rounds| rounds.check())?;
        let is_switched = self.check_successor(key)?;
        let next = self.make_register(key)?;
        if !is_switched {
            let mut wal = self.wal.lock();
            let wal = wal.as_mut().ok_or_else(Error::closed)?;
            // This leaves the open log empty, so it can be dropped with its key.
            self.flush_under(wal)?;
            // A lack of space between two keys would leave both in doubt, so nothing else writes.
            let _compacting = self.compacting.lock();
            let next = self.with_room(|| self.create_wal())?;
            self.make_leeway(0);
            self.switch_key(wal, next, key).map_err(in_doubt)?;
        }
        self.finish_rotation(next).map_err(in_doubt)
    }

    /// Says whether the MANIFEST is under `key` already, from a rotation that did not finish.
    fn check_successor(&self, key: &KeyFile) -> Result<bool> {
        let manifest = self.manifest.lock();
        let state = &manifest.state;
        let is_same_key = manifest.key().secret().expose() == key.root().secret().expose();
        let is_same_register = state.register == key.witnesses().map(Witnesses::id);
        let claim = self.rounds.as_ref().map(|rounds| rounds.claim());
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
        let Some((rounds, set)) = self.rounds.as_ref().zip(key.witnesses()) else {
            return Ok(None);
        };
        let current = rounds.claim();
        if current.quorum.set.id() == set.id() {
            return Ok(None);
        }
        let in_use = || Error::invalid("the new key file's register is in use; take another file");
        let explain = |cause: Error| {
            cause.leading_to(cause.kind(), "the new key's register needs every witness")
        };
        let quorum = current.quorum.connect_to(set)?;
        // What an earlier attempt left lies in this store's past. Anything else is another copy's.
        let check_leftover = |held: Option<Published>| {
            let check =
                |it: Published| self.freshness.check(&it.heartbeat, self.visible.load(Acquire));
            held.map_or(Ok(()), check).map_err(|_| in_use())
        };
        check_leftover(quorum.read().map_err(explain)?.1)?;
        let bid = quorum.claim(self.freshness.lineage.current, true).map_err(explain)?;
        let Bid::Won(claim, shown) = bid else { return Err(in_use()) };
        check_leftover(shown)?;
        claim.publish(self.freshness.issue(rounds.stable.load(Acquire))?, None)?;
        Ok(Some(claim))
    }

    /// Starts a MANIFEST, a log and a heartbeat key of which the old root key reveals nothing.
    fn switch_key(&self, wal: &mut Wal, next: Wal, key: &KeyFile) -> Result<()> {
        let heartbeat_key = Secret::random()?;
        let mut manifest = self.manifest.lock();
        self.failure().or_else(|| self.interruption()).map_or(Ok(()), Err)?;
        manifest.state.logs.retain(|log| log.name != wal.log.name);
        manifest.state.apply(Change::PlaceLog(next.log.clone()));
        manifest.state.identity.heartbeat_keys.push(heartbeat_key.clone());
        let register = key.witnesses().map(Witnesses::id);
        if manifest.state.register != register {
            manifest.state.register = register;
            manifest.state.retiring = Some(self.rounds()?.claim().quorum.set.secret.clone());
        }
        // Halted under the lock, as either of two files may now be the MANIFEST.
        let old = manifest
            .rotate(self.new_name(FileKind::Manifest), key.root())
            .map_err(|it| self.halt(&it))?;
        drop(manifest);
        self.freshness.add_key(&heartbeat_key);
        [old, wal.log.name].into_iter().for_each(|name| self.tables.trash.add(name));
        *self.open_log.lock() = Some((next.log.name, next.writer.syncer()));
        *wal = next;
        Ok(())
    }

    fn finish_rotation(&self, next: Option<Claim>) -> Result<()> {
        next.map_or(Ok(()), |next| self.move_rounds(next))?;
        let mut batch = Batch::new();
        batch.add(KeyspaceId::SYSTEM, MARK, Some(&[])).use_reserve();
        let durability =
            if self.rounds.is_some() { Durability::Stable } else { Durability::Synced };
        self.write(batch, durability)?;
        self.forget_old_register()?;
        // The old MANIFEST would give the tables' keys to whoever has the old root key.
        if self.tables.trash.held() > 0 {
            self.confirm().wait()?;
        }
        while self.step(Task::Tidy)? {}
        self.tables.directory.sync_names()
    }

    /// The old register is retired, and the new one covers all that it did.
    pub(crate) fn forget_old_register(&self) -> Result<()> {
        if self.manifest.lock().state.retiring.is_none() {
            return Ok(());
        }
        self.install(vec![Change::Retiring(None)], |_| {})?;
        // A close may have detached the MANIFEST, and then the change is not durable yet.
        self.check_writable()
    }
}

fn in_doubt(cause: Error) -> Error {
    cause.leading_to(ErrorKind::OutcomeUnknown, "the store may have either key now, so keep both")
}
