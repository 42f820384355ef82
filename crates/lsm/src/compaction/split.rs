//! Splitting one merge by keys into parts that run side by side, as RocksDB's subcompactions do.

use std::thread;

use super::plan::Rewrite;
use crate::Result;
use crate::key::KeyRange;
use crate::space::Limits;
use crate::version::bytes;

/// Returns at most `most` ranges that hold all keys between them, and about equal shares of `plan`.
pub(super) fn ranges(plan: &Rewrite, limits: Limits, most: usize) -> Result<Vec<KeyRange>> {
    let all = KeyRange::all();
    // Smaller parts would make smaller tables.
    let least = limits.table.max(4 * limits.tiny_table).max(1);
    let count = (bytes(plan.tables()) / least).min(most as u64);
    // The keys of the other runs are taken to be spread as those of the largest are.
    let Some(run) = plan.inputs.iter().max_by_key(|run| bytes(&run.tables)) else {
        return Ok(vec![all]);
    };
    let whole = bytes(&run.tables);
    let mut cuts = vec![all.start];
    let mut before = 0;
    let mut goals = (1..count).map(|part| whole / count * part).peekable();
    for table in &run.tables {
        let after = before + table.weight();
        while let Some(goal) = goals.next_if(|&goal| goal < after) {
            // A cut between two tables adds no table, so it is worth a somewhat uneven share.
            cuts.push(match whole / count / 4 {
                slack if goal - before <= slack => table.meta.range.start.clone(),
                slack if after - goal <= slack => table.meta.range.end.clone(),
                _ => table.key_near((goal - before) as f64 / table.weight() as f64)?,
            });
        }
        before = after;
    }
    cuts.push(all.end);
    cuts.sort();
    cuts.dedup();
    Ok(cuts.iter().zip(cuts.iter().skip(1)).map(|(start, end)| KeyRange::new(start, end)).collect())
}

/// Does `work` for each of `parts` on a new thread, and returns the results in order. The caller's
/// thread does `own_work` for the first part, and for any whose thread cannot be started.
pub(super) fn side_by_side<P: Sync, T: Send>(
    parts: &[P],
    has_threads: bool,
    work: impl Fn(&P) -> T + Sync,
    mut own_work: impl FnMut(&P) -> T,
) -> Vec<T> {
    thread::scope(|scope| {
        let work = &work;
        let spawn = |(number, part)| {
            let thread = thread::Builder::new().name("lsm-merge".into());
            (has_threads && number > 0)
                .then(|| thread.spawn_scoped(scope, move || work(part)).ok())?
        };
        let threads: Vec<_> = parts.iter().enumerate().map(spawn).collect();
        let finish = |(part, thread): (_, Option<thread::ScopedJoinHandle<'_, T>>)| match thread {
            Some(thread) => thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
            None => own_work(part),
        };
        parts.iter().zip(threads).map(finish).collect()
    })
}
