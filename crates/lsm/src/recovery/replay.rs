//! Reading the write-ahead logs back: once to verify them and find their ends, and once to apply
//! them. The second pass stops at the ends that the first found, so the host cannot change its
//! story in between.

use std::sync::atomic::Ordering::{Acquire, Release};

use crate::codec::Decoder;
use crate::engine::Engine;
use crate::key::Sequence;
use crate::memtable::Footprint;
use crate::storage::Directory;
use crate::version::{Log, State};
use crate::write::Commit;
use crate::{Error, ErrorKind, Result};

/// Notes each log's end in `state`. Returns the last sequence number, and the bytes of torn tail.
pub(super) fn find_ends(directory: &Directory, state: &mut State) -> Result<(Sequence, u64)> {
    let (mut last, mut torn_bytes) = (state.flushed, 0);
    for log in &mut state.logs {
        let gap = || Error::tampered(log.name, 0, "commits are missing");
        let (end, torn) = for_each_commit(directory, log, state.flushed, |commit| {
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

/// Passes over the commits up to `flushed`, which tables hold.
fn for_each_commit(
    directory: &Directory,
    log: &Log,
    flushed: Sequence,
    mut visit: impl FnMut(&Commit<'_>) -> Result<()>,
) -> Result<(hashchain::End, u64)> {
    directory.read_log(log.name, &log.key, log.end.map(|(end, _)| end), |record| {
        let mut input = Decoder(record);
        while !input.is_empty() {
            let commit = Commit::decode(&mut input).ok_or_else(|| Error::newer_format(log.name))?;
            if commit.first > flushed {
                visit(&commit)?;
            }
        }
        Ok(())
    })
}

fn too_large_to_hold(cause: Error) -> Error {
    if !cause.is_out_of_space() {
        return cause;
    }
    let what = "the log fits neither the disk nor this memory budget; open the store with the \
                budget and host memory that it had, or free some disk";
    cause.leading_to(ErrorKind::OutOfSpace, what)
}

impl Engine {
    /// Applies the logs to MemTables. Unless the store is read-only, all but two are flushed, which
    /// is needed only if the logs were written under a larger budget.
    pub(super) fn replay(&self, logs: &[Log], make_room: impl Fn() -> Result<()>) -> Result<()> {
        let (directory, flushed) = (&self.tables.directory, self.visible.load(Acquire));
        let apply = |commit: &Commit<'_>| match self.replay_commit(commit) {
            Err(cause) if cause.is_out_of_space() => {
                make_room().and_then(|()| self.replay_commit(commit)).map_err(too_large_to_hold)
            }
            applied => applied,
        };
        logs.iter().try_for_each(|log| for_each_commit(directory, log, flushed, apply).map(drop))
    }

    /// Applies a log for as far as it is intact, and makes that visible.
    pub(crate) fn replay_what_is_intact(&self, log: &Log) -> Result<()> {
        let apply = |commit: &Commit<'_>| {
            if commit.first != self.visible.load(Acquire) + 1 {
                return Err(Error::tampered(log.name, 0, "commits are missing"));
            }
            self.replay_commit(commit).map(|()| _ = self.visible.fetch_add(commit.count, Release))
        };
        for_each_commit(&self.tables.directory, log, self.visible.load(Acquire), apply).map(drop)
    }

    fn replay_commit(&self, commit: &Commit<'_>) -> Result<()> {
        let footprint = Footprint::of(commit.operations());
        if !self.view.load().active.has_room(footprint) {
            self.set_aside(footprint)?;
        }
        self.apply(&self.view.load().active, commit)
    }

    /// Flushes every MemTable on this thread. The MANIFEST is detached, so no log is rotated.
    pub(super) fn flush_all(&self) -> Result<()> {
        while self.flush_oldest()? {}
        if self.view.load().active.last_sequence().is_some() {
            self.set_aside(Footprint::default())?;
            self.flush_oldest()?;
        }
        Ok(())
    }

    fn set_aside(&self, first: Footprint) -> Result<()> {
        if !self.config.read_only && !self.view.load().frozen.is_empty() {
            self.with_room(|| self.flush_oldest())?;
        }
        let next = self.new_memtable(first)?;
        self.install(Vec::new(), |view| view.freeze(next))?;
        if !self.config.read_only {
            return Ok(());
        }
        let held: usize = self.view.load().memtables().map(|memtable| memtable.size()).sum();
        if held > self.config.memory_budget / 4 * 3 {
            let message = "the store was not closed, and its log is too large to read within the \
                           memory budget; raise that, or open the store for writing once";
            return Err(Error::new(ErrorKind::OutOfMemory, message));
        }
        Ok(())
    }
}
