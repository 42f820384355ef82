//! The mark of a backup that has begun and not ended.
//!
//! A mark is a small file with two uses. It distinguishes a catalog that a power cut has torn from
//! one that was damaged later. On storage without locks, it also keeps a pruning from spoiling a
//! backup.
//!
//! A running backup's mark looks the same as a killed one's. So a pruning removes every mark before
//! it decides which tables are unused, and a backup counts only if its mark is still there once its
//! catalog is written.

use std::collections::BTreeSet;

use authcrypto::random_bytes;

use crate::Result;

const SUFFIX: &str = ".running";

/// A name that no other attempt at backup `number` has.
pub(super) fn new_mark(number: u64) -> Result<String> {
    Ok(format!("{number:06}-{}{SUFFIX}", hex::encode(random_bytes::<8>()?)))
}

/// The number of the backup, if `file` is a mark.
pub(super) fn number_of(file: &str) -> Option<u64> {
    let (number, id) = file.strip_suffix(SUFFIX)?.split_once('-')?;
    number.parse().ok().filter(|_| id.len() == 16 && hex::decode(id).is_ok())
}

pub(super) fn marks(files: &BTreeSet<String>) -> impl Iterator<Item = &String> {
    files.iter().filter(|file| number_of(file).is_some())
}

pub(super) fn is_marked(files: &BTreeSet<String>, number: u64) -> bool {
    files.iter().any(|file| number_of(file) == Some(number))
}
