//! The sessions that are open on this member.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::task::{Wake, Waker};

use machine::shard::{ShardId, TransactionId};
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::session::Session;

pub(super) struct Sessions {
    open: Mutex<BTreeMap<u64, Entry>>,
    last_number: AtomicU64,
}

struct Entry {
    shard: ShardId,
    id: TransactionId,
    /// This is absent during a step.
    session: Option<Box<Session>>,
    alarm: Arc<Alarm>,
    is_released: bool,
}

/// Wakes a step that waits for a lock.
#[derive(Default)]
struct Alarm(Notify);

impl Wake for Alarm {
    fn wake(self: Arc<Self>) {
        self.0.notify_one();
    }
}

/// A session's entry, during a step. The session ends unless it is [put back](Self::put_back).
pub(super) struct Turn<'a> {
    sessions: &'a Sessions,
    pub number: u64,
    alarm: Arc<Alarm>,
}

impl Sessions {
    /// The numbers start at the random id of this `process`, so that no step which was meant for an
    /// earlier one finds another client's session.
    pub fn new(process: u64) -> Self {
        Self { open: Mutex::default(), last_number: (process >> 1).into() }
    }

    pub fn open(&self, shard: ShardId, id: TransactionId) -> Turn<'_> {
        let (number, alarm) = (self.last_number.fetch_add(1, Relaxed) + 1, Arc::<Alarm>::default());
        let entry = Entry { shard, id, session: None, alarm: alarm.clone(), is_released: false };
        self.open.lock().insert(number, entry);
        Turn { sessions: self, number, alarm }
    }

    pub fn take(&self, shard: ShardId, number: u64) -> Option<(Turn<'_>, Box<Session>)> {
        let mut open = self.open.lock();
        let entry = open.get_mut(&number).filter(|entry| entry.shard == shard)?;
        let session = entry.session.take()?;
        Some((Turn { sessions: self, number, alarm: entry.alarm.clone() }, session))
    }

    /// Ends a session, or has it end with its step.
    pub fn release(&self, number: u64) {
        let mut open = self.open.lock();
        let is_idle = open.get_mut(&number).is_some_and(Entry::release);
        let _ended = is_idle.then(|| open.remove(&number));
        drop(open);
    }

    /// Releases the sessions whose coordinator or replica is gone.
    pub fn sweep(&self, is_open: impl Fn(TransactionId) -> bool) {
        let is_dead = |entry: &Entry| {
            !is_open(entry.id) || entry.session.as_ref().is_some_and(|it| it.is_deposed())
        };
        let dead: Vec<_> =
            self.open.lock().iter().filter(|(_, it)| is_dead(it)).map(|it| *it.0).collect();
        dead.into_iter().for_each(|number| self.release(number));
    }

    pub fn has(&self, shard: ShardId, id: TransactionId) -> bool {
        self.open.lock().values().any(|entry| (entry.shard, entry.id) == (shard, id))
    }
}

impl Entry {
    /// Says whether the session is between two steps.
    fn release(&mut self) -> bool {
        self.is_released = true;
        self.alarm.0.notify_one();
        self.session.is_some()
    }
}

impl Turn<'_> {
    pub fn waker(&self) -> Waker {
        self.alarm.clone().into()
    }

    pub async fn woken(&self) {
        self.alarm.0.notified().await;
    }

    pub fn is_released(&self) -> bool {
        self.sessions.open.lock().get(&self.number).is_none_or(|entry| entry.is_released)
    }

    pub fn put_back(mut self, session: Box<Session>) {
        let mut open = self.sessions.open.lock();
        if let Some(entry) = open.get_mut(&self.number).filter(|entry| !entry.is_released) {
            entry.session = Some(session);
            self.number = 0;
        }
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        if self.number != 0 {
            self.sessions.open.lock().remove(&self.number);
        }
    }
}
