//! A disk on which a test can act, or fail, between any two calls.

use std::io;
use std::sync::Arc;

use lsm::storage::{AppendFile, ReadFile, Storage};
use simulator::Disk;

struct Watched<F> {
    disk: Disk,
    before: F,
}

/// Wraps `disk`, and calls `before` ahead of each call with the names of the operation and the
/// file. An error from it fails the call.
pub fn watch(
    disk: &Disk,
    before: impl Fn(&str, &str) -> io::Result<()> + Send + Sync + 'static,
) -> Arc<dyn Storage> {
    Arc::new(Watched { disk: disk.clone(), before })
}

impl<F: Fn(&str, &str) -> io::Result<()> + Send + Sync> Storage for Watched<F> {
    /// Like a bucket, it has no lock.
    fn lock(&self, _shared: bool) -> io::Result<Box<dyn Send + Sync>> {
        Ok(Box::new(()))
    }

    fn list(&self) -> io::Result<Vec<String>> {
        (self.before)("list", "").and_then(|()| self.disk.list())
    }

    fn create(&self, name: &str) -> io::Result<Box<dyn AppendFile>> {
        (self.before)("create", name).and_then(|()| self.disk.create(name))
    }

    fn open(&self, name: &str) -> io::Result<Box<dyn ReadFile>> {
        (self.before)("open", name).and_then(|()| self.disk.open(name))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        (self.before)("remove", name).and_then(|()| self.disk.remove(name))
    }

    fn sync_names(&self) -> io::Result<()> {
        (self.before)("sync", "").and_then(|()| self.disk.sync_names())
    }
}
