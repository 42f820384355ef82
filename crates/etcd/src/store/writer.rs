//! The one thread that changes the history. It makes the edits that are waiting, has them all share
//! one sync and one witness round, and only then publishes them and answers.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use super::{Shared, View};
use crate::error::{self, Result, from_store};
use crate::history::{Edit, LeaseEvent, State};

const MAX_GROUP: usize = 512;
const TICK: Duration = Duration::from_millis(100);
/// Of one expired lease in one revision, and of all in one turn.
const EXPIRED_KEYS_AT_ONCE: usize = 4096;
const EXPIRED_LEASES_AT_ONCE: usize = 256;

/// Makes an edit, unless it is told why not, and returns how to answer once that is published.
pub(super) type Job = Box<dyn FnOnce(Result<&mut Writer>) -> Answer + Send>;
type Answer = Box<dyn FnOnce(Result<()>)>;

pub(super) struct Writer {
    shared: Arc<Shared>,
    state: State,
    /// What has been committed and not published.
    lease_events: Vec<LeaseEvent>,
    is_dirty: bool,
    last_tick: Instant,
    /// As of the last tick. Watches that are a moment behind get that long before the log is cleaned.
    compacted_before: i64,
    cleaned_bytes: usize,
}

impl Writer {
    pub fn new(shared: Arc<Shared>, state: State) -> Self {
        let (lease_events, last_tick) = (Vec::new(), Instant::now());
        Self {
            shared,
            state,
            lease_events,
            is_dirty: false,
            last_tick,
            compacted_before: state.compacted,
            cleaned_bytes: 0,
        }
    }

    pub fn run(mut self, queue: &Receiver<Job>) {
        let mut has_chores = false;
        loop {
            match queue.recv_timeout(if has_chores { Duration::ZERO } else { TICK }) {
                Ok(first) => {
                    self.serve([first].into_iter().chain(queue.try_iter()).take(MAX_GROUP))
                }
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return,
            }
            // The clock is the host's, and may go back.
            let is_due = self.last_tick.elapsed() >= TICK || self.last_tick > Instant::now();
            if is_due || has_chores {
                has_chores = self.do_chores(is_due).unwrap_or(false);
            }
        }
    }

    fn serve(&mut self, jobs: impl Iterator<Item = Job>) {
        // While earlier edits cannot be published, refusing is better than leaving more in doubt.
        if let Err(refusal) = self.publish_if_dirty() {
            return jobs.for_each(|job| job(Err(refusal.clone()))(Ok(())));
        }
        let answers: Vec<_> = jobs.map(|job| job(Ok(self))).collect();
        let is_in_doubt = self.is_dirty;
        let published =
            self.publish().map_err(|cause| if is_in_doubt { error::timed_out() } else { cause });
        answers.into_iter().for_each(|answer| answer(published.clone()));
    }

    pub fn edit<T>(&mut self, work: impl FnOnce(&mut Edit<'_>) -> Result<T>) -> Result<(T, i64)> {
        let mut edit = Edit::begin(&self.shared.db, &self.shared.keyspaces, self.state)?;
        let output = work(&mut edit)?;
        let (state, keys, lease_event) = edit.commit()?;
        self.is_dirty |= state != self.state || lease_event.is_some();
        self.state = state;
        self.lease_events.extend(lease_event);
        self.shared.recent.write().add(state.revision, keys);
        Ok((output, state.revision))
    }

    fn publish_if_dirty(&mut self) -> Result<()> {
        if self.is_dirty { self.publish() } else { Ok(()) }
    }

    /// Even if nothing has changed, as a failed comparison or a refusal must not be stale either.
    fn publish(&mut self) -> Result<()> {
        let db = &self.shared.db;
        match db.is_witnessed() {
            true => db.confirm().wait(),
            false if self.is_dirty => db.sync(),
            false => Ok(()),
        }
        .map_err(from_store)?;
        if std::mem::take(&mut self.is_dirty) {
            self.shared.leases.lock().apply(self.lease_events.drain(..));
            self.shared.view.send_replace(self.view());
        }
        Ok(())
    }

    fn view(&self) -> Arc<View> {
        Arc::new(View { snapshot: self.shared.db.snapshot(), state: self.state })
    }

    /// Expires leases and cleans, a little at a time. Says whether more is waiting.
    fn do_chores(&mut self, is_tick: bool) -> Result<bool> {
        if is_tick {
            self.tick()?;
        }
        let expired = self.shared.leases.lock().expired(EXPIRED_LEASES_AT_ONCE);
        for &id in &expired {
            self.edit(|edit| edit.revoke(id, EXPIRED_KEYS_AT_ONCE, |_| Ok(())))?;
        }
        if !self.state.is_clean {
            self.cleaned_bytes += self.edit(|edit| edit.clean())?.0;
        }
        self.publish_if_dirty()?;
        if self.state.is_clean && self.cleaned_bytes > 0 {
            self.shared
                .keyspaces
                .reclaim(self.state.uncleaned, std::mem::take(&mut self.cleaned_bytes));
        }
        Ok(!expired.is_empty() || !self.state.is_clean)
    }

    fn tick(&mut self) -> Result<()> {
        self.last_tick = Instant::now();
        // A failure wakes the watches, which then end.
        self.shared
            .db
            .health()
            .inspect_err(|_| self.shared.view.send_modify(|_| {}))
            .map_err(from_store)?;
        self.publish_if_dirty()?;
        // An old snapshot would keep the old versions of the store's other keyspaces.
        self.shared.view.send_if_modified(|view| {
            *view = self.view();
            false
        });

        let State { revision, compacted, discarded, .. } = self.state;
        let horizon = std::mem::replace(&mut self.compacted_before, compacted);
        if horizon > discarded && self.state.is_clean {
            self.edit(|edit| {
                (edit.state.discarded, edit.state.is_clean) = (horizon, false);
                Ok(())
            })?;
        }
        if let Some(keep) =
            self.shared.settings.keep_revisions.and_then(|keep| i64::try_from(keep).ok())
            && revision - keep > compacted.max(0).saturating_add(keep / 10)
        {
            self.edit(|edit| edit.compact(revision - keep))?;
        }
        Ok(())
    }
}
