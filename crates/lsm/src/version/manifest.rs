//! The MANIFEST: a log, sealed under the root key, that holds every other key.
//!
//! There is no pointer to it. The newest one whose first record is whole is the MANIFEST, and an
//! older one is removed only after a newer one is synced.

use std::collections::BTreeSet;

use authcrypto::RootKey;
use hashchain::End;
use zeroize::Zeroizing;

use super::{Change, State};
use crate::storage::{Directory, FileKind, FileName};
use crate::{Error, ErrorKind, KeyFile, Result};

/// A MANIFEST is rewritten once it has grown by this much, or by its first record if that is more.
const MIN_GROWTH: u64 = 1 << 20;
/// On remote storage a MANIFEST is rewritten sooner, because each record is an object that an open
/// must fetch.
const MIN_REMOTE_GROWTH: u64 = 32 << 10;
/// The last record of a MANIFEST whose successor is under another root key.
const SUPERSEDED: &[u8] = &[6];

pub(crate) struct Manifest {
    pub(crate) state: State,
    pub(crate) name: FileName,
    /// The newest file that this MANIFEST has ever known of.
    newest_file: FileName,
    pub(crate) torn_bytes: u64,
    directory: Directory,
    key: RootKey,
    end: End,
    /// The writer is absent while the store is being opened or closed, and after a failure. The
    /// MANIFEST is then *detached*, and changes go into the next one.
    writer: Option<hashchain::Writer>,
    /// Files that the state does not name, but that the MANIFEST on the disk may.
    unnamed: Vec<FileName>,
    /// The file's length up to the end of its first record.
    first_len: u64,
}

impl Manifest {
    /// Writes the first MANIFEST of a new store.
    pub(crate) fn create(
        directory: &Directory,
        key: &RootKey,
        name: FileName,
        state: &State,
    ) -> Result<()> {
        let file = directory.create(name)?;
        hashchain::write_closed(file, key.secret(), &name.to_string(), &state.encode())
            .map_err(|cause| Error::in_log(name, cause))
            .and_then(|_| directory.sync_names())
            .map_err(|cause| directory.abandon(name, cause))
    }

    /// Reads a MANIFEST. Returns `None` if its first record is not whole, as a crash may leave it.
    pub(crate) fn load(
        directory: &Directory,
        key: &RootKey,
        name: FileName,
    ) -> Result<Option<Self>> {
        use hashchain::Error as Log;
        let fail = |cause| Error::in_log(name, cause);
        let file = directory.open(name)?;
        let mut reader = match hashchain::Reader::open(file, key.secret(), &name.to_string(), None)
        {
            Err(Log::BadHeader) => return Ok(None),
            Err(Log::WrongKey) => {
                let message = format!("wrong key for the store in {}", directory.label);
                return Err(Error::new(ErrorKind::WrongKey, message));
            }
            reader => reader.map_err(fail)?,
        };
        // A record that is authentic but cannot be decoded was written by a later release.
        let mut state = match reader.next_record() {
            Ok(Some(record)) => State::decode(record).ok_or_else(|| Error::newer_format(name))?,
            Ok(None) | Err(Log::Unfinished { .. }) => return Ok(None),
            Err(cause) => return Err(fail(cause)),
        };
        while let Some(record) = reader.next_record().map_err(fail)? {
            if record == SUPERSEDED {
                let message =
                    format!("the store in {} has a newer key than this one", directory.label);
                return Err(Error::new(ErrorKind::WrongKey, message));
            }
            state.apply_record(record).ok_or_else(|| Error::newer_format(name))?;
        }
        Ok(Some(Self {
            newest_file: state.logs.iter().map(|log| log.name).fold(name, FileName::max),
            state,
            name,
            torn_bytes: reader.torn_bytes(),
            directory: directory.clone(),
            key: key.clone(),
            end: reader.end(),
            writer: None,
            unnamed: Vec::new(),
            first_len: 0,
        }))
    }

    /// Fails if the key file names another store than this one.
    pub(crate) fn check_store(&self, key: &KeyFile) -> Result<()> {
        if key.store().is_some_and(|store| store != self.state.identity.store) {
            let label = &self.directory.label;
            let message = format!("the key file names another store than the one in {label}");
            return Err(Error::new(ErrorKind::WrongKey, message));
        }
        Ok(())
    }

    /// The files that make up the store: this one, and all that it names.
    pub(crate) fn live_files(&self) -> BTreeSet<FileName> {
        self.state.files().chain([self.name]).collect()
    }

    /// Fails if a log that is newer than all that this MANIFEST knows of has records. A log gets
    /// records only after a synced MANIFEST names it, so the MANIFEST must have lost its end, and
    /// was not merely torn.
    pub(crate) fn check_no_newer_log(&self, files: &BTreeSet<FileName>) -> Result<()> {
        for &name in
            files.iter().filter(|name| name.kind == FileKind::Wal && **name > self.newest_file)
        {
            if self.directory.open(name)?.is_longer_than(hashchain::HEADER_LEN as u64)? {
                let reason = format!("the MANIFEST has lost the record that names {name}");
                return Err(Error::tampered(self.name, 0, &reason));
            }
        }
        Ok(())
    }

    /// Makes `changes` durable, all or none, and applies them. The files that they name must
    /// already be synced. The directory is synced first, so that a crash cannot lose their names.
    ///
    /// While the MANIFEST is detached, the changes apply only in memory. They become durable with
    /// the next MANIFEST.
    pub(crate) fn commit(&mut self, changes: Vec<Change>) -> Result<()> {
        if let Some(writer) = &mut self.writer {
            let mut record = Zeroizing::new(Vec::with_capacity(512 * changes.len()));
            changes.iter().for_each(|change| change.encode(&mut record));
            self.directory.sync_names()?;
            let written = writer.append(&record).and_then(|()| writer.sync());
            written.map_err(|cause| Error::in_log(self.name, cause))?;
            self.end = writer.end();
        }
        let logs: Vec<_> = self.state.logs.iter().map(|log| log.name).collect();
        changes.into_iter().for_each(|change| self.state.apply(change));
        self.note_unnamed(logs);
        Ok(())
    }

    /// Notes those of `files` that the state does not name, to be removed once that is durable.
    pub(crate) fn note_unnamed(&mut self, files: Vec<FileName>) {
        let State { tables, values, logs, .. } = &self.state;
        let is_unnamed = |name: &FileName| {
            !tables.contains_key(name)
                && values.values().all(|it| it.file.name() != *name)
                && logs.iter().all(|log| log.name != *name)
        };
        self.unnamed.extend(files.into_iter().filter(is_unnamed));
    }

    pub(crate) fn has_unnamed_files(&self) -> bool {
        !self.unnamed.is_empty()
    }

    /// Takes the files that can be removed, now that the caller has made the state durable.
    /// MANIFESTs come first, so that none is left behind without its files.
    pub(crate) fn take_unnamed(&mut self) -> Vec<FileName> {
        self.unnamed.sort_by_key(|name| name.kind);
        std::mem::take(&mut self.unnamed)
    }

    pub(crate) fn drop_logs_but(&mut self, kept: FileName) {
        let dropped = self.state.logs.extract_if(.., |log| log.name != kept);
        self.unnamed.extend(dropped.map(|log| log.name));
    }

    pub(crate) fn is_detached(&self) -> bool {
        self.writer.is_none()
    }

    /// Whether the MANIFEST has grown enough to be rewritten. In a store that is out of space, it
    /// has as soon as it has doubled.
    pub(crate) fn is_overgrown(&self, is_out_of_space: bool) -> bool {
        let least = if self.directory.is_remote { MIN_REMOTE_GROWTH } else { MIN_GROWTH };
        let growth = self.first_len.max(if is_out_of_space { 0 } else { least });
        self.writer.is_some() && self.end.len >= self.first_len + growth
    }

    /// Moves to a new MANIFEST that begins with the whole state. Returns the old one's name.
    pub(crate) fn rewrite(&mut self, name: FileName) -> Result<FileName> {
        self.directory.sync_names()?;
        let mut writer = self.directory.create_log(name, self.key.secret())?;
        let written = writer.append(&self.state.encode()).and_then(|()| writer.sync());
        // If there is no room, the new file can be removed: every change that anyone was told of is
        // also in the old one.
        written
            .map_err(|cause| Error::in_log(name, cause))
            .and_then(|()| self.directory.sync_names())
            .map_err(|cause| self.directory.abandon(name, cause))?;
        self.end = writer.end();
        self.first_len = self.end.len;
        self.writer = Some(writer);
        Ok(std::mem::replace(&mut self.name, name))
    }

    /// Like [`rewrite`](Self::rewrite), and notes the old one as unnamed.
    pub(crate) fn supersede(&mut self, name: FileName) -> Result<()> {
        match self.rewrite(name) {
            Ok(old) => self.unnamed.push(old),
            Err(cause) => {
                self.unnamed.extend((!cause.is_out_of_space()).then_some(name));
                return Err(cause);
            }
        }
        Ok(())
    }

    pub(crate) fn key(&self) -> &RootKey {
        &self.key
    }

    /// Like [`rewrite`](Self::rewrite), under another key. Until the old MANIFEST says that it is
    /// superseded, both keys open the same contents.
    pub(crate) fn rotate(&mut self, name: FileName, key: &RootKey) -> Result<FileName> {
        let mut old = self.writer.take().ok_or_else(Error::closed)?;
        self.key = key.clone();
        let old_name = self.rewrite(name)?;
        let marked = old.append(SUPERSEDED).and_then(|()| old.sync());
        marked.map(|()| old_name).map_err(|cause| Error::in_log(old_name, cause))
    }

    /// Stops writing to the file. Later changes are durable only once a new MANIFEST holds them.
    pub(crate) fn detach(&mut self) {
        self.writer = None;
    }

    /// Writes a MANIFEST whose header gives its length, so that no change to it can go unseen.
    pub(crate) fn close(&mut self, name: FileName) -> Result<()> {
        self.directory.sync_names()?;
        Self::create(&self.directory, &self.key, name, &self.state)?;
        self.name = name;
        Ok(())
    }

    /// Reads the file again, and returns its length.
    pub(crate) fn verify(&self) -> Result<u64> {
        self.directory.uncache(self.name);
        self.directory.read_log(self.name, self.key.secret(), Some(self.end), |_, _| Ok(()))?;
        Ok(self.end.len)
    }
}
