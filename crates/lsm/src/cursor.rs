//! The interface through which scans and merges read MemTables and tables.

use crate::Result;
use crate::key::{Sequence, Stamp};
use crate::pointer::{Pointer, Value};

/// A sorted source of versions, which is not used again after an error.
pub(crate) trait Cursor: Send + Sync {
    /// The current version, or `None` at the end.
    fn head(&self) -> Option<(&[u8], Stamp)>;

    /// The authenticated value of the head, or its pointer.
    fn value(&mut self) -> Result<Value<&[u8]>>;

    /// Visits the pointers that come soon after the head, and that no earlier call has visited.
    fn look_ahead(
        &mut self,
        _visit: &mut dyn FnMut(Sequence, Pointer) -> Result<()>,
    ) -> Result<()> {
        Ok(())
    }

    fn advance(&mut self) -> Result<()>;
}
