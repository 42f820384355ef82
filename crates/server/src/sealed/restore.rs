//! Restoring a backup that the owner sends while the server is sealed.
//!
//! The engine reads the backup as one file, on the thread of the unsealing. Each read that misses the
//! last piece ends the owner's call with the offset that is wanted, and the next call brings the bytes.
//! The engine authenticates them, as it does any other backup.

use std::io;
use std::sync::{Arc, OnceLock};

use lsm::backup::{Archive, Restore};
use lsm::storage::{ReadFile, Storage};
use lsm::{Db, Heartbeat, KeyFile, Options};
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};

/// A catalog takes several times its length in memory, before it can be authenticated.
const BUDGET_PER_CATALOG_BYTE: usize = 16;

/// A backup that must be restored in place of an open.
pub struct Restoration {
    pub(super) restore: Restore,
    /// The backup must satisfy these.
    pub(super) expected: Vec<Heartbeat>,
    archive: Arc<Upload>,
    /// A heartbeat of the restored store, once there is one.
    pub(super) outcome: Arc<OnceLock<Heartbeat>>,
}

/// The engine waits for the bytes from `offset`.
pub(super) struct Wanted {
    pub offset: u64,
    pub piece: oneshot::Sender<Vec<u8>>,
}

/// The archive at the other end of the connection.
struct Upload {
    wanted: mpsc::Sender<Wanted>,
    /// The last piece, and its offset.
    last: Mutex<(u64, Vec<u8>)>,
}

impl Restoration {
    /// Also returns what it asks the owner for. If that is dropped, the restore fails.
    pub(super) fn new(restore: Restore) -> (Self, mpsc::Receiver<Wanted>) {
        let (wanted, requests) = mpsc::channel(1);
        let archive = Arc::new(Upload { wanted, last: Mutex::default() });
        (Self { restore, expected: Vec::new(), archive, outcome: Arc::default() }, requests)
    }

    /// Restores the backup into `target`, under `key`, and opens it. This blocks.
    ///
    /// # Errors
    ///
    /// The outer error is for a `target` with Raft logs, one of which may be the last copy of a write.
    /// The inner ones are those of [`Backups::restore`](lsm::backup::Backups::restore).
    pub fn run(
        self,
        target: Arc<dyn Storage>,
        key: &KeyFile,
        options: Options,
    ) -> io::Result<lsm::Result<Db>> {
        if replication::has_logs(&*target) {
            return Err(io::Error::other(format!(
                "{} has the Raft logs of a cluster's member; restore into an empty directory",
                target.label()
            )));
        }
        let Self { restore, expected, archive, outcome } = self;
        let options = expected.into_iter().fold(options, Options::also_expect);
        let run = || {
            let most = (options.budget()? / BUDGET_PER_CATALOG_BYTE) as u64;
            let backups = Archive::read_from(archive, "the owner's backup".into(), most)?;
            let db = backups.restore(target, key, options, restore.number(1), |_| {})?;
            let heartbeat = db.heartbeat()?;
            outcome.get_or_init(|| heartbeat);
            tracing::info!("restored the owner's backup");
            Ok(db)
        };
        Ok(run())
    }
}

impl ReadFile for Upload {
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<usize> {
        let mut last = self.last.lock();
        let (start, bytes) = &mut *last;
        if offset.checked_sub(*start).is_none_or(|skipped| skipped >= bytes.len() as u64) {
            let gone = || io::Error::new(io::ErrorKind::ConnectionAborted, "the owner has left");
            let (piece, arrival) = oneshot::channel();
            self.wanted.blocking_send(Wanted { offset, piece }).map_err(|_| gone())?;
            *bytes = arrival.blocking_recv().map_err(|_| gone())?;
            *start = offset;
        }
        io::Read::read(&mut bytes.get((offset - *start) as usize..).unwrap_or_default(), buffer)
    }

    fn sync(&self) -> io::Result<()> {
        Ok(())
    }
}
