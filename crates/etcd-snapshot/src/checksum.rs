//! The hash that ends every file of `etcdctl snapshot save`, whichever server it came from.

use std::fs::File;
use std::os::unix::fs::FileExt;

use ring::digest::{Context, SHA256, SHA256_OUTPUT_LEN};

use crate::error::{Error, Result};

/// What comes before the hash is a whole number of these.
const BLOCK: u64 = 512;
const READ_SIZE: usize = 1 << 20;

/// Checks the hash at the end of `file`, and returns the length of what comes before it.
///
/// # Errors
///
/// [`Error::NoHash`], [`Error::WrongHash`] or [`Error::Io`].
pub fn check_sum(file: &File) -> Result<u64> {
    let len = file.metadata()?.len().checked_sub(SHA256_OUTPUT_LEN as u64);
    let len = len.filter(|len| len % BLOCK == 0).ok_or(Error::NoHash)?;
    let (mut hash, mut bytes) = (Context::new(&SHA256), Vec::new());
    for offset in (0..len).step_by(READ_SIZE) {
        bytes.resize((len - offset).min(READ_SIZE as u64) as usize, 0);
        file.read_exact_at(&mut bytes, offset)?;
        hash.update(&bytes);
    }
    let mut stated = [0; SHA256_OUTPUT_LEN];
    file.read_exact_at(&mut stated, len)?;
    if hash.finish().as_ref() == stated { Ok(len) } else { Err(Error::WrongHash) }
}
