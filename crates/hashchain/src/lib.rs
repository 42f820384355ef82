//! A sealed, chained, append-only log of records.
//!
//! A log is a header and then frames. Each frame is sealed at its position, covers the tag of the
//! frame before, and says how much of the log was known to be synced when it was written. It also
//! verifies alone, so a reader can find frames again behind damage and tell two cases apart:
//!
//! - damage below a later frame's sync mark was once durable, and is [`Error::Tampered`];
//! - damage above all marks is a torn tail, which a crash may leave, and is dropped.
//!
//! A log whose [`End`] is known, or whose header gives its length, may have no damage at all.
//!
//! A record may have *attachments*. Each is one frame of the chain, just before the record's own,
//! and can later be read alone.

mod attachment;
mod error;
mod frame;
mod header;
mod reader;
mod writer;

use std::io;

pub use attachment::Attachments;
pub use error::Error;
pub use header::{HEADER_LEN, closed_len};
pub use reader::{Entry, Reader};
pub use writer::{Syncer, Writer, write_closed};

/// The longest record, in bytes.
pub const MAX_RECORD_LEN: usize = 256 << 20;
/// The longest attachment, in bytes.
pub const MAX_ATTACHMENT_LEN: usize = 17 << 20;

/// A new file that grows at its end. One thread appends while another may sync.
pub trait AppendFile: Send + Sync {
    /// Hands all of `bytes` to the operating system. Remote storage may instead hold them until the
    /// next sync. After an error the file is not used again.
    ///
    /// # Errors
    ///
    /// Returns the storage's error. Any part of `bytes` may have been written.
    fn append(&self, bytes: &[u8]) -> io::Result<()>;

    /// Makes durable all that was appended before the call.
    ///
    /// # Errors
    ///
    /// Returns the storage's error. What was appended since the last successful sync may be lost,
    /// even if a later sync succeeds.
    fn sync(&self) -> io::Result<()>;

    /// Hints that a sync will follow, so that the storage can begin to write what it has been given.
    /// This makes nothing durable.
    ///
    /// # Errors
    ///
    /// Returns the storage's error, which means the same as one from [`sync`](Self::sync).
    fn begin_sync(&self) -> io::Result<()> {
        Ok(())
    }
}

/// The point at which a record ends. Each tag covers the one before, so this identifies all of the
/// log up to that point.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct End {
    /// The log's length in bytes.
    pub len: u64,
    /// The tag of the last frame.
    pub tag: authcrypto::Tag,
}
