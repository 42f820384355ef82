//! Writing a small, secret file that appears whole or not at all, and overwrites nothing.
//!
//! It is written as a draft under another name, and then renamed. Gramine has no link, no lock and
//! no rename that refuses to overwrite. So each writer makes its draft, removes all other drafts,
//! and only then looks whether the name is free. Of two that race, one either loses its draft or
//! sees the other's file.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::Path;

use authcrypto::random_bytes;

const SUFFIX: &str = ".unfinished";
/// Writers that race can remove each other's drafts.
const MAX_ATTEMPTS: usize = 100;

/// Fails with [`ErrorKind::AlreadyExists`] if anything but an empty file is at `path`.
pub(super) fn write(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let dir = durable::parent(path);
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    // The draft's name must fit wherever the file's does.
    let prefix = format!(".{}.", name.chars().take(48).collect::<String>());
    for _ in 0..MAX_ATTEMPTS {
        if let Err(taken) = check_free(path) {
            drop(remove_drafts(dir, &prefix, None));
            return Err(taken);
        }
        let id = hex::encode(random_bytes::<8>().map_err(io::Error::other)?);
        let draft = dir.join(format!("{prefix}{id}{SUFFIX}"));
        let mut file = durable::Draft::create(&draft, durable::PRIVATE)?;
        let renamed = remove_drafts(dir, &prefix, Some(&draft))
            .and_then(|()| file.write(bytes))
            .and_then(|()| check_free(path))
            .and_then(|()| file.rename(path));
        match renamed {
            Ok(()) => return Ok(()),
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            Err(error) => return Err(error),
        }
    }
    Err(io::Error::other("other processes are writing it too"))
}

/// An empty file holds no key. An earlier release leaves one if it is killed.
fn check_free(path: &Path) -> io::Result<()> {
    match fs::symlink_metadata(path) {
        Ok(there) if there.is_file() && there.len() == 0 => Ok(()),
        Ok(_) => Err(ErrorKind::AlreadyExists.into()),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        Err(error) => Err(error),
    }
}

fn remove_drafts(dir: &Path, prefix: &str, own: Option<&Path>) -> io::Result<()> {
    for entry in fs::read_dir(dir)? {
        let path = entry?.path();
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let id = name.strip_prefix(prefix).and_then(|rest| rest.strip_suffix(SUFFIX));
        let is_draft = id.is_some_and(|id| id.len() == 16 && hex::decode(id).is_ok());
        if is_draft
            && Some(&*path) != own
            && let Err(error) = fs::remove_file(&path)
            && error.kind() != ErrorKind::NotFound
        {
            return Err(error);
        }
    }
    Ok(())
}
