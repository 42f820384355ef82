//! What can go wrong with a log.

use std::io;

/// Why a log could not be read or written.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The header is short or fails its checksum. The cause is either damage or a crash while the
    /// log was being created.
    #[error("the header is missing or damaged")]
    BadHeader,
    /// The header is intact, but was made under another key.
    #[error("wrong key")]
    WrongKey,
    /// The header has a version or a flag that this release does not know.
    #[error("written in a newer format")]
    NewerFormat,
    /// The log is shorter than its header says, or is damaged before that length.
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
    /// An earlier write or sync failed, so the log takes nothing more.
    #[error("an earlier write or sync failed")]
    Poisoned,
    /// Reading, writing or syncing the file failed.
    #[error(transparent)]
    Io(#[from] io::Error),
    /// The cipher failed.
    #[error(transparent)]
    Crypto(#[from] authcrypto::CryptoError),
}
