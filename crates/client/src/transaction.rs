//! An interactive transaction, which is one stream to the server.

use std::{sync::Arc, time::Duration};

use sealstone_proto::v1::transact_request::{self as step, Begin, Step};
use sealstone_proto::v1::{TransactRequest, TransactResponse, scan_request::Selection};
use tokio::sync::{Mutex, mpsc};
use tokio_stream::wrappers::ReceiverStream;
use tonic::Streaming;

use crate::client::{bounded, received};
use crate::outcomes::request_id;
use crate::scan::next_message;
use crate::{Batch, Client, Committed, Error, KeyRange, Position, Reason, Result, Scan};

/// How a transaction runs. The default is optimistic. Durability and freshness are the client's.
#[derive(Debug, Default, Clone, Copy)]
#[must_use]
pub struct TransactionOptions {
    begin: Begin,
    pub(crate) exclusive_reads: bool,
    pub(crate) retry_for: Option<Duration>,
}

impl TransactionOptions {
    /// Locks what is read and written, where an optimistic transaction checks at its commit.
    pub fn pessimistic(mut self, pessimistic: bool) -> Self {
        self.begin.pessimistic = pessimistic;
        self
    }

    /// How long to wait for each lock. Default: five seconds. At most a minute.
    pub fn lock_timeout(mut self, timeout: Duration) -> Self {
        self.begin.lock_timeout_ms = millis(timeout);
        self
    }

    /// After how long a silence the server rolls back. Default: 30 seconds. At most five minutes.
    pub fn idle_timeout(mut self, timeout: Duration) -> Self {
        self.begin.idle_timeout_ms = millis(timeout);
        self
    }

    /// For how long [`Client::transact_with`] keeps trying. Default: 30 seconds.
    pub fn retry_for(self, time: Duration) -> Self {
        Self { retry_for: Some(time), ..self }
    }
}

/// On the wire, 0 stands for the default.
fn millis(time: Duration) -> u32 {
    time.as_millis().max(1).try_into().unwrap_or(u32::MAX)
}

/// Reads and writes that take effect as if nothing else ran between them.
///
/// Clones are the same transaction. Any error rolls it back, and every later call repeats that
/// error. Dropping the last clone, or a call that is under way, rolls it back too.
#[derive(Clone)]
pub struct Transaction {
    client: Client,
    exclusive_reads: bool,
    /// The stream, or why it has ended.
    link: Arc<Mutex<Result<Link>>>,
}

struct Link {
    requests: mpsc::Sender<TransactRequest>,
    replies: Streaming<TransactResponse>,
}

impl Client {
    /// Begins a transaction. [`transact`](Self::transact) also runs it again when that is safe.
    pub async fn begin(&self, options: TransactionOptions) -> Result<Transaction> {
        let (mut rpc, call) = self.call();
        let begin = Begin {
            freshness: self.freshness,
            durability: self.durability.into(),
            ..options.begin
        };
        let (requests, outgoing) = mpsc::channel(1);
        let first =
            TransactRequest { begin: Some(begin), expect: call.expect(), ..Default::default() };
        let _ = requests.try_send(first);
        let mut replies = received(rpc.transact(ReceiverStream::new(outgoing)).await)?;
        call.observe(&next_message(&mut replies).await?.heartbeat)?;
        let link = Arc::new(Mutex::new(Ok(Link { requests, replies })));
        Ok(Transaction { client: self.clone(), exclusive_reads: options.exclusive_reads, link })
    }
}

impl Transaction {
    /// A clone that reads and writes the named keyspace.
    pub fn keyspace(&self, name: &str) -> Self {
        Self { client: self.client.keyspace(name), ..self.clone() }
    }

    /// Reads one key. A pessimistic transaction takes a shared lock.
    pub async fn get(&self, key: impl AsRef<[u8]>) -> Result<Option<Vec<u8>>> {
        self.read(key.as_ref().to_vec(), self.exclusive_reads).await
    }

    /// Like [`get`](Self::get), with an exclusive lock. Use it for a key that will be written.
    pub async fn get_for_update(&self, key: impl AsRef<[u8]>) -> Result<Option<Vec<u8>>> {
        self.read(key.as_ref().to_vec(), true).await
    }

    /// Reads entries into memory.
    pub async fn scan(&self, Scan(scan): Scan) -> Result<Vec<(Vec<u8>, Vec<u8>)>> {
        let selection = scan.selection.map(|selection| match selection {
            Selection::Range(range) => step::scan::Selection::Range(range),
            Selection::Prefix(prefix) => step::scan::Selection::Prefix(prefix),
        });
        let mut step = Step::Scan(step::Scan {
            keyspace: self.client.keyspace.clone(),
            selection,
            reverse: scan.reverse,
            limit: scan.limit,
            for_update: self.exclusive_reads,
        });
        // Held throughout, as the server has one cursor for each transaction.
        let mut link = self.link.lock().await;
        let mut entries = Vec::new();
        loop {
            let (page, _) = self.exchange(&mut link, Batch::new(), Some(step)).await?;
            entries.extend(page.entries.into_iter().map(|entry| (entry.key, entry.value)));
            if page.last {
                return Ok(entries);
            }
            step = Step::NextPage(step::NextPage {});
        }
    }

    /// Sets one key.
    pub async fn put(&self, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> Result<()> {
        self.write(std::mem::take(Batch::new().put(key, value))).await
    }

    /// Removes one key.
    pub async fn delete(&self, key: impl AsRef<[u8]>) -> Result<()> {
        self.write(std::mem::take(Batch::new().delete(key))).await
    }

    /// Removes every key in a range.
    pub async fn delete_range(&self, range: KeyRange) -> Result<()> {
        self.write(std::mem::take(Batch::new().delete_range(range))).await
    }

    /// Adds the writes of `batch`, in one round trip.
    pub async fn write(&self, mut batch: Batch) -> Result<()> {
        for operation in batch.operations.iter_mut().filter(|it| it.keyspace.is_empty()) {
            operation.keyspace.clone_from(&self.client.keyspace);
        }
        self.exchange(&mut *self.link.lock().await, batch, None).await.map(drop)
    }

    /// Applies all writes or none.
    pub async fn commit(self) -> Result<Position> {
        Ok(self.step(Step::Commit(step::Commit::default())).await?.1)
    }

    /// Like [`commit`](Self::commit), unless a write with this `id` has been applied.
    pub async fn commit_once(self, id: impl AsRef<[u8]>) -> Result<Committed> {
        let commit = step::Commit { request_id: request_id(id.as_ref())? };
        let (reply, position) = self.step(Step::Commit(commit)).await?;
        Ok(Committed { position, is_repeat: reply.repeat })
    }

    /// Promises that the transaction can commit, and keeps its locks until
    /// [`Client::commit_prepared`] or [`Client::rollback_prepared`], across restarts too.
    pub async fn prepare(self, name: &str) -> Result<Position> {
        Ok(self.step(Step::Prepare(step::Prepare { name: name.to_owned() })).await?.1)
    }

    /// Discards the writes, and returns once the server has released the locks or is gone.
    pub async fn rollback(self) {
        let mut link = self.link.lock().await;
        if let Ok(Link { requests, mut replies }) = std::mem::replace(&mut *link, Err(ended())) {
            drop(requests);
            let _ = replies.message().await;
        }
    }

    /// Why the transaction has ended, if it has.
    pub(crate) async fn failure(&self) -> Option<Error> {
        self.link.lock().await.as_ref().err().cloned()
    }

    async fn read(&self, key: Vec<u8>, for_update: bool) -> Result<Option<Vec<u8>>> {
        let get = step::Get { keyspace: self.client.keyspace.clone(), key, for_update };
        Ok(self.step(Step::Get(get)).await?.0.value)
    }

    async fn step(&self, step: Step) -> Result<(TransactResponse, Position)> {
        self.exchange(&mut *self.link.lock().await, Batch::new(), Some(step)).await
    }

    async fn exchange(
        &self,
        slot: &mut Result<Link>,
        batch: Batch,
        step: Option<Step>,
    ) -> Result<(TransactResponse, Position)> {
        let ends = matches!(step, Some(Step::Commit(_) | Step::Prepare(_)));
        // Taken out, so that a call which is dropped cannot leave its reply to the next.
        let link = std::mem::replace(slot, Err(ended()));
        let outcome = async {
            let mut link = link?;
            let (_, call) = self.client.call();
            let request = TransactRequest {
                begin: None,
                operations: batch.operations,
                step,
                expect: call.expect(),
            };
            // If the server has ended the stream, the replies say why.
            let _ = link.requests.send(bounded(request)?).await;
            let reply = next_message(&mut link.replies).await?;
            let position = call.position_at(reply.sequence, &reply.heartbeat)?;
            Ok::<_, Error>((link, reply, position))
        };
        let (link, reply, position) =
            outcome.await.inspect_err(|error| *slot = Err(error.clone()))?;
        if ends {
            // Taking the trailers ends the stream without a reset.
            let Link { requests, mut replies } = link;
            drop(requests);
            let _ = replies.message().await;
        } else {
            *slot = Ok(link);
        }
        Ok((reply, position))
    }
}

fn ended() -> Error {
    Error::store(Reason::InvalidInput, "the transaction has ended")
}
