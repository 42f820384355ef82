//! The store's own work: expiring leases, compacting, and cleaning. Each is done a bounded piece at
//! a time. One that fails is logged, counted and tried again, and holds up none of the others.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::writer::{MAX_GROUP, MAX_GROUP_TIME, Writer};
use crate::error::Result;
use crate::history::State;

pub(super) const TICK: Duration = Duration::from_millis(100);
/// A lease that could not be deleted is tried again after this long.
const LEASE_RETRY: Duration = Duration::from_secs(1);
/// Failures are logged at most this often.
const LOG_INTERVAL: Duration = Duration::from_secs(10);

pub(super) struct Chores {
    last_tick: Instant,
    last_logged: Option<Instant>,
    has_more: bool,
    /// As of the last tick. Watches that are a moment behind get that long before the log is cleaned.
    compacted_before: i64,
    cleaned_bytes: usize,
}

impl Chores {
    pub fn new(state: State) -> Self {
        Self {
            last_tick: Instant::now(),
            last_logged: None,
            has_more: false,
            compacted_before: state.compacted,
            cleaned_bytes: 0,
        }
    }

    /// Whether the last turn has left work that need not wait for the next tick.
    pub fn has_more(&self) -> bool {
        self.has_more
    }

    /// Does a piece of each chore, if any is due.
    pub fn take_turn(&mut self, writer: &mut Writer) {
        // The clock is the host's, and may go back.
        let is_tick = self.last_tick.elapsed() >= TICK || self.last_tick > Instant::now();
        if !std::mem::take(&mut self.has_more) && !is_tick {
            return;
        }
        if is_tick {
            self.last_tick = Instant::now();
            // A failure that lasts wakes the watches, which then end.
            if writer.shared.check_leader().is_err() && writer.shared.db.lasting_health().is_err() {
                writer.shared.view.send_modify(|_| {});
            }
        }
        // The chores go by what is published, so all that has been committed must be.
        if self.attempt(writer, "publishing", |_, writer| writer.refresh_view()).is_none() {
            return;
        }
        if is_tick {
            self.attempt(writer, "compacting", Self::compact);
        }
        let has_leases = self.expire_leases(writer);
        // On a full disk cleaning waits for the next tick, so that merges keep up with its deletes.
        let has_history = self.attempt(writer, "cleaning", Self::clean) == Some(true)
            && !writer.shared.is_out_of_space();
        if self.attempt(writer, "publishing", |_, writer| writer.publish_if_dirty()).is_none() {
            return;
        }
        self.has_more =
            has_history || (has_leases && writer.shared.leases.lock().first_due().is_some());
        if writer.state.is_clean && self.cleaned_bytes > 0 {
            let cleaned = std::mem::take(&mut self.cleaned_bytes);
            writer.shared.keyspaces.reclaim(writer.state.uncleaned, cleaned);
        }
    }

    /// Says whether it has got anywhere.
    fn expire_leases(&mut self, writer: &mut Writer) -> bool {
        let start = Instant::now();
        let mut has_progressed = false;
        for _ in 0..MAX_GROUP {
            let Some(id) = writer.shared.leases.lock().first_due() else { break };
            let expire = |_: &mut Self, writer: &mut Writer| writer.edit(|edit| edit.expire(id));
            let outcome = self.attempt(writer, "expiring a lease", expire);
            // One that has more keys goes to the end of the line. One that is gone stays listed
            // until that is published.
            let pause = match outcome {
                Some((false, _)) => Duration::ZERO,
                Some((true, _)) | None => LEASE_RETRY,
            };
            writer.shared.leases.lock().postpone(id, pause);
            has_progressed |= outcome.is_some();
            if start.elapsed() >= MAX_GROUP_TIME {
                break;
            }
        }
        has_progressed
    }

    fn compact(&mut self, writer: &mut Writer) -> Result<()> {
        let State { revision, compacted, discarded, is_clean, .. } = writer.state;
        let horizon = std::mem::replace(&mut self.compacted_before, compacted);
        if horizon > discarded && is_clean {
            writer.edit(|edit| {
                edit.state.discarded = horizon;
                edit.state.is_clean = false;
                Ok(())
            })?;
        }
        let keep = writer.shared.settings.keep_revisions.and_then(|keep| i64::try_from(keep).ok());
        if let Some(keep) = keep
            && revision - keep > compacted.max(0).saturating_add(keep / 10)
        {
            writer.edit(|edit| edit.compact(revision - keep))?;
        }
        Ok(())
    }

    /// Says whether more is left to clean.
    fn clean(&mut self, writer: &mut Writer) -> Result<bool> {
        if !writer.state.is_clean {
            self.cleaned_bytes += writer.edit(|edit| edit.clean())?.0;
        }
        Ok(!writer.state.is_clean)
    }

    fn attempt<T>(
        &mut self,
        writer: &mut Writer,
        chore: &'static str,
        work: impl FnOnce(&mut Self, &mut Writer) -> Result<T>,
    ) -> Option<T> {
        let outcome = work(self, writer);
        if let Err(failure) = &outcome {
            writer.shared.chore_failures.fetch_add(1, Relaxed);
            if self.last_logged.is_none_or(|last| last.elapsed() >= LOG_INTERVAL) {
                self.last_logged = Some(Instant::now());
                tracing::warn!(
                    chore,
                    cause = failure.message(),
                    "a chore failed, and will be tried again"
                );
            }
        }
        outcome.ok()
    }
}
