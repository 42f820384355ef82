//! A directory of the local file system.

use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use super::{AppendFile, ReadFile, Storage};

/// Keeps a store's files in one local directory.
#[derive(Debug)]
pub struct LocalStorage {
    path: PathBuf,
    label: String,
    has_created: AtomicBool,
}

impl LocalStorage {
    /// Uses the directory at `path`, which must exist.
    ///
    /// # Errors
    ///
    /// Fails if `path` is empty, or if it is relative and the working directory cannot be found.
    /// The directory itself is not looked at yet.
    pub fn new(path: impl AsRef<Path>) -> io::Result<Self> {
        let label = path.as_ref().display().to_string();
        // The path is made absolute, so that the process may change its working directory.
        let path = std::path::absolute(&path)?;
        Ok(Self { path, label, has_created: false.into() })
    }

    /// Makes the directory, and its parents, durably.
    ///
    /// # Errors
    ///
    /// The operating system's error, if a directory cannot be created or synced.
    pub fn make_directory(&self) -> io::Result<()> {
        let missing = self.path.ancestors().take_while(|path| !path.exists()).count();
        fs::create_dir_all(&self.path)?;
        // Every ancestor is synced, because whoever made it may not have synced it. An ancestor
        // that holds no new directory may refuse the sync.
        use io::ErrorKind::{
            InvalidInput, NotFound, PermissionDenied, ReadOnlyFilesystem, Unsupported,
        };
        for (height, parent) in self.path.ancestors().skip(1).enumerate() {
            if let Err(error) = File::open(parent).and_then(|parent| parent.sync_all()) {
                let is_barred = matches!(
                    error.kind(),
                    InvalidInput | NotFound | PermissionDenied | ReadOnlyFilesystem | Unsupported
                );
                if height < missing || !is_barred {
                    return Err(error);
                }
            }
        }
        Ok(())
    }
}

impl Storage for LocalStorage {
    /// Locks the directory itself, so that a reader creates no file.
    fn lock(&self, shared: bool) -> io::Result<Box<dyn Send + Sync>> {
        let directory = File::open(&self.path)?;
        match if shared { directory.try_lock_shared() } else { directory.try_lock() } {
            Ok(()) => Ok(Box::new(Lock(directory))),
            // Gramine has no locks; its launcher takes this one on the host.
            Err(TryLockError::Error(error)) if error.kind() == io::ErrorKind::Unsupported => {
                Ok(Box::new(()))
            }
            Err(error) => Err(error.into()),
        }
    }

    fn list(&self) -> io::Result<Vec<String>> {
        fs::read_dir(&self.path)?
            .map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()))
            .collect()
    }

    fn create(&self, name: &str) -> io::Result<Box<dyn AppendFile>> {
        let was_allowed = self.has_created.load(Ordering::Relaxed);
        let file = File::create_new(self.path.join(name))
            .map_err(|error| if was_allowed { denied_as_full(error) } else { error })?;
        self.has_created.store(true, Ordering::Relaxed);
        Ok(Box::new(NewFile { file, len: AtomicU64::new(0) }))
    }

    fn open(&self, name: &str) -> io::Result<Box<dyn ReadFile>> {
        Ok(Box::new(OldFile(File::open(self.path.join(name))?)))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        fs::remove_file(self.path.join(name))
    }

    fn sync_names(&self) -> io::Result<()> {
        File::open(&self.path)?.sync_all()
    }

    fn label(&self) -> String {
        self.label.clone()
    }

    #[cfg(target_os = "linux")]
    fn allocate(&self, name: &str, len: u64) -> io::Result<bool> {
        use std::os::unix::fs::MetadataExt;

        let file = File::options().write(true).open(self.path.join(name))?;
        let has_room = |file: &fs::Metadata| file.blocks() >= len.div_ceil(512);
        let before = file.metadata()?;
        if !has_room(&before) {
            // Gramine refuses this flag. Without it, it reports success and sets nothing aside.
            let flags = rustix::fs::FallocateFlags::KEEP_SIZE;
            match rustix::fs::fallocate(&file, flags, 0, len).map_err(io::Error::from) {
                Err(error) if error.kind() == io::ErrorKind::StorageFull => return Err(error),
                // ZFS only checks that there is room, which the count of blocks gives away.
                Ok(()) if has_room(&file.metadata()?) => {}
                _ => return Ok(false),
            }
        }
        if before.len() != len {
            file.set_len(len)?;
        }
        Ok(true)
    }
}

/// Turns a denied access into a full disk, which Gramine reports that way. It is only used where
/// access is known to be allowed.
fn denied_as_full(error: io::Error) -> io::Error {
    if error.kind() != io::ErrorKind::PermissionDenied {
        return error;
    }
    io::Error::new(
        io::ErrorKind::StorageFull,
        format!("{error}, which is a full disk under Gramine"),
    )
}

struct Lock(File);

impl Drop for Lock {
    /// Unlocks explicitly. Closing the file is not enough, because a child process that is being
    /// started shares the descriptor.
    fn drop(&mut self) {
        let _ = self.0.unlock();
    }
}

struct NewFile {
    file: File,
    len: AtomicU64,
}

impl AppendFile for NewFile {
    fn append(&self, bytes: &[u8]) -> io::Result<()> {
        let offset = self.len.fetch_add(bytes.len() as u64, Ordering::Relaxed);
        self.file.write_all_at(bytes, offset).map_err(denied_as_full)
    }

    fn sync(&self) -> io::Result<()> {
        self.file.sync_data().map_err(denied_as_full)
    }

    /// Without a flag that waits, the call leaves a failed write for the next sync to find.
    #[cfg(target_os = "linux")]
    #[expect(unsafe_code, reason = "neither std nor rustix has this call")]
    fn begin_sync(&self) -> io::Result<()> {
        use std::os::fd::AsRawFd;

        let descriptor = self.file.as_raw_fd();
        // SAFETY: the call takes no pointer, and the descriptor is open for as long as `self` lives.
        if unsafe { libc::sync_file_range(descriptor, 0, 0, libc::SYNC_FILE_RANGE_WRITE) } == 0 {
            return Ok(());
        }
        let error = io::Error::last_os_error();
        match error.kind() {
            // Gramine lacks the call, and a sandbox may forbid it.
            io::ErrorKind::Unsupported | io::ErrorKind::PermissionDenied => Ok(()),
            _ => Err(error),
        }
    }
}

pub(crate) struct OldFile(pub File);

impl ReadFile for OldFile {
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read_at(buffer, offset)
    }

    #[cfg(target_os = "linux")]
    fn prefetch(&self, offset: u64, len: u64) {
        let _ =
            rustix::fs::fadvise(&self.0, offset, len.try_into().ok(), rustix::fs::Advice::WillNeed);
    }

    fn sync(&self) -> io::Result<()> {
        self.0.sync_data()
    }
}
