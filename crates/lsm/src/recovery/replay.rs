//! Reading the write-ahead logs back: once to verify them and find their ends, and once to apply
//! them. The second reading stops at the ends that the first found, so the host cannot swap in
//! other contents in between.

use crate::batch::Commit;
use crate::compaction::Flusher;
use crate::config::Config;
use crate::key::Sequence;
use crate::memtable::Footprint;
use crate::storage::Directory;
use crate::table::TableContext;
use crate::tree::Tree;
use crate::values::LogSource;
use crate::version::{LogMeta, State};
use crate::{Error, ErrorKind, Result, Suite};

/// Notes each log's end in `state`. Returns the last sequence number, and the bytes of torn tail.
pub(super) fn find_ends(directory: &Directory, state: &mut State) -> Result<(Sequence, u64)> {
    let mut last = state.flushed;
    let suite = state.identity.suite;
    let mut torn_bytes = 0;
    for log in &mut state.logs {
        let gap = || Error::tampered(log.name, 0, "commits are missing");
        let (end, torn) = for_each_commit(directory, suite, log, state.flushed, |commit| {
            last = (commit.first == last + 1).then_some(last + commit.count).ok_or_else(gap)?;
            Ok(())
        })?;
        if log.end.is_some_and(|recorded| recorded != (end, last)) {
            return Err(gap());
        }
        log.end = Some((end, last));
        torn_bytes += torn;
    }
    Ok((last, torn_bytes))
}

/// Visits the commits of `log` after `flushed`. Tables hold the earlier ones.
fn for_each_commit(
    directory: &Directory,
    suite: Suite,
    log: &LogMeta,
    flushed: Sequence,
    mut visit: impl FnMut(&Commit<'_>) -> Result<()>,
) -> Result<(hashchain::End, u64)> {
    let stop = log.end.map(|(end, _)| end);
    LogSource { directory, suite, name: log.name, key: &log.key, stop }
        .for_each_commit(|commit| if commit.first > flushed { visit(commit) } else { Ok(()) })
}

fn too_large_to_hold(cause: Error) -> Error {
    if !cause.is_out_of_space() {
        return cause;
    }
    let what = "the log fits neither the disk nor this memory budget; open the store with the \
                budget and host memory that it had, or free some disk";
    cause.leading_to(ErrorKind::OutOfSpace, what)
}

/// Applies logs to the MemTables of a store that is being opened.
pub(crate) struct Replay<'a> {
    config: &'a Config,
    flusher: &'a Flusher,
    tree: &'a Tree,
}

impl<'a> Replay<'a> {
    pub(crate) fn new(config: &'a Config, flusher: &'a Flusher, tree: &'a Tree) -> Self {
        Self { config, flusher, tree }
    }

    /// Applies `logs`, whose ends are known. Unless the store is read-only, all but two MemTables
    /// are flushed, which is needed only if the logs were written under a larger budget.
    /// `make_room` is called if such a flush finds the disk full.
    pub(crate) fn all(&self, logs: &[LogMeta], make_room: impl Fn() -> Result<()>) -> Result<()> {
        let TableContext { directory, suite, .. } = &**self.tree.table_context();
        let flushed = self.tree.visible();
        let apply = |commit: &Commit<'_>| match self.apply(commit) {
            Err(cause) if cause.is_out_of_space() => {
                make_room().and_then(|()| self.apply(commit)).map_err(too_large_to_hold)
            }
            applied => applied,
        };
        logs.iter()
            .try_for_each(|log| for_each_commit(directory, *suite, log, flushed, apply).map(drop))
    }

    /// Applies a log for as far as it is intact, and makes that visible.
    pub(crate) fn what_is_intact(&self, log: &LogMeta) -> Result<()> {
        let apply = |commit: &Commit<'_>| {
            let visible = self.tree.visible();
            if commit.first != visible + 1 {
                return Err(Error::tampered(log.name, 0, "commits are missing"));
            }
            self.apply(commit)?;
            self.tree.set_visible(visible + commit.count);
            Ok(())
        };
        let TableContext { directory, suite, .. } = &**self.tree.table_context();
        for_each_commit(directory, *suite, log, self.tree.visible(), apply).map(drop)
    }

    fn apply(&self, commit: &Commit<'_>) -> Result<()> {
        let footprint = Footprint::of(commit.operations());
        if !self.tree.view().active.has_room(footprint) {
            self.flusher.freeze_without_log(footprint)?;
            self.check_memory()?;
        }
        // A log that another process left may have a torn tail, or pages that no sync will write.
        // So nothing points into it, and the flush writes its values anew.
        self.tree.apply(&self.tree.view().active, commit, std::iter::empty())
    }

    /// A read-only store flushes nothing, so its MemTables may outgrow the budget.
    fn check_memory(&self) -> Result<()> {
        let held: usize = self.tree.view().memtables().map(|memtable| memtable.size()).sum();
        if self.config.read_only && held > self.config.memory_budget / 4 * 3 {
            let message = "the store was not closed, and its log is too large to read within the \
                           memory budget; raise that, or open the store for writing once";
            return Err(Error::new(ErrorKind::OutOfMemory, message));
        }
        Ok(())
    }
}
