//! The one thread that changes the history. It makes the edits that are waiting, has them all share
//! one sync and one witness round, and only then publishes them and answers. Clients take turns,
//! and the store's own chores get one after each group.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use rpc::{Party, RoundRobin};

use super::chores::{Chores, TICK};
use super::{Shared, View};
use crate::error::{self, Result, from_store};
use crate::history::{Edit, LeaseEvent, State, undo};

/// A group, or a turn of chores, takes no further edit after so many, or after so long.
pub(super) const MAX_GROUP: usize = 512;
pub(super) const MAX_GROUP_TIME: Duration = Duration::from_millis(50);

/// Makes an edit, unless it is told why not, and returns how to answer once that is published.
pub(super) type Job = Box<dyn FnOnce(Result<&mut Writer>) -> Answer + Send>;
type Answer = Box<dyn FnOnce(Result<()>)>;

pub(super) struct Writer {
    pub shared: Arc<Shared>,
    pub state: State,
    /// What has been committed and not published.
    lease_events: Vec<LeaseEvent>,
    is_dirty: bool,
}

impl Writer {
    pub fn new(shared: Arc<Shared>, state: State) -> Self {
        Self { shared, state, lease_events: Vec::new(), is_dirty: false }
    }

    pub fn run(mut self, arrivals: &Receiver<(Party, Job)>) {
        let mut chores = Chores::new(self.state);
        let mut waiting = RoundRobin::default();
        loop {
            let is_idle = waiting.is_empty() && !chores.has_more();
            match arrivals.recv_timeout(if is_idle { TICK } else { Duration::ZERO }) {
                Ok((party, job)) => _ = waiting.push(party, job),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return,
            }
            if !waiting.is_empty() {
                let start = Instant::now();
                let mut is_first = true;
                let group = std::iter::from_fn(|| {
                    arrivals.try_iter().for_each(|(party, job)| _ = waiting.push(party, job));
                    let has_time =
                        std::mem::take(&mut is_first) || start.elapsed() < MAX_GROUP_TIME;
                    has_time.then(|| waiting.pop())?
                });
                self.serve(group.take(MAX_GROUP));
            }
            chores.take_turn(&mut self);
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
        self.undo_unfinished()?;
        let mut edit = Edit::begin(&self.shared.db, &self.shared.keyspaces, self.state)?;
        let output = work(&mut edit);
        // A commit that succeeds replaces this state. Otherwise its pieces are undone before
        // anything else is written.
        self.state.is_unfinished = edit.has_pieces;
        let output = output?;
        let before = edit.before;
        let (state, changes, lease_event) = edit.commit()?;
        self.is_dirty |= state != before || lease_event.is_some();
        self.state = state;
        self.lease_events.extend(lease_event);
        self.shared.recent.write().add(state.revision, changes);
        Ok((output, state.revision))
    }

    fn undo_unfinished(&mut self) -> Result<()> {
        if self.state.is_unfinished {
            self.state = undo(&self.shared.db, &self.shared.keyspaces, self.state)?;
        }
        Ok(())
    }

    pub fn publish_if_dirty(&mut self) -> Result<()> {
        if self.is_dirty || self.state.is_unfinished { self.publish() } else { Ok(()) }
    }

    /// With witnesses it runs a round even if nothing has changed, because a failed comparison or a
    /// refusal must not be stale either.
    fn publish(&mut self) -> Result<()> {
        // Without room to undo, the view still moves on, as an old one would keep disk in use.
        self.undo_unfinished()
            .or_else(|it| if error::is_no_space(&it) { Ok(()) } else { Err(it) })?;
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

    /// Replaces the published snapshot by a new one of the same history, and wakes no one. An old
    /// snapshot would keep the old versions of the store's other keyspaces.
    pub fn refresh_view(&mut self) -> Result<()> {
        self.publish_if_dirty()?;
        self.shared.view.send_if_modified(|view| {
            *view = self.view();
            false
        });
        Ok(())
    }

    fn view(&self) -> Arc<View> {
        Arc::new(View { snapshot: self.shared.db.snapshot(), state: self.state })
    }
}
