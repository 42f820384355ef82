//! Writes a small file so that it appears whole or not at all, and survives a loss of power.
//!
//! The bytes go into a draft in the same directory. The draft is synced and renamed, and then the
//! directory is synced. This is for key files, certificates and registers; a store's own files are
//! never renamed. Every function returns the system's error as it is.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

/// The mode of a file that only its owner can read.
pub const PRIVATE: u32 = 0o600;
/// The mode of a file whose permissions are left to the umask.
pub const SHARED: u32 = 0o666;

/// A new file under a temporary name. It is removed when dropped, unless it has been renamed.
pub struct Draft {
    file: File,
    path: PathBuf,
    is_renamed: bool,
}

impl Draft {
    /// Creates an empty draft. It fails if anything is at `path`, so it never follows a link.
    ///
    /// # Errors
    ///
    /// `AlreadyExists` in that case, or any other error of the system.
    pub fn create(path: &Path, mode: u32) -> io::Result<Self> {
        Ok(Self { file: create(path, mode)?, path: path.into(), is_renamed: false })
    }

    /// Writes and syncs the contents.
    ///
    /// # Errors
    ///
    /// The system's error, such as that of a full disk.
    pub fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        write_and_sync(&mut self.file, bytes)
    }

    /// Gives the draft its final name durably, in place of any file of that name.
    ///
    /// # Errors
    ///
    /// The system's error. If only the sync has failed, the file has its name, but may lose it.
    pub fn rename(mut self, path: &Path) -> io::Result<()> {
        fs::rename(&self.path, path)?;
        self.is_renamed = true;
        sync(parent(path))
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        if !self.is_renamed {
            let _ = fs::remove_file(&self.path);
        }
    }
}

/// Replaces the file at `path` in one step. A `draft` that a killed process has left is removed
/// first, so the caller must see to it that no other process is writing one.
///
/// # Errors
///
/// The system's error. `path` then has either its old contents or all of the new.
pub fn replace(path: &Path, draft: &Path, mode: u32, bytes: &[u8]) -> io::Result<()> {
    let _ = fs::remove_file(draft);
    let mut draft = Draft::create(draft, mode)?;
    draft.write(bytes)?;
    draft.rename(path)
}

/// Writes and syncs a new file under its final name. It is for the files in a draft of a directory.
///
/// # Errors
///
/// `AlreadyExists` if anything is at `path`. After any other error a part of the file may be there.
pub fn write_new(path: &Path, mode: u32, bytes: &[u8]) -> io::Result<()> {
    write_and_sync(&mut create(path, mode)?, bytes)
}

/// Syncs a file or a directory.
///
/// # Errors
///
/// The system's error, if `path` cannot be opened or synced.
pub fn sync(path: &Path) -> io::Result<()> {
    File::open(path)?.sync_all()
}

/// The directory that holds `path`. For a bare name, that is the working directory.
pub fn parent(path: &Path) -> &Path {
    path.parent().filter(|dir| !dir.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

fn create(path: &Path, mode: u32) -> io::Result<File> {
    File::options().write(true).create_new(true).mode(mode).open(path)
}

fn write_and_sync(file: &mut File, bytes: &[u8]) -> io::Result<()> {
    file.write_all(bytes)?;
    file.sync_all()
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::{PermissionsExt, symlink};

    use super::*;

    #[test]
    fn a_file_is_replaced_past_a_planted_draft() {
        let dir = tempfile::tempdir().unwrap();
        let [path, draft, other] = ["file", "draft", "other"].map(|name| dir.path().join(name));
        fs::write(&path, "old").unwrap();
        fs::write(&other, "other").unwrap();
        symlink(&other, &draft).unwrap();

        replace(&path, &draft, PRIVATE, b"new").unwrap();
        assert_eq!(fs::read(&path).unwrap(), b"new");
        assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, PRIVATE);
        assert_eq!(fs::read(&other).unwrap(), b"other");
        assert!(!draft.exists());
    }

    #[test]
    fn a_failure_leaves_no_draft() {
        let dir = tempfile::tempdir().unwrap();
        let draft = dir.path().join("draft");
        replace(&dir.path().join("missing/file"), &draft, PRIVATE, b"new").unwrap_err();
        assert!(!draft.exists());
    }
}
