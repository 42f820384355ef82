//! What the services of etcd's API learn from the commands that have been applied.

mod intervals;
mod leases;
mod prefixes;
mod recent;
mod subscriptions;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use lsm::{Db, ErrorKind};
use machine::etcd::{History, LeaseEvent, Outcome, Settings, Span};
use parking_lot::{Mutex, MutexGuard, RwLock, RwLockReadGuard};
use rpc::{Charge, Pool, Quota};
use tokio::sync::watch;

pub use self::intervals::Intervals;
pub use self::leases::Leases;
pub use self::recent::Recent;
use self::subscriptions::Subscriptions;
pub use self::subscriptions::{Fired, Inbox, Subscription};
use crate::error::{Error, Result};
use crate::meters::Meters;

/// The published history, the leases' timers, and whether this instance can take writes.
///
/// A change is published only once it is durable, and with witnesses stable. Every range and every
/// watch is served from what is published.
pub struct Feed {
    db: Arc<Db>,
    /// It wakes its receivers when the state changes, or when the store has failed for good.
    history: watch::Sender<Arc<History>>,
    recent: RwLock<Recent>,
    subscriptions: Subscriptions,
    meters: Arc<Meters>,
    /// Whether nothing more will be published.
    is_dead: watch::Sender<bool>,
    leases: Mutex<Leases>,
    has_leader: watch::Sender<bool>,
    /// Whether this is a member that has had no leader for a while.
    is_cut_off: AtomicBool,
    has_ended: AtomicBool,
    chore_failures: AtomicU64,
}

/// What commands have done that has not been published yet.
#[derive(Default)]
pub(crate) struct Unpublished {
    has_writes: bool,
    /// A new lease comes with its client's slot, if it was proposed in this process.
    lease_events: Vec<(LeaseEvent, Option<Charge>)>,
    /// This adds up until a cleaning is complete.
    cleaned_bytes: usize,
}

impl Unpublished {
    pub fn has_writes(&self) -> bool {
        self.has_writes
    }
}

impl Feed {
    /// Publishes `history`. One client may have `most_leases`.
    pub(crate) fn new(
        db: Arc<Db>,
        history: History,
        most_leases: usize,
        meters: Arc<Meters>,
    ) -> machine::Result<Self> {
        let quota = Quota::new("leases", most_leases, most_leases / 10);
        let slots = Pool::new(quota.with_owner(most_leases / 100));
        Ok(Self {
            db,
            leases: Mutex::new(Leases::load(history.reader(), slots)?),
            recent: RwLock::new(Recent::after(history.state.revision)),
            subscriptions: Subscriptions::after(history.state.revision),
            meters,
            is_dead: watch::Sender::new(false),
            history: watch::Sender::new(Arc::new(history)),
            has_leader: watch::Sender::new(true),
            is_cut_off: AtomicBool::new(false),
            has_ended: AtomicBool::new(false),
            chore_failures: AtomicU64::new(0),
        })
    }

    /// The newest history that is published.
    pub fn current(&self) -> Arc<History> {
        self.history.borrow().clone()
    }

    /// Follows the published history. It also wakes when the store has failed for good.
    pub fn subscribe(&self) -> watch::Receiver<Arc<History>> {
        self.history.subscribe()
    }

    /// Has `inbox` told, under `id`, of the next change in `span`.
    pub fn subscribe_to(&self, span: Arc<Span>, inbox: Arc<Inbox>, id: i64) -> Subscription {
        self.subscriptions.add(span, inbox, id)
    }

    /// The settings that are in force.
    pub fn settings(&self) -> Settings {
        self.history.borrow().config.settings
    }

    /// The process's counters for etcd's metrics.
    pub fn meters(&self) -> &Meters {
        &self.meters
    }

    /// The keys that have changed last.
    pub fn recent(&self) -> RwLockReadGuard<'_, Recent> {
        self.recent.read()
    }

    /// The published leases, and when each runs out.
    pub fn leases(&self) -> MutexGuard<'_, Leases> {
        self.leases.lock()
    }

    /// How often expiring a lease, compacting or cleaning has failed.
    pub fn chore_failures(&self) -> u64 {
        self.chore_failures.load(Relaxed)
    }

    /// Whether puts and new leases are refused, as under etcd's alarm `NOSPACE`.
    pub fn is_out_of_space(&self) -> bool {
        self.db.health().is_err_and(|fault| fault.kind() == ErrorKind::OutOfSpace)
    }

    /// Checks that this instance can at least delete, and can tell whether another has taken its
    /// place. To etcd's clients, that is what having a leader means.
    ///
    /// # Errors
    ///
    /// The engine's fault, that of the last witness round, or the lack of a cluster's leader.
    pub fn check_leader(&self) -> Result<()> {
        let verdict = match self.db.health() {
            Err(fault) if fault.kind() != ErrorKind::OutOfSpace => Err(fault.into()),
            _ if self.is_cut_off.load(Relaxed) => Err(Error::NO_QUORUM),
            _ => self.db.check_quorum().map_err(Error::from),
        };
        let leads = verdict.is_ok();
        self.has_leader.send_if_modified(|led| std::mem::replace(led, leads) != leads);
        verdict
    }

    /// Completes once [`check_leader`](Self::check_leader) has failed.
    pub async fn leader_lost(&self) {
        drop(self.has_leader.subscribe().wait_for(|leads| !leads).await);
    }

    /// Checks that more may yet be published.
    ///
    /// # Errors
    ///
    /// The store's fault, if it lasts until the store is reopened, or the end of the feed.
    pub fn check_alive(&self) -> Result<()> {
        self.db.lasting_health()?;
        if self.has_ended.load(Relaxed) { Err(Error::Stopped) } else { Ok(()) }
    }

    /// Completes once [`check_alive`](Self::check_alive) fails.
    pub async fn died(&self) {
        drop(self.is_dead.subscribe().wait_for(|is_dead| *is_dead).await);
    }

    /// Publishes no more, and wakes the watches, which then end.
    pub(crate) fn end(&self) {
        self.has_ended.store(true, Relaxed);
        self.die();
    }

    /// Looks whether the store has failed. A failure that lasts wakes the watches, which then end.
    pub(crate) fn poll_health(&self) {
        if self.check_leader().is_err() && self.db.lasting_health().is_err() {
            self.die();
        }
    }

    fn die(&self) {
        self.is_dead.send_replace(true);
        self.history.send_modify(|_| {});
    }

    pub(crate) fn set_cut_off(&self, is_cut_off: bool) {
        self.is_cut_off.store(is_cut_off, Relaxed);
    }

    pub(crate) fn count_chore_failure(&self) {
        self.chore_failures.fetch_add(1, Relaxed);
    }

    /// Takes note of an applied command, for the next [`publish`](Self::publish).
    pub(crate) fn note(
        &self,
        unpublished: &mut Unpublished,
        outcome: &mut Outcome,
        lease_slot: Option<Charge>,
    ) {
        unpublished.has_writes |= outcome.has_written;
        unpublished.lease_events.extend(outcome.lease_event.map(|event| (event, lease_slot)));
        unpublished.cleaned_bytes += outcome.cleaned_bytes;
        let changed_keys = std::mem::take(&mut outcome.changed_keys).into_keys();
        // Whoever subscribes after this revision must find it among the recent ones.
        let mut recent = self.recent.write();
        self.subscriptions.advance(outcome.state.revision, changed_keys.as_deref());
        recent.add(outcome.state.revision, changed_keys);
    }

    /// Shows `history` to ranges and watches. It must be durable, and hold all that was noted.
    pub(crate) fn publish(&self, history: History, unpublished: &mut Unpublished) {
        unpublished.has_writes = false;
        let mut leases = self.leases.lock();
        unpublished.lease_events.drain(..).for_each(|(event, slot)| leases.update(event, slot));
        drop(leases);
        // After an accepted loss the revision jumps, with no command.
        self.subscriptions.advance(history.state.revision, None);
        let history = Arc::new(history);
        self.history.send_replace(history.clone());
        // The snapshot before this one has kept what was cleaned, so only now can it be freed.
        if history.state.is_clean && unpublished.cleaned_bytes > 0 {
            history.reclaim(std::mem::take(&mut unpublished.cleaned_bytes));
        }
    }

    /// Publishes `history`, although it holds commands that were not noted.
    pub(crate) fn publish_anew(&self, history: History) -> machine::Result<()> {
        self.leases.lock().reload(history.reader())?;
        *self.recent.write() = Recent::after(history.state.revision);
        self.subscriptions.advance(history.state.revision, None);
        self.history.send_replace(Arc::new(history));
        Ok(())
    }

    /// Replaces the published snapshot by a new one of the same history, and wakes no one. An old
    /// snapshot would keep old versions of the store's other keyspaces on disk.
    pub(crate) fn refresh(&self, history: History) {
        self.history.send_if_modified(|published| {
            *published = Arc::new(history);
            false
        });
    }
}
