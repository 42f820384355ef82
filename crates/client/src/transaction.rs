//! An interactive transaction, which is one stream to the server.

use std::{sync::Arc, time::Duration};

use sealstone_proto::v1::transact_request::{self as step, Begin, Step};
use sealstone_proto::v1::{Place, TransactRequest, TransactResponse, scan_request::Selection};
use tokio::sync::{Mutex, mpsc};

use crate::batch::first_key;
use crate::client::within_size_limit;
use crate::failover::{Target, outcome_unknown};
use crate::outcomes::request_id;
use crate::stream::Replies;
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
    /// Makes the transaction lock what it reads and writes. An optimistic one takes no locks as it
    /// goes, and checks at its commit that nothing it read has changed.
    pub fn pessimistic(mut self, pessimistic: bool) -> Self {
        self.begin.pessimistic = pessimistic;
        self
    }

    /// How long to wait for each lock. Default: five seconds. At most a minute.
    pub fn lock_timeout(mut self, timeout: Duration) -> Self {
        self.begin.lock_timeout_ms = millis(timeout);
        self
    }

    /// How long the client may be silent before the server rolls the transaction back. Default: 30
    /// seconds. At most five minutes.
    pub fn idle_timeout(mut self, timeout: Duration) -> Self {
        self.begin.idle_timeout_ms = millis(timeout);
        self
    }

    /// For how long [`Client::transact_with`] keeps trying. Default: 30 seconds.
    pub fn retry_for(self, time: Duration) -> Self {
        Self { retry_for: Some(time), ..self }
    }
}

/// Converts a timeout to at least one millisecond, because on the wire 0 stands for the default.
fn millis(time: Duration) -> u32 {
    time.as_millis().max(1).try_into().unwrap_or(u32::MAX)
}

/// Reads and writes that take effect as if nothing else ran between them.
///
/// Clones are the same transaction. Dropping the last clone rolls it back, and so does dropping the
/// future of a call that is under way.
///
/// # Errors
///
/// Any error rolls the transaction back, and every later call repeats that error. Beside the errors
/// of [any read](Client#errors), each call can fail with:
///
/// - [`Reason::Conflict`], if waiting for a lock would deadlock, or the client's rights changed;
/// - [`Reason::LockTimeout`], if another transaction holds a lock for too long;
/// - [`Reason::TransactionIdle`], if the client was silent for too long;
/// - [`Reason::LimitExceeded`], if the transaction has grown too large;
/// - [`Reason::InvalidInput`], if it has already ended.
///
/// # Examples
///
/// ```
/// # mod loopback { include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/loopback.rs")); }
/// use sealstone_client::TransactionOptions;
///
/// # loopback::with_client(async |client| {
/// client.put("seat/7", "free").await?;
///
/// let tx = client.begin(TransactionOptions::default().pessimistic(true)).await?;
/// if tx.get_for_update("seat/7").await?.as_deref() == Some(b"free") {
///     tx.put("seat/7", "ada").await?;
/// }
/// tx.commit().await?;
///
/// assert_eq!(client.get("seat/7").await?, Some(b"ada".to_vec()));
/// # Ok(()) });
/// ```
#[derive(Clone)]
pub struct Transaction {
    client: Client,
    exclusive_reads: bool,
    /// The stream, or why it has ended.
    link: Arc<Mutex<Result<Link>>>,
}

struct Link {
    requests: mpsc::Sender<TransactRequest>,
    replies: Replies<TransactResponse>,
    has_key: bool,
}

impl Client {
    /// Begins a transaction. [`transact`](Self::transact) also runs it again when that is safe.
    ///
    /// # Errors
    ///
    /// Fails with [`Reason::Busy`] if the client has too many transactions open, and with
    /// [`Reason::PermissionDenied`] if it asks for a pessimistic one and may write nothing. A
    /// timeout over its limit is [`Reason::InvalidInput`]. It can also fail as [any
    /// call](Self#errors) can.
    pub async fn begin(&self, options: TransactionOptions) -> Result<Transaction> {
        let call = self.call();
        let begin = Begin {
            freshness: self.freshness,
            durability: self.durability.into(),
            ..options.begin
        };
        let first =
            TransactRequest { begin: Some(begin), expect: call.expect(), ..Default::default() };
        let (requests, mut replies) = self
            .near_last_transaction()
            .converse(first, async |mut rpc, it| rpc.transact(it).await)
            .await?;
        call.observe(&replies.next().await?.heartbeat)?;
        let link = Arc::new(Mutex::new(Ok(Link { requests, replies, has_key: false })));
        Ok(Transaction { client: self.clone(), exclusive_reads: options.exclusive_reads, link })
    }

    fn near_last_transaction(&self) -> Self {
        let Target::Several(endpoints) = &self.target else { return self.clone() };
        let Place { keyspace, key } = endpoints.last_start.lock().clone();
        Self { leader: endpoints.leader_of(&keyspace, &key), ..self.clone() }
    }

    /// Notes the first key of `request`, and says whether it has one.
    fn note_start(&self, request: &TransactRequest) -> bool {
        let read = match &request.step {
            Some(Step::Get(get)) => Some((&*get.keyspace, &*get.key)),
            _ => None,
        };
        let Some((keyspace, key)) = first_key(&request.operations).or(read) else { return false };
        if let Target::Several(endpoints) = &self.target {
            *endpoints.last_start.lock() = Place { keyspace: keyspace.into(), key: key.into() };
        }
        true
    }
}

impl Transaction {
    /// A clone that reads and writes the named keyspace.
    pub fn keyspace(&self, name: &str) -> Self {
        Self { client: self.client.keyspace(name), ..self.clone() }
    }

    /// Reads one key. A pessimistic transaction takes a shared lock.
    ///
    /// # Errors
    ///
    /// Fails as [any step](Self#errors) can. In a pessimistic transaction, it fails with
    /// [`Reason::PermissionDenied`] unless the client may also write the key.
    pub async fn get(&self, key: impl AsRef<[u8]>) -> Result<Option<Vec<u8>>> {
        self.read(key.as_ref().to_vec(), self.exclusive_reads).await
    }

    /// Like [`get`](Self::get), with an exclusive lock. Use it for a key that will be written.
    ///
    /// # Errors
    ///
    /// Fails as [`get`](Self::get) does.
    pub async fn get_for_update(&self, key: impl AsRef<[u8]>) -> Result<Option<Vec<u8>>> {
        self.read(key.as_ref().to_vec(), true).await
    }

    /// Reads entries into memory.
    ///
    /// # Errors
    ///
    /// Fails as [any step](Self#errors) can. In a pessimistic transaction, it fails with
    /// [`Reason::PermissionDenied`] unless the client may also write the range.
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
        // The lock is held until the last page, as the server has only one cursor for each
        // transaction.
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
    ///
    /// # Errors
    ///
    /// Fails as [`write`](Self::write) does.
    pub async fn put(&self, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> Result<()> {
        self.write(std::mem::take(Batch::new().put(key, value))).await
    }

    /// Removes one key.
    ///
    /// # Errors
    ///
    /// Fails as [`write`](Self::write) does.
    pub async fn delete(&self, key: impl AsRef<[u8]>) -> Result<()> {
        self.write(std::mem::take(Batch::new().delete(key))).await
    }

    /// Removes every key in a range.
    ///
    /// # Errors
    ///
    /// Fails as [`write`](Self::write) does.
    pub async fn delete_range(&self, range: KeyRange) -> Result<()> {
        self.write(std::mem::take(Batch::new().delete_range(range))).await
    }

    /// Adds the writes of `batch`, in one round trip.
    ///
    /// # Errors
    ///
    /// Fails with [`Reason::PermissionDenied`] unless the client may write all of the keys, and
    /// with [`Reason::LimitExceeded`] if a key or value is too long. It can also fail as [any
    /// step](Self#errors) can.
    pub async fn write(&self, mut batch: Batch) -> Result<()> {
        for operation in batch.operations.iter_mut().filter(|it| it.keyspace.is_empty()) {
            operation.keyspace.clone_from(&self.client.keyspace);
        }
        self.exchange(&mut *self.link.lock().await, batch, None).await.map(drop)
    }

    /// Applies all writes or none.
    ///
    /// # Errors
    ///
    /// Fails with [`Reason::Conflict`] if the transaction is optimistic, has writes, and has read
    /// something that has since changed. It can also fail as [any write](Client#errors) can, so
    /// [`Reason::OutcomeUnknown`] and [`Error::Connection`] leave open whether it has committed.
    pub async fn commit(self) -> Result<Position> {
        Ok(self.step(Step::Commit(step::Commit::default())).await?.1)
    }

    /// Like [`commit`](Self::commit), unless a write with this `id` has been applied.
    ///
    /// # Errors
    ///
    /// Fails with [`Reason::InvalidInput`] if `id` is empty or over 64 bytes, or as
    /// [`commit`](Self::commit) does. [`Client::resolve_request`] settles an unknown outcome.
    pub async fn commit_once(self, id: impl AsRef<[u8]>) -> Result<Committed> {
        let commit = step::Commit { request_id: request_id(id.as_ref())? };
        let (reply, position) = self.step(Step::Commit(commit)).await?;
        Ok(Committed { position, is_repeat: reply.repeat })
    }

    /// Promises that the transaction can commit, and keeps its locks until
    /// [`Client::commit_prepared`] or [`Client::rollback_prepared`], across restarts too.
    ///
    /// # Errors
    ///
    /// Fails with [`Reason::AlreadyExists`] if a transaction of this name is prepared, and with
    /// [`Reason::PermissionDenied`] unless the client may write all that it has read, which is to
    /// be locked. Otherwise it fails as [`commit`](Self::commit) does.
    pub async fn prepare(self, name: &str) -> Result<Position> {
        Ok(self.step(Step::Prepare(step::Prepare { name: name.to_owned() })).await?.1)
    }

    /// Discards the writes, and returns once the server has released the locks or is gone.
    pub async fn rollback(self) {
        let mut link = self.link.lock().await;
        if let Ok(Link { requests, mut replies, .. }) = std::mem::replace(&mut *link, Err(ended()))
        {
            drop(requests);
            replies.finish().await;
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
        // The stream is taken out of its slot until the reply has come. If this future is dropped,
        // the stream goes with it, so the next call cannot get this one's reply.
        let link = std::mem::replace(slot, Err(ended()));
        let outcome = async {
            let mut link = link?;
            let call = self.client.call();
            let request = TransactRequest {
                begin: None,
                operations: batch.operations,
                step,
                expect: call.expect(),
            };
            link.has_key = link.has_key || self.client.note_start(&request);
            // If the server has ended the stream, the replies say why.
            let _ = link.requests.send(within_size_limit(request)?).await;
            let reply = link.replies.next().await.map_err(|error| match error {
                Error::Connection(_) if ends && self.client.fails_over() => outcome_unknown(error),
                error => error,
            })?;
            let position = call.position_at(reply.sequence, &reply.heartbeat)?;
            Ok::<_, Error>((link, reply, position))
        };
        let (link, reply, position) =
            outcome.await.inspect_err(|error| *slot = Err(error.clone()))?;
        if ends {
            let Link { requests, mut replies, .. } = link;
            drop(requests);
            replies.finish().await;
        } else {
            *slot = Ok(link);
        }
        Ok((reply, position))
    }
}

fn ended() -> Error {
    Error::store(Reason::InvalidInput, "the transaction has ended")
}
