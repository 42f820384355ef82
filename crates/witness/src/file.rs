//! Registers as files in a directory, on a disk that the owner trusts.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, Instant};

use lsm::witness::Witness;

use crate::invalid;

const LOCK_RETRY: Duration = Duration::from_millis(1);

/// The directory that `url` names, if it is a `file:` one.
pub(crate) fn directory(url: &str) -> Option<PathBuf> {
    let path = url.strip_prefix("file://").or_else(|| url.strip_prefix("file:"))?;
    Some(path.replace("%20", " ").replace("%25", "%").into())
}

pub(crate) fn url(directory: &Path) -> io::Result<String> {
    let path = directory.to_str().ok_or_else(|| invalid("the directory's path is not UTF-8"))?;
    Ok(format!("file:{}", path.replace('%', "%25").replace(' ', "%20")))
}

/// A witness in a directory that must exist. Creating it here would make a disk that is not mounted
/// look like an empty witness.
pub(crate) struct FileWitness(PathBuf);

/// The directory, locked against other processes.
struct Locked(File);

impl FileWitness {
    pub(crate) fn new(directory: PathBuf) -> io::Result<Self> {
        if directory.is_relative() {
            return Err(invalid("a file witness needs an absolute path"));
        }
        Ok(Self(directory))
    }

    fn lock(&self, timeout: Duration) -> io::Result<Locked> {
        let directory = File::open(&self.0)?;
        let start = Instant::now();
        loop {
            match directory.try_lock() {
                Err(TryLockError::WouldBlock) if start.elapsed() < timeout => {
                    thread::sleep(LOCK_RETRY);
                }
                locked => return locked.map(|()| Locked(directory)).map_err(Into::into),
            }
        }
    }

    fn path(&self, register: &str) -> PathBuf {
        self.0.join(register.replace('/', "-"))
    }
}

impl Locked {
    /// Reads a register. It first syncs the directory, because a process may have died between its
    /// rename and its sync, and a record must be durable before anyone relies on it.
    fn read(&self, path: &Path) -> io::Result<Option<Vec<u8>>> {
        self.0.sync_all()?;
        match fs::read(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            contents => contents.map(Some),
        }
    }
}

impl Drop for Locked {
    /// Unlocks the directory. Closing it is not enough, as a child process that is being started
    /// shares the descriptor, and so would keep the lock.
    fn drop(&mut self) {
        let _ = self.0.unlock();
    }
}

impl Witness for FileWitness {
    fn read(&mut self, register: &str, timeout: Duration) -> io::Result<Option<Vec<u8>>> {
        self.lock(timeout)?.read(&self.path(register))
    }

    fn compare_and_swap(
        &mut self,
        register: &str,
        expected: Option<&[u8]>,
        new: &[u8],
        timeout: Duration,
    ) -> io::Result<Option<Vec<u8>>> {
        let directory = self.lock(timeout)?;
        let path = self.path(register);
        let held = directory.read(&path)?;
        if held.as_deref() != expected {
            return Ok(held);
        }
        durable::replace(&path, &path.with_extension("new"), durable::SHARED, new)?;
        Ok(Some(new.to_vec()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TIMEOUT: Duration = Duration::from_secs(60);

    #[test]
    fn racing_swaps_lose_no_increment() {
        let dir = tempfile::tempdir().unwrap();
        let increment = |id: u8| {
            let mut witness = FileWitness(dir.path().into());
            let mut seen = None::<Vec<u8>>;
            loop {
                let new = [seen.clone().unwrap_or_default(), vec![id]].concat();
                seen = witness.compare_and_swap("a/b", seen.as_deref(), &new, TIMEOUT).unwrap();
                if seen == Some(new) {
                    break;
                }
            }
        };
        thread::scope(|scope| (0..8).for_each(|id| _ = scope.spawn(move || increment(id))));
        let mut all = FileWitness(dir.path().into()).read("a/b", TIMEOUT).unwrap().unwrap();
        all.sort();
        assert_eq!(all, [0, 1, 2, 3, 4, 5, 6, 7]);
    }

    #[test]
    fn a_missing_directory_is_a_failure_and_not_an_empty_register() {
        let dir = tempfile::tempdir().unwrap();
        assert!(FileWitness(dir.path().join("unmounted")).read("a", TIMEOUT).is_err());
    }

    #[test]
    fn paths_survive_a_url() {
        let path = Path::new("/a b/100%20/c");
        assert_eq!(directory(&url(path).unwrap()).unwrap(), path);
    }
}
