//! The store as calls see it: a published view to read, and a writer to send edits to.

mod chores;
mod leases;
mod readers;
mod recent;
mod writer;

use std::sync::atomic::AtomicU64;
use std::sync::{Arc, mpsc};

use lsm::{Db, ErrorKind, Snapshot};
use parking_lot::{Mutex, RwLock};
use rpc::{Party, Pool, Quota};
use tokio::sync::{oneshot, watch};
use tonic::Status;

use self::leases::Leases;
use self::readers::Readers;
pub(crate) use self::readers::{KEY_READERS, RANGE_READERS};
use self::recent::Recent;
use self::writer::{Job, Writer};
use crate::Settings;
use crate::error::{self, Result, from_store};
use crate::history::{Edit, Keyspaces, Reader, Source, State, undo};
use crate::wire::ResponseHeader;

/// A state that is durable, and with witnesses stable. On a full disk it may hold the pieces of an
/// unfinished edit, which ranges and watches pass over as they do any later revision.
pub(crate) struct View {
    snapshot: Snapshot,
    pub state: State,
}

/// What the writer's thread shares with the calls.
pub(crate) struct Shared {
    pub db: Arc<Db>,
    pub settings: Settings,
    pub leases: Mutex<Leases>,
    pub lease_slots: Pool,
    pub chore_failures: Arc<AtomicU64>,
    pub recent: RwLock<Recent>,
    /// Wakes its receivers when the state changes, or the store fails.
    pub view: watch::Sender<Arc<View>>,
    has_leader: watch::Sender<bool>,
    keyspaces: Keyspaces,
}

pub(crate) struct Store {
    shared: Arc<Shared>,
    jobs: mpsc::Sender<(Party, Job)>,
    readers: Arc<Readers>,
    identity: ResponseHeader,
}

impl Store {
    /// One client may have `most_leases`.
    pub fn open(db: Arc<Db>, settings: Settings, most_leases: usize) -> Result<Arc<Self>> {
        let keyspaces = Keyspaces::create(&db).map_err(from_store)?;
        let stats = db.stats();
        let state = recover(&db, &keyspaces, stats.restored_at.cast_signed())?;
        let snapshot = db.snapshot();
        let quota = Quota::new("leases", most_leases, most_leases / 10);
        let lease_slots = Pool::new(quota.with_owner(most_leases / 100));
        let reader = Reader::new(&keyspaces, Source::Snapshot(&snapshot), state);
        let leases = Leases::load(reader, &lease_slots)?;
        if !state.is_unfinished {
            db.sync().map_err(from_store)?;
        }

        let shared = Arc::new(Shared {
            db,
            settings,
            leases: Mutex::new(leases),
            lease_slots,
            chore_failures: Arc::default(),
            recent: RwLock::new(Recent::after(state.revision)),
            view: watch::Sender::new(Arc::new(View { snapshot, state })),
            has_leader: watch::Sender::new(true),
            keyspaces,
        });
        let (jobs, queue) = mpsc::channel();
        let writer = Writer::new(shared.clone(), state);
        let thread = std::thread::Builder::new()
            .name("etcd-writer".into())
            .spawn(move || writer.run(&queue));
        thread.map_err(|cause| Status::internal(format!("cannot start a thread: {cause}")))?;

        let id = u128::from_str_radix(&stats.store_id, 16).unwrap_or_default();
        let identity = ResponseHeader {
            cluster_id: (id >> 64) as u64,
            member_id: id as u64,
            revision: 0,
            raft_term: stats.epoch,
        };
        Ok(Arc::new(Self { shared, jobs, readers: Readers::new(), identity }))
    }

    pub fn header(&self, revision: i64) -> Option<ResponseHeader> {
        Some(ResponseHeader { revision, ..self.identity })
    }

    pub fn current(&self) -> Arc<View> {
        self.view.borrow().clone()
    }

    /// Reads `view`, on a thread that may block. The work ends early if this is dropped.
    pub async fn read<T: Send + 'static>(
        &self,
        party: Party,
        view: &Arc<View>,
        work: impl FnOnce(Reader<'_>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.read_some(party, view, false, work).await
    }

    /// The same, and cheaper if it reads only `one_key`.
    pub async fn read_some<T: Send + 'static>(
        &self,
        party: Party,
        view: &Arc<View>,
        one_key: bool,
        work: impl FnOnce(Reader<'_>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let shared = self.shared.clone();
        let view = view.clone();
        let (reply, replied) = oneshot::channel();
        let read = Box::new(move || {
            let proceed = |_| if reply.is_closed() { Err(error::stopped()) } else { Ok(()) };
            let reader =
                Reader::new(&shared.keyspaces, Source::Snapshot(&view.snapshot), view.state);
            let output = work(Reader { proceed: &proceed, ..reader });
            // Before the caller can go on to close the store.
            drop((view, shared));
            drop(reply.send(output));
        });
        if one_key {
            self.readers.gather(party, read);
        } else {
            self.readers.start(party, read).await;
        }
        replied.await.map_err(|_| error::stopped())?
    }

    /// Passes an answer or a refusal on, once it is known not to be that of a stale instance.
    pub async fn fresh<T>(&self, outcome: Result<T>) -> Result<T> {
        if self.db.is_witnessed() {
            self.db.confirm().await.map_err(from_store)?;
        }
        outcome
    }

    /// Returns the edit's output and the revision after it, once those are durable and fresh.
    /// If this is dropped before the edit's turn has come, the edit is not made.
    pub async fn write<T: Send + 'static>(
        &self,
        party: Party,
        work: impl FnOnce(&mut Edit<'_>) -> Result<T> + Send + 'static,
    ) -> Result<(T, i64)> {
        let (reply, replied) = oneshot::channel();
        let job: Job = Box::new(move |writer| {
            if reply.is_closed() {
                return Box::new(drop);
            }
            let outcome = writer.and_then(|writer| writer.edit(work));
            Box::new(move |published| drop(reply.send(published.and(outcome))))
        });
        self.jobs.send((party, job)).map_err(|_| error::stopped())?;
        replied.await.map_err(|_| error::timed_out())?
    }
}

impl Shared {
    /// Whether puts and new leases are refused, as under etcd's alarm `NOSPACE`.
    pub fn is_out_of_space(&self) -> bool {
        self.db.health().is_err_and(|fault| fault.kind() == ErrorKind::OutOfSpace)
    }

    /// Why this instance cannot even delete, or cannot tell whether another has taken its place.
    pub fn fault(&self) -> Option<lsm::Error> {
        let fault = self.db.health().err().filter(|fault| fault.kind() != ErrorKind::OutOfSpace);
        fault.or_else(|| self.db.check_quorum().err())
    }

    /// Fails if there is a [`fault`](Self::fault).
    pub fn check_leader(&self) -> Result<()> {
        let verdict = match self.fault() {
            Some(fault) if fault.kind() == ErrorKind::Io => Err(error::no_leader()),
            Some(fault) => Err(from_store(fault)),
            None => Ok(()),
        };
        let leads = verdict.is_ok();
        self.has_leader.send_if_modified(|led| std::mem::replace(led, leads) != leads);
        verdict
    }

    /// Completes once [`check_leader`](Self::check_leader) fails, with the cause.
    pub async fn leader_lost(&self) -> Status {
        drop(self.has_leader.subscribe().wait_for(|leads| !leads).await);
        self.check_leader().err().unwrap_or_else(error::no_leader)
    }
}

/// The stored state, brought up to what has happened to the store since it was written.
fn recover(db: &Db, keyspaces: &Keyspaces, restored_at: i64) -> Result<State> {
    let stored =
        Reader::new(keyspaces, Source::Snapshot(&db.snapshot()), State::NEW).stored_state();
    let mut state = match stored? {
        Some(state) if state.is_unfinished => match undo(db, keyspaces, state) {
            // The writer tries again. It finds the pieces by the revision, which must then stay.
            Err(refusal) if error::is_no_space(&refusal) && restored_at <= state.revision => state,
            undone => undone?,
        },
        Some(state) => state,
        // After a salvage. Starting again from revision 1 would bring old versions back.
        None if keyspaces.hold_any_key().map_err(from_store)? => {
            return Err(Status::data_loss("etcd's keys are there, but its revision is lost"));
        }
        None => State::NEW,
    };
    // No revision is above the sequence number, so this is past all that a restore has lost.
    if restored_at > state.revision {
        state.revision = restored_at;
        state.compacted = restored_at;
    }
    if state.indexed_from == 0 {
        state.indexed_from = state.revision + 1;
    }
    Ok(state)
}

impl std::ops::Deref for Store {
    type Target = Shared;

    fn deref(&self) -> &Shared {
        &self.shared
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use futures_util::FutureExt;
    use lsm::{Options, RootKey};

    use super::*;
    use crate::Span;

    fn db(dir: &tempfile::TempDir) -> Arc<Db> {
        let options = Options::default().memory_budget(8 << 20);
        Arc::new(Db::create(dir, &RootKey::from_bytes([7; 32]), options).unwrap())
    }

    #[tokio::test]
    async fn what_a_crash_has_left_of_a_large_edit_is_undone_at_the_next_start() {
        let dir = tempfile::tempdir().unwrap();
        let db = db(&dir);
        let keyspaces = Keyspaces::create(&db).unwrap();
        let mut edit = Edit::begin(&db, &keyspaces, State::NEW).unwrap();
        (0..=255).for_each(|key| edit.put(vec![key], vec![0; 1000], 0).unwrap());
        drop(edit);
        assert!(keyspaces.hold_any_key().unwrap());

        let store = Store::open(db, Settings::default(), 1).unwrap();
        assert!(!keyspaces.hold_any_key().unwrap());
        assert_eq!(store.current().state.revision, 1);
    }

    #[tokio::test]
    async fn a_read_ends_once_its_caller_has_left() {
        let dir = tempfile::tempdir().unwrap();
        let store = Store::open(db(&dir), Settings::default(), 1).unwrap();
        let (ended, end) = oneshot::channel();
        let endless = move |reader: Reader<'_>| {
            while reader.versions(&Span::key(b"k"), 1).all(|entry| entry.is_ok()) {}
            ended.send(()).map_err(error::unreadable)
        };
        assert!(store.read(Party::Owner, &store.current(), endless).now_or_never().is_none());
        tokio::time::timeout(Duration::from_secs(60), end).await.unwrap().unwrap();
    }

    #[tokio::test]
    async fn writers_take_turns_and_an_abandoned_write_is_not_made() {
        let dir = tempfile::tempdir().unwrap();
        let store = Store::open(db(&dir), Settings::default(), 1).unwrap();
        let (begun, has_begun) = mpsc::channel();
        let (release, released) = mpsc::channel::<()>();
        let mut first = Box::pin(store.write(Party::Client(1), move |_| {
            begun.send(()).unwrap();
            released.recv().map_err(error::unreadable)
        }));
        assert!(first.as_mut().now_or_never().is_none());
        has_begun.recv().unwrap();

        let put = |id| {
            let put = |edit: &mut Edit<'_>| edit.put(vec![1], Vec::new(), 0);
            let mut write = Box::pin(store.write(Party::Client(id), put));
            assert!(write.as_mut().now_or_never().is_none());
            write
        };
        drop(put(2));
        let greedy: Vec<_> = (0..50).map(|_| put(1)).collect();
        let modest = put(3);
        release.send(()).unwrap();
        assert_eq!(modest.await.unwrap().1, 2);
        assert_eq!(futures_util::future::try_join_all(greedy).await.unwrap()[49].1, 52);
    }
}
