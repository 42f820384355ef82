//! The files of one prefix, as far as this process knows them.

use std::collections::HashMap;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use lsm::storage::{AppendFile, ReadFile, Storage};
use object_store::ObjectStore;
use parking_lot::{Mutex, RwLock};

use crate::cache::Cache;
use crate::remote::{Remote, Segments};
use crate::settings::caused_by;
use crate::{Bucket, Traffic, read::Reader, write::Writer};

/// A store's files, or its backups, in a bucket. S3 has no locks: where two instances may run at
/// once, the store needs witnesses.
pub struct ObjectStorage {
    shared: Arc<Shared>,
    label: String,
    files: Mutex<HashMap<String, Arc<File>>>,
    /// The files whose removal an outage has defeated, in the order in which it was asked for.
    unremoved: Mutex<Vec<String>>,
}

pub(crate) struct Shared {
    pub remote: Remote,
    pub cache: Cache,
}

pub(crate) struct File {
    pub name: String,
    /// Names its pages in the cache. A new one leaves the old pages to be evicted.
    pub id: AtomicU64,
    pub segments: RwLock<Segments>,
    /// The offset of a segment whose upload an outage has cut off, and which may be there.
    pub in_doubt: Mutex<Option<u64>>,
}

impl File {
    pub fn is_table(&self) -> bool {
        self.name.ends_with(".sst")
    }
}

impl ObjectStorage {
    /// Makes no request yet. The cache is an unlinked file of up to `cache_bytes` in `cache_dir`.
    pub fn new(bucket: &Bucket, cache_dir: impl AsRef<Path>, cache_bytes: u64) -> io::Result<Self> {
        let (store, prefix) = bucket.connect()?;
        Self::on(Remote::new(store, prefix)?, &bucket.url, cache_dir.as_ref(), cache_bytes)
    }

    /// For tests. No part of the stable API.
    #[doc(hidden)]
    pub fn on_store(store: Arc<dyn ObjectStore>, cache_bytes: u64) -> io::Result<Self> {
        Self::on(Remote::new(store, "".into())?, "the bucket", &std::env::temp_dir(), cache_bytes)
    }

    fn on(remote: Remote, label: &str, cache_dir: &Path, cache_bytes: u64) -> io::Result<Self> {
        let cache = Cache::new(cache_dir, cache_bytes).map_err(|cause| {
            let message = format!("cannot make a cache in {}: {cause}", cache_dir.display());
            caused_by(cause.kind(), message, cause)
        })?;
        Ok(Self {
            shared: Arc::new(Shared { remote, cache }),
            label: label.into(),
            files: Mutex::default(),
            unremoved: Mutex::default(),
        })
    }

    /// Requests and bytes so far.
    pub fn traffic(&self) -> Traffic {
        self.shared.remote.traffic()
    }

    fn file(&self, name: &str) -> Arc<File> {
        let new = || {
            Arc::new(File {
                name: name.into(),
                id: new_id().into(),
                segments: RwLock::default(),
                in_doubt: Mutex::default(),
            })
        };
        self.files.lock().entry(name.into()).or_insert_with(new).clone()
    }

    /// Only adds to what is known, as a listing may be older than this process's own last write.
    fn refresh(&self, only: Option<&str>) -> io::Result<Vec<String>> {
        let listed = self.shared.remote.list(only)?;
        let learn = |(name, segments): (String, Segments)| {
            self.file(&name).segments.write().extend(segments);
            name
        };
        Ok(listed.into_iter().map(learn).collect())
    }

    fn known(&self, name: &str) -> Option<Arc<File>> {
        self.files.lock().get(name).filter(|file| !file.segments.read().is_empty()).cloned()
    }

    fn try_to_remove(&self, name: &str) -> io::Result<()> {
        let Some(file) = self.files.lock().get(name).cloned() else { return Ok(()) };
        let mut offsets: Vec<_> = file.segments.read().keys().copied().collect();
        offsets.extend(*file.in_doubt.lock());
        offsets.dedup();
        // The first goes first, so that what a crash leaves cannot pass for a shorter file.
        for part in
            [offsets.get(..1), offsets.get(1..)].into_iter().flatten().filter(|it| !it.is_empty())
        {
            self.shared.remote.delete(name, part).inspect_err(|cause| {
                let is_outage = cause.kind() == io::ErrorKind::TimedOut;
                self.unremoved.lock().extend(is_outage.then(|| name.to_owned()));
            })?;
        }
        self.files.lock().remove(name);
        Ok(())
    }
}

impl Storage for ObjectStorage {
    fn lock(&self, _shared: bool) -> io::Result<Box<dyn Send + Sync>> {
        Ok(Box::new(()))
    }

    fn list(&self) -> io::Result<Vec<String>> {
        // A missing bucket is a mistake in the settings, and not an empty store.
        self.refresh(None).map_err(|cause| match cause.kind() {
            io::ErrorKind::TimedOut => cause,
            _ => io::Error::other(cause),
        })
    }

    /// A name that is taken unknown to this process fails at the first upload.
    fn create(&self, name: &str) -> io::Result<Box<dyn AppendFile>> {
        match self.known(name) {
            Some(_) => Err(io::ErrorKind::AlreadyExists.into()),
            None => Ok(Box::new(Writer::new(self.shared.clone(), self.file(name)))),
        }
    }

    fn open(&self, name: &str) -> io::Result<Box<dyn ReadFile>> {
        if self.known(name).is_none() {
            self.refresh(Some(name))?;
        }
        Ok(Box::new(Reader::new(
            self.shared.clone(),
            self.known(name).ok_or(io::ErrorKind::NotFound)?,
        )))
    }

    /// One that succeeds also makes up for those that an outage has defeated.
    fn remove(&self, name: &str) -> io::Result<()> {
        self.try_to_remove(name)?;
        let unremoved = std::mem::take(&mut *self.unremoved.lock());
        let mut names = unremoved.into_iter();
        if names.any(|name| self.try_to_remove(&name).is_err()) {
            self.unremoved.lock().extend(names);
        }
        Ok(())
    }

    /// Once S3 has answered, an object is durable and listed.
    fn sync_names(&self) -> io::Result<()> {
        Ok(())
    }

    fn label(&self) -> String {
        self.label.clone()
    }

    fn is_remote(&self) -> bool {
        true
    }

    fn uncache(&self, name: &str) {
        self.known(name).into_iter().for_each(|file| file.id.store(new_id(), Relaxed));
    }
}

fn new_id() -> u64 {
    static IDS: AtomicU64 = AtomicU64::new(1);
    IDS.fetch_add(1, Relaxed)
}
