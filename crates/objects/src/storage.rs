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
    /// The files that could not be removed because of an outage, oldest request first.
    pending_removals: Mutex<Vec<String>>,
}

pub(crate) struct Shared {
    pub remote: Remote,
    pub cache: Cache,
}

pub(crate) struct File {
    pub name: String,
    /// Identifies the file's pages in the cache. Changing it makes the cached pages unreachable,
    /// and they are evicted in time.
    pub id: AtomicU64,
    pub segments: RwLock<Segments>,
    /// The offset of a segment whose upload failed in an outage. The object may exist even so, and
    /// is deleted with the file.
    pub in_doubt: Mutex<Option<u64>>,
}

impl File {
    /// Whether this holds finished data: it is a table, or a restored copy of a value log.
    pub fn is_table(&self) -> bool {
        self.name.ends_with(".sst") || self.name.ends_with(".vlog")
    }
}

impl ObjectStorage {
    /// Prepares to use `bucket`, and makes no request yet. The cache is an unlinked file of up to
    /// `cache_bytes` in `cache_dir`.
    ///
    /// # Errors
    ///
    /// Returns [`io::ErrorKind::InvalidInput`] if a setting of the bucket is malformed, and the
    /// system's error if the cache file or the thread for requests cannot be created.
    pub fn new(bucket: &Bucket, cache_dir: impl AsRef<Path>, cache_bytes: u64) -> io::Result<Self> {
        let (store, prefix) = bucket.connect()?;
        Self::on(Remote::new(store, prefix)?, &bucket.url, cache_dir.as_ref(), cache_bytes)
    }

    /// Uses `store` in place of S3. It is for tests, and no part of the stable API.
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
            pending_removals: Mutex::default(),
        })
    }

    /// The requests made and the bytes moved so far.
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

    /// Lists all files, or `only` one, and records their segments. It never forgets a segment, as a
    /// listing may be older than this process's own last write.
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
        // The first segment is deleted before the others, so that what a crash leaves cannot pass
        // for a shorter file.
        for part in
            [offsets.get(..1), offsets.get(1..)].into_iter().flatten().filter(|it| !it.is_empty())
        {
            self.shared.remote.delete(name, part).inspect_err(|cause| {
                let is_outage = cause.kind() == io::ErrorKind::TimedOut;
                self.pending_removals.lock().extend(is_outage.then(|| name.to_owned()));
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

    /// Refuses a name that this process knows to be taken. Any other that is taken fails at the
    /// first upload.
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

    /// Removes a file. If that succeeds, it also retries the removals that failed in an outage.
    fn remove(&self, name: &str) -> io::Result<()> {
        self.try_to_remove(name)?;
        let pending_removals = std::mem::take(&mut *self.pending_removals.lock());
        let mut names = pending_removals.into_iter();
        if names.any(|name| self.try_to_remove(&name).is_err()) {
            self.pending_removals.lock().extend(names);
        }
        Ok(())
    }

    /// Has nothing to do: once S3 has acknowledged an object, that is durable and listed.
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
