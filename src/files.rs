//! Reading the files that the user names, and writing the owner's small files and directories.
//!
//! Each is written as a draft beside its place and then renamed, so it appears whole or not at all.
//! The next run removes a draft that a kill has left.

use std::ffi::OsString;
use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use durable::{PRIVATE, parent, sync};
use zeroize::Zeroizing;

use crate::failure::{Failure, Result};

/// Opens a file, or standard input for `-`.
pub fn open_input(path: &Path) -> Result<Box<dyn Read>> {
    if path == Path::new("-") {
        return Ok(Box::new(io::stdin().lock()));
    }
    Ok(Box::new(File::open(path).map_err(|error| Failure::unreadable(path, error))?))
}

/// The length of what [`open_input`] opens, if that is a plain file.
pub fn input_len(path: &Path) -> Option<u64> {
    let path = if path == Path::new("-") { Path::new("/dev/stdin") } else { path };
    fs::metadata(path).ok().filter(fs::Metadata::is_file).map(|file| file.len())
}

/// Reads a file that may hold a key. The bytes are wiped when they are dropped.
pub fn read_secret(path: &Path) -> Result<Zeroizing<Vec<u8>>> {
    fs::read(path).map(Zeroizing::new).map_err(|error| Failure::unreadable(path, error))
}

pub fn read_text(path: &Path) -> Result<String> {
    fs::read_to_string(path).map_err(|error| Failure::unreadable(path, error))
}

/// Whether anything but an empty file is at `path`. An empty file counts as none, because an earlier
/// release leaves one if it is killed.
pub fn has_contents(path: &Path) -> bool {
    fs::metadata(path).is_ok_and(|there| !there.is_file() || there.len() > 0)
}

/// Syncs a file that a killed run may have written, before anything comes to depend on it.
pub fn make_durable(path: &Path) -> Result<()> {
    use ErrorKind::{InvalidInput, PermissionDenied, ReadOnlyFilesystem, Unsupported};
    let cannot_be_ours =
        |kind| matches!(kind, InvalidInput | PermissionDenied | ReadOnlyFilesystem | Unsupported);
    match sync(path).and_then(|()| sync(parent(path))) {
        Err(error) if !cannot_be_ours(error.kind()) => Err(unwritable(path, error)),
        _ => Ok(()),
    }
}

/// Replaces a small file in one step, durably. Only its owner can read it.
pub fn replace(path: &Path, text: &str) -> Result<()> {
    remove_old_draft(path, text);
    durable::replace(path, &draft_of(path), PRIVATE, text.as_bytes())
        .map_err(|error| unwritable(path, error))
}

/// Makes a directory with these files, whose names may have one folder before them. Only its owner
/// can read it. It takes the place of nothing but an empty directory.
pub fn create_directory(dir: &Path, files: &[(PathBuf, &str)]) -> Result<()> {
    let draft = draft_of(dir);
    let create = || {
        check_free(dir)?;
        make_draft_folder(&draft)?;
        // The lock tells a draft that is being written from one that was left.
        let lock = File::open(&draft)?;
        lock.lock()?;
        let created = check_free(dir)
            .and_then(|()| fill(&draft, files))
            .and_then(|()| fs::rename(&draft, dir));
        created.inspect_err(|_| drop(fs::remove_dir_all(&draft)))?;
        sync(parent(dir))
    };
    create().map_err(|error| match error.kind() {
        ErrorKind::AlreadyExists | ErrorKind::DirectoryNotEmpty => {
            Failure::usage(format_args!("{} exists, and a key is never overwritten", dir.display()))
        }
        _ => unwritable(dir, error),
    })
}

fn check_free(dir: &Path) -> io::Result<()> {
    match fs::symlink_metadata(dir) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        Ok(there) if there.is_dir() && fs::read_dir(dir)?.next().is_none() => Ok(()),
        there => there.and(Err(ErrorKind::AlreadyExists.into())),
    }
}

/// Empties `dir`, and then writes and syncs `files` in it.
fn fill(dir: &Path, files: &[(PathBuf, &str)]) -> io::Result<()> {
    for entry in fs::read_dir(dir)? {
        let entry = entry?;
        let remove = if entry.file_type()?.is_dir() { fs::remove_dir_all } else { fs::remove_file };
        remove(entry.path())?;
    }
    for (name, text) in files {
        let path = dir.join(name);
        DirBuilder::new().recursive(true).mode(0o700).create(parent(&path))?;
        durable::write_new(&path, PRIVATE, text.as_bytes())?;
        sync(parent(&path))?;
    }
    sync(dir)
}

/// Makes the folder of a draft. One that an earlier run has left is reused, unless another user can
/// read or replace it.
fn make_draft_folder(path: &Path) -> io::Result<()> {
    match DirBuilder::new().mode(0o700).create(path) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
        made => return made,
    }
    let there = fs::symlink_metadata(path)?;
    let user = rustix::process::geteuid().as_raw();
    if there.is_dir() && there.uid() == user && there.mode() & 0o077 == 0 {
        return Ok(());
    }
    Err(io::Error::other(format!("{} is in the way, and is not yours alone", path.display())))
}

/// Removes the draft `FILE.new` of an earlier release. A user's own file may have that name, so it is
/// removed only if it holds the start of `text`.
fn remove_old_draft(path: &Path, text: &str) {
    let mut draft = path.as_os_str().to_owned();
    draft.push(".new");
    if fs::read(&draft).map(Zeroizing::new).is_ok_and(|it| text.as_bytes().starts_with(&it)) {
        drop(fs::remove_file(draft));
    }
}

fn draft_of(path: &Path) -> PathBuf {
    let mut name = OsString::from(".");
    name.extend([path.file_name().unwrap_or_default(), ".unfinished".as_ref()]);
    parent(path).join(name)
}

fn unwritable(path: &Path, error: io::Error) -> Failure {
    Failure::other(format_args!("cannot write {}", path.display())).because(error)
}
