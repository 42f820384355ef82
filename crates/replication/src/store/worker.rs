//! The one writer of a group's store.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use lsm::backup::Export;
use lsm::storage::Storage;
use lsm::{Db, ErrorKind, Import, KeyFile, Options};
use machine::{Error, Machine, Result};
use raft::eraftpb::Entry;

use super::bequest::Bequest;
use super::job::{Contents, Done, Job, Place, StoreDone, StoreJob};
use super::replica_store::ReplicaStore;
use crate::keys::Keys;
use crate::rules::Rules;
use crate::settings::Settings;
use crate::state::{FIRST_GROUP, GroupId, GroupState, Point, ReplicaId};
use crate::storage::{erase, remove_ended, storage_of};

/// One job copies at most this many pieces of a parent's tables, so that other groups get a turn.
const PIECES_PER_JOB: usize = 8;

const CANNOT_ERASE: Error =
    Error::Unreadable("the files of a shard that has left cannot be removed");
const NOT_OPEN: Error = Error::Unreadable("the member has no store open");

/// The store of one group on one member. Its jobs block, and are run in the order in which the
/// group has given them out.
pub struct Store {
    group: GroupId,
    /// The member's whole directory, and the group's part of it.
    directory: Arc<dyn Storage>,
    storage: Arc<dyn Storage>,
    keys: Keys,
    options: Options,
    rules: Rules,
    held: Held,
    exports: BTreeMap<ReplicaId, Export>,
    import: Option<Import>,
}

enum Held {
    /// No store is open. This says why.
    Nothing(Contents),
    /// A single server's store, and its heartbeat when it was opened.
    Single(Arc<Db>, String),
    Member(ReplicaStore),
}

impl Held {
    fn single(db: Db) -> Result<Self> {
        let heartbeat = db.heartbeat()?.to_string();
        Ok(Self::Single(db.into(), heartbeat))
    }
}

impl Store {
    /// The first group's store in `storage`, if there is one. This does no I/O.
    pub fn new(
        storage: Arc<dyn Storage>,
        keys: impl Into<Keys>,
        options: Options,
        settings: &Settings,
    ) -> Self {
        Self {
            group: FIRST_GROUP,
            directory: storage.clone(),
            storage,
            keys: keys.into(),
            options: options.member(),
            rules: settings.rules,
            held: Held::Nothing(Contents::Unread),
            exports: BTreeMap::new(),
            import: None,
        }
    }

    /// The same, for another group in that directory.
    #[must_use]
    pub fn of_group(self, group: GroupId) -> Self {
        Self { group, storage: storage_of(&self.directory, group), ..self }
    }

    /// The state machine, for reads and for locks. A snapshot replaces it with another.
    pub fn machine(&self) -> Option<&Arc<Machine>> {
        self.member().ok().map(|store| &store.machine)
    }

    /// Does one job.
    pub fn run(&mut self, StoreJob(job): StoreJob) -> StoreDone {
        let done = match job {
            Job::Open { is_proven } => Done::Opened(self.open(is_proven)),
            Job::Create => Done::Created(self.create()),
            Job::Found { state, index } => Done::Founded(self.found(state, index)),
            Job::Apply(entries) => self.apply(&entries),
            Job::Sync => Done::Synced(self.member().and_then(|it| Ok(it.machine.db().sync()?))),
            Job::Rekey(keys) => Done::Rekeyed(self.rekey(keys)),
            Job::Check => {
                // The store keeps any fault that this meets.
                let _ = self.db().map(|db| db.fit_memory());
                Done::Checked
            }
            Job::BackUp(request) => {
                let export = (!self.is_in_an_entry()).then(|| self.take_export().map(Arc::new));
                Done::BackedUp(request, export)
            }
            Job::Bequeath(child) => {
                Done::Bequeathed(self.member().and_then(|it| it.bequeath(child, None)))
            }
            Job::Inherit(bequest) => {
                let offered = self.import(|import| import.offer(bequest.export.catalog()));
                Done::Inherited(offered.and_then(|_| self.inherit(&bequest)))
            }
            Job::GoOnInheriting(bequest) => Done::Inherited(self.inherit(&bequest)),
            Job::NoteBorn(child) => {
                if let Held::Member(store) = &mut self.held {
                    store.born = Some(child);
                }
                Done::Checked
            }
            Job::Erase => {
                self.import = None;
                let _ = self.close();
                Done::Erased(erase(&*self.directory, self.group).is_ok())
            }
            Job::Export(to) => Done::Exported(to, self.export(to)),
            Job::Read(to, place) => Done::Read(to, place.clone(), self.read(to, &place)),
            Job::Verify(to, file) => {
                // The store keeps what this finds, and is dropped below.
                let _ = self.exports.get(&to).map(|export| export.verify(&file));
                Done::Checked
            }
            Job::Release(to) => {
                self.exports.remove(&to);
                Done::Released
            }
            Job::Import(catalog) => Done::Imported(self.import(|import| import.offer(&catalog))),
            Job::Write((file, offset), bytes) => {
                Done::Imported(self.import(|import| import.write(&file, offset, &bytes)))
            }
            Job::Switch(point) => Done::Switched(self.switch(point)),
            Job::DropImport => {
                self.import = None;
                Done::Released
            }
        };
        self.drop_if_failed();
        StoreDone { done, contents: self.contents() }
    }

    /// Closes the store.
    ///
    /// # Errors
    ///
    /// Those of [`Db::close`].
    pub fn close(&mut self) -> lsm::Result<()> {
        self.exports.clear();
        let closed = self.db().map_or(Ok(()), |db| db.close());
        self.held = Held::Nothing(Contents::Unread);
        closed
    }

    fn contents(&self) -> Contents {
        match &self.held {
            Held::Nothing(contents) => contents.clone(),
            Held::Single(_, heartbeat) => Contents::Single(heartbeat.clone()),
            Held::Member(store) => Contents::Member(store.prefix.clone()),
        }
    }

    fn db(&self) -> Option<&Arc<Db>> {
        match &self.held {
            Held::Nothing(_) => None,
            Held::Single(db, _) => Some(db),
            Held::Member(store) => Some(store.machine.db()),
        }
    }

    fn member(&self) -> Result<&ReplicaStore> {
        if let Held::Member(store) = &self.held { Ok(store) } else { Err(NOT_OPEN) }
    }

    /// Lets go of a store that has found tampering, or that writes no more until it is reopened.
    fn drop_if_failed(&mut self) {
        let Some(Err(fault)) = self.db().map(|db| db.lasting_health()) else { return };
        let _ = self.close();
        if fault.kind() == ErrorKind::Tampered {
            self.held = Held::Nothing(Contents::Tampered(fault.to_string()));
        }
    }

    fn open(&mut self, is_proven: bool) -> Result<()> {
        let _ = self.close();
        if self.group != FIRST_GROUP {
            remove_ended(&*self.directory, self.group).map_err(|_| CANNOT_ERASE)?;
        }
        self.held =
            match self.open_under_either_key().map_err(Error::from).and_then(|db| self.hold(db)) {
                Ok(held) => held,
                Err(error) => Held::Nothing(match error.kind() {
                    Some(ErrorKind::NotAStore | ErrorKind::Unfinished) => Contents::Empty,
                    Some(ErrorKind::Tampered) => Contents::Tampered(error.to_string()),
                    Some(ErrorKind::WrongKey) if is_proven => Contents::Tampered(
                        "tampered: the MANIFEST is not under the logs' key".into(),
                    ),
                    _ => return Err(error),
                }),
            };
        Ok(())
    }

    fn open_under_either_key(&self) -> lsm::Result<Db> {
        let open = |key| Db::open_in(self.storage.clone(), key, self.options.clone());
        let db = match (open(self.keys.current()), self.keys.other()) {
            (Err(error), Some(other)) if error.kind() == ErrorKind::WrongKey => open(other)?,
            // In Gramine, a power cut may bring back the MANIFEST that a rotation has replaced.
            (Err(damage), Some(other)) if damage.kind() == ErrorKind::Tampered => {
                let is_wrong = |error: &lsm::Error| error.kind() == ErrorKind::WrongKey;
                open(other).map_err(|error| if is_wrong(&error) { damage } else { error })?
            }
            (db, _) => return db,
        };
        // A full disk must not keep the member out. The rotation's next run tries again.
        if let Err(cause) = seal_under(self.keys.current(), &db) {
            db.lasting_health()?;
            tracing::warn!(%cause, "cannot move the store to the current key");
        }
        Ok(db)
    }

    fn rekey(&mut self, keys: Keys) -> Result<()> {
        self.keys = keys;
        if let Some(import) = &mut self.import {
            import.set_keys(self.keys.current(), self.keys.other());
        }
        Ok(seal_under(self.keys.current(), self.member()?.machine.db())?)
    }

    fn hold(&self, db: Db) -> Result<Held> {
        let store = match db.is_member() {
            true => ReplicaStore::open(db.into(), self.rules)?,
            false if self.group == FIRST_GROUP => return Held::single(db),
            false => return Ok(Held::Nothing(Contents::Empty)),
        };
        Ok(match store.prefix.state.charter.group {
            group if group == self.group => Held::Member(store),
            _ if self.group == FIRST_GROUP => {
                Held::Nothing(Contents::Tampered("tampered: the store is another shard's".into()))
            }
            // A crash has left the copy of its parent's store as it was.
            _ => Held::Nothing(Contents::Empty),
        })
    }

    fn create(&mut self) -> Result<()> {
        if let Held::Nothing(_) = self.held {
            let key = self.keys.current();
            let db = Db::create_in(self.storage.clone(), key, self.options.clone())?;
            self.held = Held::single(db)?;
        }
        Ok(())
    }

    fn found(&mut self, mut state: GroupState, index: u64) -> Result<()> {
        let Held::Single(db, heartbeat) = &self.held else { return Err(NOT_OPEN) };
        state.charter.founded_on.clone_from(heartbeat);
        match ReplicaStore::found(db, state, index, self.rules) {
            Ok(store) => self.held = Held::Member(store),
            Err(error) => {
                // The flag may have been set, which only a new open can tell.
                let _ = self.close();
                return Err(error);
            }
        }
        Ok(())
    }

    fn apply(&mut self, entries: &[Entry]) -> Done {
        let mut outcomes = Vec::new();
        let applied = match &mut self.held {
            Held::Member(store) => {
                entries.iter().find_map(|it| store.apply(it, &mut outcomes).transpose()).transpose()
            }
            _ => Err(NOT_OPEN),
        };
        Done::Applied {
            outcomes,
            fault: applied.as_ref().err().cloned(),
            bequest: applied.ok().flatten(),
        }
    }

    /// Copies some of a parent's tables, and says whether that is all. The copy of a split is then
    /// made this group's store.
    fn inherit(&mut self, Bequest { export, newborn, .. }: &Bequest) -> Result<bool> {
        let import = self.import.as_mut().ok_or(NOT_OPEN)?;
        for _ in 0..PIECES_PER_JOB {
            let Some((file, offset)) = import.wanted() else { break };
            // If the parent's own table is at fault, its store must learn of that.
            let copied = import.write(&file, offset, &export.read(&file, offset)?);
            copied.inspect_err(|_| drop(export.verify(&file)))?;
        }
        let is_complete = import.wanted().is_none();
        if let Some(newborn) = newborn.as_ref().filter(|_| is_complete) {
            // After a failure, only a new open can tell what the directory holds.
            self.held = Held::Nothing(Contents::Unread);
            let db = import.switch(self.options.clone())?;
            self.import = None;
            self.held = Held::Member(ReplicaStore::bear(db.into(), newborn, self.rules)?);
        }
        Ok(is_complete)
    }

    fn is_in_an_entry(&self) -> bool {
        self.member().is_ok_and(|store| store.prefix.applied < store.prefix.begun)
    }

    fn take_export(&self) -> Result<Export> {
        if self.is_in_an_entry() {
            return Err(Error::Unreadable("the store is in the middle of an entry"));
        }
        Ok(self.member()?.machine.db().export()?)
    }

    fn export(&mut self, to: ReplicaId) -> Result<Bytes> {
        self.exports.remove(&to);
        let export = self.take_export()?;
        let catalog = Bytes::copy_from_slice(export.catalog());
        self.exports.insert(to, export);
        Ok(catalog)
    }

    fn read(&self, to: ReplicaId, (file, offset): &Place) -> Result<Bytes> {
        Ok(self.exports.get(&to).ok_or(NOT_OPEN)?.read(file, *offset)?.into())
    }

    fn import(
        &mut self,
        step: impl FnOnce(&mut Import) -> lsm::Result<()>,
    ) -> Result<Option<Place>> {
        let import = self.import.get_or_insert_with(|| {
            let mut import = Import::new(self.storage.clone(), self.keys.current());
            import.set_keys(self.keys.current(), self.keys.other());
            import
        });
        step(import)?;
        Ok(import.wanted())
    }

    fn switch(&mut self, point: Point) -> Result<()> {
        // Whatever the old store has not written out, the snapshot has too.
        let _ = self.close();
        let db = self.import.as_mut().ok_or(NOT_OPEN)?.switch(self.options.clone())?;
        self.import = None;
        let store = ReplicaStore::open(db.into(), self.rules)?;
        if store.prefix.point() != point {
            return Err(Error::Unreadable("the snapshot does not end where its offer has said"));
        }
        self.held = Held::Member(store);
        Ok(())
    }
}

fn seal_under(key: &KeyFile, db: &Db) -> lsm::Result<()> {
    if db.needs_rotation_to(key)? { db.rotate_key(key) } else { Ok(()) }
}
