//! What all calls share: the backend, the history that it publishes, and the threads that read that.

use std::sync::Arc;

use backend::{Backend, Feed, Group, Member};
use lsm::{Db, ErrorKind};
use machine::etcd::{History, Reader, State, errors};
use rpc::Party;
use tokio::sync::oneshot;
use tonic::Status;

use crate::error::{Result, from_backend, from_machine};
use crate::readers::{Breadth, Readers};
use crate::tokens::Tokens;
use crate::wire::ResponseHeader;

pub(crate) struct Store {
    pub backend: Arc<dyn Backend>,
    pub feed: Arc<Feed>,
    pub tokens: Tokens,
    /// This is present in a cluster.
    pub member: Option<Arc<Member>>,
    /// This is only asked for its health and its sizes.
    pub db: Arc<Db>,
    pub readers: Arc<Readers>,
    identity: ResponseHeader,
}

impl Store {
    /// Returns `None` if the backend does not take the commands of etcd's API.
    pub fn new(backend: Arc<dyn Backend>, member: Option<Arc<Member>>) -> Option<Self> {
        let feed = backend.feed()?.clone();
        let db = backend.db().clone();
        let stats = db.stats();
        let id = u128::from_str_radix(&stats.store_id, 16).unwrap_or_default();
        let identity = ResponseHeader {
            cluster_id: (id >> 64) as u64,
            member_id: id as u64,
            revision: 0,
            raft_term: stats.epoch,
        };
        Some(Self {
            backend,
            feed,
            tokens: Tokens::default(),
            member,
            db,
            readers: Readers::new(),
            identity,
        })
    }

    pub fn header(&self, revision: i64) -> Option<ResponseHeader> {
        let header = ResponseHeader { revision, ..self.identity };
        let Some(place) = self.backend.group().map(Group::place) else { return Some(header) };
        let place = place.unwrap_or_default();
        Some(ResponseHeader { member_id: place.slot, raft_term: place.term, ..header })
    }

    /// Reads `history` on a thread that may block. The work ends early if this is dropped.
    pub async fn read<T: Send + 'static>(
        &self,
        party: Party,
        breadth: Breadth,
        history: &Arc<History>,
        work: impl FnOnce(Reader<'_>) -> machine::Result<T> + Send + 'static,
    ) -> Result<T> {
        let history = history.clone();
        let (reply, replied) = oneshot::channel();
        let read = Box::new(move || {
            let is_wanted = |_| match reply.is_closed() {
                true => Err(errors::stopped().into()),
                false => Ok(()),
            };
            let output = work(history.reader().metered(&is_wanted));
            // The snapshot must be gone before the caller can go on to close the store.
            drop(history);
            drop(reply.send(output));
        });
        self.readers.start(party, breadth, read).await;
        replied.await.map_err(|_| errors::stopped())?.map_err(from_machine)
    }

    /// The first step of a fresh read. The history that is current afterwards has every earlier write.
    pub async fn read_barrier(&self) -> Result<()> {
        self.backend.read_barrier().await.map_err(from_backend)
    }

    /// The last step of a fresh read. It passes an answer or a refusal on, once that is known not to
    /// come from a stale instance. Without witnesses, no one can tell.
    pub async fn confirm<T>(&self, answer: Result<T>) -> Result<T> {
        if self.db.is_witnessed() {
            self.backend.confirm().await.map_err(from_backend)?;
        }
        answer
    }

    /// Waits until the history below the compacted `revision` has been removed.
    pub async fn cleaned(&self, revision: i64) -> Result<()> {
        self.wait_for(|state| state.discarded >= revision && state.is_clean).await
    }

    /// Waits until a history is published whose state `holds`.
    pub async fn wait_for(&self, holds: impl Fn(State) -> bool) -> Result<()> {
        let mut histories = self.feed.subscribe();
        while !holds(histories.borrow_and_update().state) {
            self.check_alive()?;
            histories.changed().await.map_err(|_| errors::stopped())?;
        }
        Ok(())
    }

    /// Fails if the instance cannot even delete, or cannot tell whether another has taken its place.
    pub fn check_leader(&self) -> Result<()> {
        self.feed.check_leader().map_err(|fault| match fault {
            backend::Error::Machine(it) if it.kind() == Some(ErrorKind::Io) => errors::no_leader(),
            _ => from_backend(fault),
        })
    }

    /// Completes once [`check_leader`](Self::check_leader) fails, with the cause.
    pub async fn leader_lost(&self) -> Status {
        self.feed.leader_lost().await;
        self.check_leader().err().unwrap_or_else(errors::no_leader)
    }

    /// Fails if the store has a fault that lasts until it is reopened, or has been replaced.
    pub fn check_alive(&self) -> Result<()> {
        self.feed.check_alive().map_err(|fault| match self.member {
            // The member heals, and meanwhile its clients should go on at another.
            Some(_) => errors::stopped(),
            None => from_backend(fault),
        })
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use backend::{EtcdOptions, Local};
    use futures_util::FutureExt;
    use machine::etcd::Span;

    use super::*;

    #[tokio::test]
    async fn a_read_ends_once_its_caller_has_left() {
        let dir = tempfile::tempdir().unwrap();
        let key = lsm::RootKey::from_bytes([7; 32]);
        let db = Arc::new(Db::create(&dir, &key, lsm::Options::default()).unwrap());
        let options =
            EtcdOptions { given: (&crate::Settings::default()).into(), ..Default::default() };
        let backend = Arc::new(Local::open(db, &options).unwrap());
        let store = Store::new(backend, None).unwrap();
        let (ended, end) = oneshot::channel();
        let endless = move |reader: Reader<'_>| {
            while reader.versions(&Span::key(b"k"), 1).all(|entry| entry.is_ok()) {}
            ended.send(()).unwrap();
            Ok(())
        };
        let history = store.feed.current();
        let read = store.read(Party::Owner, Breadth::Range, &history, endless);
        assert!(read.now_or_never().is_none());
        tokio::time::timeout(Duration::from_secs(60), end).await.unwrap().unwrap();
    }
}
