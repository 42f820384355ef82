//! Reading every byte of every live file again, past all caches.

use std::sync::Arc;

use crate::engine::Engine;
use crate::version::{self, Log};
use crate::{Progress, Result, Verified};

impl Engine {
    pub(crate) fn verify(&self, mut report: impl FnMut(Progress)) -> Result<Verified> {
        self.read(|| {
            let mut verified =
                Verified { files: 1, bytes: self.manifest.lock().verify()?, entries: 0 };
            self.verify_logs(&mut verified)?;
            let version = Arc::clone(&self.view.load().version);
            let total = verified.bytes + version::bytes(version.tables());
            for table in version.tables() {
                self.check_readable()?;
                report(Progress { done: verified.bytes, total });
                table.verify()?;
                verified.entries += table.meta.entries;
                verified.files += 1;
                verified.bytes += table.meta.size;
            }
            report(Progress { done: total, total });
            Ok(verified)
        })
    }

    fn verify_logs(&self, verified: &mut Verified) -> Result<()> {
        let open = self.wal.lock().as_ref().map(|wal| (wal.log.name, wal.writer.end()));
        // There, a log's end is only in this process until it is synced.
        if self.config.is_remote && open.is_some() {
            self.sync_log()?;
        }
        let logs = self.manifest.lock().state.logs.clone();
        for Log { name, key, end } in logs {
            let open_end = open.filter(|(open, _)| *open == name).map(|(_, end)| end);
            // A log with neither end was begun just now, after this verification was.
            let Some(stop) = end.map(|(end, _)| end).or(open_end) else { continue };
            self.tables.directory.uncache(name);
            match self.tables.directory.read_log(name, &key, Some(stop), |_| Ok(())) {
                Ok(_) => {
                    verified.files += 1;
                    verified.bytes += stop.len;
                }
                // It may have been flushed and removed meanwhile.
                Err(_) if self.manifest.lock().state.logs.iter().all(|log| log.name != name) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}
