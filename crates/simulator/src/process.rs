//! One of several processes on a disk that has no locks. It can be paused or killed at any call.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use lsm::storage::{AppendFile, ReadFile, Storage};

use crate::{Disk, Fault, Scheduler};

/// A simulated process. It is the storage that its store is opened on, and so sees every call.
/// Clones are the same process.
#[derive(Clone)]
pub struct Process {
    disk: Disk,
    scheduler: Scheduler,
    calls_left: Arc<AtomicI64>,
}

struct File<T: ?Sized>(Process, Box<T>);

impl Process {
    /// A process that dies after this many calls to its disk and its witnesses.
    pub fn new(disk: &Disk, scheduler: &Scheduler, calls: u32) -> Self {
        let calls_left = Arc::new(AtomicI64::new(calls.into()));
        Self { disk: disk.clone(), scheduler: scheduler.clone(), calls_left }
    }

    /// Makes every later call fail.
    pub fn kill(&self) {
        self.calls_left.store(-1, Relaxed);
    }

    /// Whether it was killed, or its machine has lost power.
    pub fn is_dead(&self) -> bool {
        self.calls_left.load(Relaxed) < 0 || self.disk.struck() == Some(Fault::Crash)
    }

    pub(crate) fn call(&self) -> io::Result<&Disk> {
        self.scheduler.pause();
        self.calls_left.fetch_sub(1, Relaxed);
        if self.is_dead() { Err(io::Error::other("the process is dead")) } else { Ok(&self.disk) }
    }
}

impl Storage for Process {
    fn lock(&self, _shared: bool) -> io::Result<Box<dyn Send + Sync>> {
        Ok(Box::new(()))
    }

    fn list(&self) -> io::Result<Vec<String>> {
        self.call()?.list()
    }

    fn create(&self, name: &str) -> io::Result<Box<dyn AppendFile>> {
        Ok(Box::new(File(self.clone(), self.call()?.create(name)?)))
    }

    fn open(&self, name: &str) -> io::Result<Box<dyn ReadFile>> {
        Ok(Box::new(File(self.clone(), self.call()?.open(name)?)))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        self.call()?.remove(name)
    }

    fn sync_names(&self) -> io::Result<()> {
        self.call()?.sync_names()
    }
}

impl AppendFile for File<dyn AppendFile> {
    fn append(&self, bytes: &[u8]) -> io::Result<()> {
        self.0.call().and_then(|_| self.1.append(bytes))
    }

    fn sync(&self) -> io::Result<()> {
        self.0.call().and_then(|_| self.1.sync())
    }
}

impl ReadFile for File<dyn ReadFile> {
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.call().and_then(|_| self.1.read_at(offset, buffer))
    }

    fn sync(&self) -> io::Result<()> {
        self.0.call().and_then(|_| self.1.sync())
    }
}
