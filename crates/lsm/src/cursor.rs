//! The interface through which scans and merges read MemTables and tables.

use crate::Result;
use crate::key::Stamp;
use crate::pointer::Value;

/// A sorted source of versions, which is not used again after an error.
pub(crate) trait Cursor: Send + Sync {
    /// The current version, or `None` at the end.
    fn head(&self) -> Option<(&[u8], Stamp)>;

    /// The authenticated value of the head, or its pointer.
    fn value(&mut self) -> Result<Value<&[u8]>>;

    fn advance(&mut self) -> Result<()>;
}
