//! Storage in memory.

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, Mutex, MutexGuard};

use lsm::storage::{AppendFile, ReadFile, Storage};

#[derive(Clone, Default)]
pub struct File(Arc<Mutex<Vec<u8>>>);

impl File {
    pub fn bytes(&self) -> MutexGuard<'_, Vec<u8>> {
        self.0.lock().unwrap()
    }
}

impl AppendFile for File {
    fn append(&self, bytes: &[u8]) -> io::Result<()> {
        self.bytes().extend_from_slice(bytes);
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        Ok(())
    }
}

impl ReadFile for File {
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<usize> {
        io::Read::read(&mut self.bytes().get(offset as usize..).unwrap_or_default(), buffer)
    }

    fn sync(&self) -> io::Result<()> {
        Ok(())
    }
}

#[derive(Clone, Default)]
pub struct Disk(Arc<Mutex<BTreeMap<String, File>>>);

impl Disk {
    /// Creates or replaces a file.
    pub fn write(&self, name: &str, bytes: &[u8]) -> File {
        let file = File(Arc::new(Mutex::new(bytes.to_vec())));
        self.files().insert(name.to_owned(), file.clone());
        file
    }

    pub fn ending_in(&self, suffix: &str) -> Vec<(String, File)> {
        self.files().clone().into_iter().filter(|(name, _)| name.ends_with(suffix)).collect()
    }

    /// Returns a copy of the files, as a process that is killed now would leave them.
    pub fn copy(&self) -> Self {
        let copy = Self::default();
        for (name, file) in self.files().iter() {
            copy.write(name, &file.bytes());
        }
        copy
    }

    fn files(&self) -> MutexGuard<'_, BTreeMap<String, File>> {
        self.0.lock().unwrap()
    }
}

impl Storage for Disk {
    fn lock(&self, _shared: bool) -> io::Result<Box<dyn Send + Sync>> {
        Ok(Box::new(()))
    }

    fn list(&self) -> io::Result<Vec<String>> {
        Ok(self.files().keys().cloned().collect())
    }

    fn create(&self, name: &str) -> io::Result<Box<dyn AppendFile>> {
        if self.files().contains_key(name) {
            return Err(io::ErrorKind::AlreadyExists.into());
        }
        Ok(Box::new(self.write(name, &[])))
    }

    fn open(&self, name: &str) -> io::Result<Box<dyn ReadFile>> {
        Ok(Box::new(self.files().get(name).ok_or(io::ErrorKind::NotFound)?.clone()))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        self.files().remove(name).map(drop).ok_or(io::ErrorKind::NotFound.into())
    }

    fn sync_names(&self) -> io::Result<()> {
        Ok(())
    }
}
