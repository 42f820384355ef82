//! What can go wrong with a log.

use std::io;

/// Why a log could not be read or written.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The header is short or fails its checksum. A crash at creation leaves this; so does damage.
    #[error("the header is missing or damaged")]
    BadHeader,
    /// The header is intact, but was made under another key.
    #[error("wrong key")]
    WrongKey,
    /// The header has a version or a flag that this release does not know.
    #[error("written in a newer format")]
    NewerFormat,
    /// The header gives the log's length, and the log is not whole.
    #[error("damaged or cut short at offset {offset}")]
    Unfinished {
        /// Where the last whole record ends.
        offset: u64,
    },
    /// Bytes that were once durable are missing or changed.
    #[error("{reason} at offset {offset}")]
    Tampered {
        /// Where the damage was found.
        offset: u64,
        /// What was found.
        reason: &'static str,
    },
    /// A record is longer than [`MAX_RECORD_LEN`](crate::MAX_RECORD_LEN).
    #[error("the record is too long")]
    TooLong,
    /// A write or sync failed before, so nothing later can be vouched for.
    #[error("an earlier write or sync failed")]
    Poisoned,
    /// The file failed.
    #[error(transparent)]
    Io(#[from] io::Error),
    /// The cipher failed.
    #[error(transparent)]
    Crypto(#[from] authcrypto::CryptoError),
}
