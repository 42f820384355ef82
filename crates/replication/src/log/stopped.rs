//! Looking at the Raft logs of a member that is not running.

use std::sync::Arc;

use lsm::storage::Storage;
use lsm::{Error, KeyFile};

use super::record::parse_name;
use super::segments::Shelf;

/// Whether `storage` lists a part of a Raft log.
pub fn has_logs(storage: &dyn Storage) -> bool {
    storage.list().is_ok_and(|files| files.iter().any(|file| parse_name(file).is_some()))
}

/// Authenticates all that a recovery would read of the Raft logs in `storage`, and returns the size
/// of each file. The caller holds the directory's lock.
///
/// # Errors
///
/// `Tampered` if a log is damaged or is under another key, `NewerFormat` and `Io`.
pub fn verify_logs(storage: Arc<dyn Storage>, key: &KeyFile) -> lsm::Result<Vec<u64>> {
    let shelf = Shelf::new(storage, &key.clone().into());
    let listed = shelf.list().map_err(|cause| Error::in_log("the Raft logs", cause.into()))?;
    let mut sizes = Vec::new();
    for (replica, numbers) in listed {
        let fail = |cause| Error::in_log(format_args!("{replica:016x}-*.raft"), cause);
        let log = shelf.scan(replica, &numbers).map_err(fail)?;
        sizes.extend(log.iter().flat_map(|log| &log.segments).map(|segment| segment.end.len));
    }
    Ok(sizes)
}
