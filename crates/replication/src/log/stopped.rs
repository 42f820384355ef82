//! Looking at the Raft logs of a member that is not running.

use std::sync::Arc;

use hashchain::{HEADER_LEN, Reader};
use lsm::storage::Storage;
use lsm::{Error, KeyFile};

use super::record::{file_name, parse_name};
use super::segments::Shelf;

/// Whether `file` is named as a part of a Raft log.
pub fn is_log_file(file: &str) -> bool {
    parse_name(file).is_some()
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
        for name in numbers.iter().map(|&number| file_name(replica, number)) {
            check_header(&shelf, &name).map_err(|cause| Error::in_log(&name, cause))?;
        }
        let fail = |cause| Error::in_log(format_args!("{replica:016x}-*.raft"), cause);
        let log = shelf.scan(replica, &numbers).map_err(fail)?;
        sizes.extend(log.iter().flat_map(|log| &log.segments).map(|segment| segment.end.len));
    }
    Ok(sizes)
}

/// A member passes over a newest file without a header, as a crash may leave one. But a crash leaves
/// it short or blank, so anything else is damage.
fn check_header(shelf: &Shelf, name: &str) -> Result<(), hashchain::Error> {
    let mut header = [0; HEADER_LEN];
    let is_whole = shelf.storage.open(name)?.read_at(0, &mut header)? >= HEADER_LEN;
    match is_whole && header != [0; HEADER_LEN] {
        true => Reader::open(&header[..], &shelf.key, name, None).map(drop),
        false => Ok(()),
    }
}
