//! The interface through which scans and merges read MemTables and tables.

use crate::Result;
use crate::key::Stamp;

/// A sorted source of versions, which is not used again after an error.
pub(crate) trait Cursor: Send + Sync {
    /// The current version, or `None` at the end.
    fn head(&self) -> Option<(&[u8], Stamp)>;

    /// The authenticated value of the head.
    fn value(&mut self) -> Result<&[u8]>;

    fn advance(&mut self) -> Result<()>;
}
