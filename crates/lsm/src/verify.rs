//! Reading every byte of every live file again, past all caches.

use crate::health::Health;
use crate::tree::Tree;
use crate::values::Tally;
use crate::version::{LogMeta, Manifest};
use crate::wal::CommitLog;
use crate::{Progress, Result};

/// What a verification read and found intact.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Verified {
    /// The number of files.
    pub files: u64,
    /// The total size of those files.
    pub bytes: u64,
    /// The number of entries in tables, with old versions and tombstones.
    pub entries: u64,
}

/// Verifies the MANIFEST, the logs, the tables and the value files. It fails at the first damage.
pub(crate) fn verify(
    log: &CommitLog,
    tree: &Tree,
    health: &Health,
    mut report: impl FnMut(Progress),
) -> Result<Verified> {
    let bytes = tree.with_manifest(Manifest::verify)?;
    let mut verified = Verified { files: 1, bytes, entries: 0 };
    verify_logs(log, tree, &mut verified)?;
    let version = tree.version();
    let total = verified.bytes + version.file_bytes + version.values.bytes();
    let mut pointers = Tally::new(&version.values);
    for table in version.tables() {
        health.check_readable()?;
        report(Progress { done: verified.bytes, total });
        table.verify_with(|sequence, pointer| pointers.add(sequence, pointer))?;
        verified.entries += table.meta.entries;
        verified.files += 1;
        verified.bytes += table.meta.size;
    }
    pointers.check_complete()?;
    for values in &version.values.files {
        health.check_readable()?;
        report(Progress { done: verified.bytes, total });
        values.file.verify()?;
        verified.files += 1;
        verified.bytes += values.meta.file.size();
    }
    report(Progress { done: total, total });
    Ok(verified)
}

fn verify_logs(log: &CommitLog, tree: &Tree, verified: &mut Verified) -> Result<()> {
    let open = log.readable_end()?;
    let is_live = |name| tree.with_manifest(|it| it.state.logs.iter().any(|log| log.name == name));
    for LogMeta { name, key, end } in tree.with_manifest(|manifest| manifest.state.logs.clone()) {
        let open_end = open.filter(|(open, _)| *open == name).map(|(_, end)| end);
        // A log that has no recorded end and is not the open one was created after this
        // verification began, so it is skipped.
        let Some(stop) = end.map(|(end, _)| end).or(open_end) else { continue };
        tree.directory().uncache(name);
        match tree.directory().read_log(name, &key, Some(stop), |_, _| Ok(())) {
            Ok(_) => {
                verified.files += 1;
                verified.bytes += stop.len;
            }
            // It may have been flushed and removed meanwhile.
            Err(_) if !is_live(name) => {}
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use crate::values::ValueFileMeta;
    use crate::version::Change;
    use crate::{Db, ErrorKind, Options, RootKey};

    /// Only a bug can make the count wrong, so no edit of a file reaches these checks.
    #[test]
    fn a_wrong_count_of_live_values_is_found_before_a_value_is_lost() {
        let calls: [fn(&Db) -> crate::Result<()>; 2] = [|db| db.verify().map(drop), Db::compact];
        for (call, error) in calls.into_iter().flat_map(|call| [(call, -1), (call, 1)]) {
            let dir = tempfile::tempdir().unwrap();
            let options = Options::default().memory_budget(8 << 20).separate_values(1);
            let db = Db::create(dir.path(), &RootKey::from_bytes([7; 32]), options).unwrap();
            db.put("key", [7; 1000]).and_then(|_| db.flush()).unwrap();
            let tree = db.engine().tree();
            let meta = tree.version().values.files.first().unwrap().meta.clone();
            let wrong = ValueFileMeta { live: meta.live.saturating_add_signed(error), ..meta };
            tree.install(vec![Change::PlaceValues(wrong)], |_| {}).unwrap();
            assert_eq!(call(&db).unwrap_err().kind(), ErrorKind::Tampered);
        }
    }
}
