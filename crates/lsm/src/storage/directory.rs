//! The engine's view of a [`Storage`]: typed names, bounded reads, and errors that name the file.

use std::collections::BTreeSet;
use std::io;
use std::ops::Range;
use std::sync::Arc;

use authcrypto::{MacKey, Secret};

use super::{AppendFile, FileName, ReadFile, Storage};
use crate::{Error, ErrorKind, Result};

#[derive(Clone)]
pub(crate) struct Directory {
    storage: Arc<dyn Storage>,
    /// What errors call this directory.
    pub(crate) label: Arc<str>,
    pub(crate) is_remote: bool,
    /// If this is set, this file is opened whatever name is asked for.
    alias: Option<Arc<str>>,
}

pub(crate) struct Listing {
    pub(crate) files: BTreeSet<FileName>,
    /// Whether it holds files that are neither the engine's nor the file system's.
    pub(crate) foreign: bool,
}

impl Directory {
    pub(crate) fn new(storage: Arc<dyn Storage>) -> Self {
        Self { label: storage.label().into(), is_remote: storage.is_remote(), storage, alias: None }
    }

    /// Returns a view in which every name opens the file `alias`. It is for reading one table that
    /// is stored under another name, as in a backup.
    pub(crate) fn with_alias(&self, alias: &str) -> Self {
        Self { alias: Some(alias.into()), ..self.clone() }
    }

    pub(crate) fn storage(&self) -> Arc<dyn Storage> {
        Arc::clone(&self.storage)
    }

    pub(crate) fn stored_name(&self, name: FileName) -> String {
        self.alias.as_deref().map_or_else(|| name.to_string(), String::from)
    }

    pub(crate) fn uncache(&self, name: FileName) {
        self.storage.uncache(&self.stored_name(name));
    }

    pub(crate) fn not_a_store(&self) -> Error {
        let message = format!("{} holds no store; check the path, or create one", self.label);
        Error::new(ErrorKind::NotAStore, message)
    }

    pub(crate) fn lock(&self, shared: bool) -> Result<Box<dyn Send + Sync>> {
        self.storage.lock(shared).map_err(|cause| self.failure("lock", cause))
    }

    pub(crate) fn list(&self) -> Result<Listing> {
        let names = self.storage.list().map_err(|cause| self.failure("list", cause))?;
        let is_foreign = |name: &String| {
            FileName::parse(name).is_none()
                && super::reserve::number_of(name).is_none()
                && !name.starts_with('.')
                && name != "lost+found"
        };
        Ok(Listing {
            files: names.iter().filter_map(|name| FileName::parse(name)).collect(),
            foreign: names.iter().any(is_foreign),
        })
    }

    pub(crate) fn create(&self, name: FileName) -> Result<Box<dyn AppendFile>> {
        let created = self.storage.create(&name.to_string());
        created.map_err(|cause| self.abandon(name, Error::io("create", name, cause)))
    }

    pub(crate) fn create_log(&self, name: FileName, key: &Secret) -> Result<hashchain::Writer> {
        hashchain::Writer::create(self.create(name)?, key, &name.to_string())
            .map_err(|cause| self.abandon(name, Error::in_log(name, cause)))
    }

    /// Opens a file that the store needs, so that its absence is tampering.
    pub(crate) fn open(&self, name: FileName) -> Result<File> {
        let name = self.stored_name(name);
        match self.storage.open(&name) {
            Ok(file) => Ok(File { file, name, position: 0 }),
            Err(cause) => Err(read_failure("open", &name, cause)),
        }
    }

    /// Reads a log whose format and key are known, up to `stop` if there is one, and visits each
    /// entry with the log's HMAC key.
    /// Returns the log's end, and the length of its torn tail.
    pub(crate) fn read_log(
        &self,
        name: FileName,
        key: &Secret,
        stop: Option<hashchain::End>,
        mut visit: impl FnMut(hashchain::Entry<'_>, &MacKey) -> Result<()>,
    ) -> Result<(hashchain::End, u64)> {
        let stored = &self.stored_name(name);
        let fail = |cause| match cause {
            hashchain::Error::NewerFormat => Error::tampered(stored, 0, "the header was changed"),
            cause => Error::in_log(stored, cause),
        };
        let mut reader = hashchain::Reader::open(self.open(name)?, key, &name.to_string(), stop)
            .map_err(fail)?;
        let mac_key = reader.mac_key();
        while let Some(entry) = reader.next_entry().map_err(fail)? {
            visit(entry, &mac_key)?;
        }
        Ok((reader.end(), reader.torn_bytes()))
    }

    /// Removes a file that nothing refers to. If that fails, the next open tries again.
    pub(crate) fn discard(&self, name: FileName) {
        if let Err(error) = self.storage.remove(&name.to_string())
            && error.kind() != io::ErrorKind::NotFound
        {
            tracing::warn!(file = %name, %error, "cannot remove an obsolete file");
        }
    }

    /// Removes those of `files` that are not `live`. MANIFESTs go first, so that none is left
    /// behind without its files.
    pub(crate) fn discard_all_but(&self, files: &BTreeSet<FileName>, live: &BTreeSet<FileName>) {
        let mut dead: Vec<_> = files.difference(live).copied().collect();
        dead.sort_by_key(|name| name.kind);
        dead.into_iter().for_each(|name| self.discard(name));
    }

    /// Removes a new file that nothing refers to, if `cause` is that there was no room for it.
    pub(crate) fn abandon(&self, name: FileName, cause: Error) -> Error {
        if cause.is_out_of_space() {
            self.discard(name);
        }
        cause
    }

    pub(crate) fn sync_names(&self) -> Result<()> {
        self.storage.sync_names().map_err(|cause| Error::io("sync", &self.label, cause))
    }

    /// Makes durable what an earlier process wrote. Read-only media have nothing to sync.
    pub(crate) fn sync_existing(&self, names: impl Iterator<Item = FileName>) -> Result<()> {
        use io::ErrorKind::{InvalidInput, ReadOnlyFilesystem};
        let mut synced = names.map(|name| self.open(name)?.sync());
        match synced.try_for_each(|result| result).and_then(|()| self.sync_names()) {
            Err(error) if matches!(error.io_kind(), Some(ReadOnlyFilesystem | InvalidInput)) => {
                Ok(())
            }
            result => result,
        }
    }

    fn failure(&self, action: &str, cause: io::Error) -> Error {
        match cause.kind() {
            io::ErrorKind::NotFound | io::ErrorKind::NotADirectory => {
                self.not_a_store().caused_by(cause)
            }
            io::ErrorKind::WouldBlock => {
                let message = format!("{} is in use by another process", self.label);
                Error::new(ErrorKind::InUse, message).caused_by(cause)
            }
            _ => Error::io(action, &self.label, cause),
        }
    }
}

/// Makes the error of a failed open or read. A missing file is tampering in both, since on object
/// storage a file can vanish while it is open.
fn read_failure(action: &str, name: &str, cause: io::Error) -> Error {
    if cause.kind() == io::ErrorKind::NotFound {
        Error::missing(name).caused_by(cause)
    } else {
        Error::io(action, name, cause)
    }
}

/// An open file of the store.
pub(crate) struct File {
    file: Box<dyn ReadFile>,
    name: String,
    position: u64,
}

impl File {
    /// Reads bytes that are known to have been written, so that their absence is tampering.
    pub(crate) fn read_exact_at(&self, mut offset: u64, mut buffer: &mut [u8]) -> Result<()> {
        while !buffer.is_empty() {
            match self.read_at(offset, buffer).map_err(|e| read_failure("read", &self.name, e))? {
                0 => return Err(Error::tampered(&self.name, offset, "the file is cut short")),
                count => {
                    buffer = buffer.split_at_mut(count).1;
                    offset += count as u64;
                }
            }
        }
        Ok(())
    }

    pub(crate) fn prefetch(&self, range: Range<u64>) {
        self.file.prefetch(range.start, range.end.saturating_sub(range.start));
    }

    pub(crate) fn is_longer_than(&self, len: u64) -> Result<bool> {
        Ok(self.read_at(len, &mut [0]).map_err(|e| read_failure("read", &self.name, e))? > 0)
    }

    pub(crate) fn sync(&self) -> Result<()> {
        self.file.sync().map_err(|cause| Error::io("sync", &self.name, cause))
    }

    /// Reads at `offset`. The host reports the count, so it is clamped to the buffer before it is
    /// used.
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            match self.file.read_at(offset, buffer) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                result => return result.map(|count| count.min(buffer.len())),
            }
        }
    }
}

impl io::Read for File {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.read_at(self.position, buffer)?;
        self.position += count as u64;
        Ok(count)
    }
}
