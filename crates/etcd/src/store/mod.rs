//! The store as calls see it: a published view to read, and a writer to send edits to.

mod leases;
mod readers;
mod recent;
mod writer;

use std::sync::{Arc, mpsc};

use lsm::{Db, Snapshot};
use parking_lot::{Mutex, RwLock};
use tokio::sync::{oneshot, watch};
use tonic::Status;

use self::leases::Leases;
use self::readers::Readers;
use self::recent::Recent;
use self::writer::{Job, Writer};
use crate::Settings;
use crate::error::{self, Result, from_store};
use crate::history::{Edit, Keyspaces, Reader, Source, State};
use crate::wire::ResponseHeader;

/// A state that is durable, and with witnesses stable.
pub(crate) struct View {
    snapshot: Snapshot,
    pub state: State,
}

/// What the writer's thread shares with the calls.
pub(crate) struct Shared {
    pub db: Arc<Db>,
    pub settings: Settings,
    pub leases: Mutex<Leases>,
    pub recent: RwLock<Recent>,
    /// Wakes its receivers when the state changes, or the store fails.
    pub view: watch::Sender<Arc<View>>,
    keyspaces: Keyspaces,
}

pub(crate) struct Store {
    shared: Arc<Shared>,
    jobs: mpsc::Sender<Job>,
    readers: Arc<Readers>,
    identity: ResponseHeader,
}

impl Store {
    pub fn open(db: Arc<Db>, settings: Settings) -> Result<Arc<Self>> {
        let (keyspaces, stats, snapshot) =
            (Keyspaces::create(&db).map_err(from_store)?, db.stats(), db.snapshot());
        let reader = Reader {
            keyspaces: &keyspaces,
            source: Source::Snapshot(&snapshot),
            state: State::NEW,
        };
        let mut state = match reader.stored_state()? {
            Some(state) => state,
            // After a salvage. Starting again from revision 1 would bring old versions back.
            None if keyspaces.hold_any_key().map_err(from_store)? => {
                return Err(Status::data_loss("etcd's keys are there, but its revision is lost"));
            }
            None => State::NEW,
        };
        // No revision is above the sequence number, so this is past all that a restore has lost.
        let restored_at = stats.restored_at.cast_signed();
        if restored_at > state.revision {
            (state.revision, state.compacted) = (restored_at, restored_at);
        }
        let leases = Mutex::new(Leases::load(reader)?);
        db.sync().map_err(from_store)?;

        let (recent, view) = (
            RwLock::new(Recent::after(state.revision)),
            watch::Sender::new(Arc::new(View { snapshot, state })),
        );
        let shared = Arc::new(Shared { db, settings, leases, recent, view, keyspaces });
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

    /// Reads `view`, on a thread that may block.
    pub async fn read<T: Send + 'static>(
        &self,
        view: &Arc<View>,
        work: impl FnOnce(Reader<'_>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.read_some(view, false, work).await
    }

    /// The same, and cheaper if it reads only `one_key`.
    pub async fn read_some<T: Send + 'static>(
        &self,
        view: &Arc<View>,
        one_key: bool,
        work: impl FnOnce(Reader<'_>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (shared, view, (reply, replied)) =
            (self.shared.clone(), view.clone(), oneshot::channel());
        let read = Box::new(move || {
            if !reply.is_closed() {
                let source = Source::Snapshot(&view.snapshot);
                let output =
                    work(Reader { keyspaces: &shared.keyspaces, source, state: view.state });
                // Before the caller can go on to close the store.
                drop((view, shared));
                drop(reply.send(output));
            }
        });
        if one_key {
            self.readers.gather(read)
        } else {
            self.readers.start(vec![read])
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
    pub async fn write<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Edit<'_>) -> Result<T> + Send + 'static,
    ) -> Result<(T, i64)> {
        let (reply, replied) = oneshot::channel();
        let job: Job = Box::new(move |writer| {
            let outcome = writer.and_then(|writer| writer.edit(work));
            Box::new(move |published| drop(reply.send(published.and(outcome))))
        });
        self.jobs.send(job).map_err(|_| error::stopped())?;
        replied.await.map_err(|_| error::timed_out())?
    }
}

impl std::ops::Deref for Store {
    type Target = Shared;

    fn deref(&self) -> &Shared {
        &self.shared
    }
}
