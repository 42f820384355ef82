//! The client, and its reads and writes.

use std::{sync::Arc, time::Duration};

use prost::Message;
use sealstone_proto::check_request_size;
use sealstone_proto::v1::{self, Durability, Freshness, Heartbeat, KeyRange, Reason};

use crate::batch::first_key;
use crate::endpoints::Route;
use crate::failover::{Effect, FAIL_OVER_FOR, Target};
use crate::outcomes::random_request_id;
use crate::{Batch, Committed, ConnectOptions, Error, Result, freshness::Heartbeats};

/// A connection to a server, which is re-established when needed. With one endpoint, only
/// [`transact`](Self::transact) ever repeats a call. With several, calls
/// [fail over](Self#failover).
///
/// Clones are cheap, and share the connection and the remembered heartbeat.
///
/// # Examples
///
/// ```
/// # mod loopback { include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/loopback.rs")); }
/// use sealstone_client::{Client, ConnectOptions};
///
/// # loopback::with_server(async |url| {
/// // `url` is that of a server which was started with `--insecure-no-tls`.
/// let client = Client::connect(url, ConnectOptions::default()).await?;
/// client.put("fruit/apple", "red").await?;
/// assert_eq!(client.get("fruit/apple").await?, Some(b"red".to_vec()));
///
/// // A keyspace is a separate map.
/// let users = client.create_keyspace("users").await?;
/// assert_eq!(users.get("fruit/apple").await?, None);
/// # Ok(()) });
/// ```
///
/// # Errors
///
/// A call returns [`Error::Connection`] if no whole answer arrives, and [`Error::Store`] with a
/// [`Reason`] if the store refuses or fails. Each method names the reasons that are
/// its own. These are common to many:
///
/// | Calls | Reason | When |
/// |---|---|---|
/// | Any | `RolledBack`, `Forked`, `Restored`, `HeartbeatTooOld` | The store does not satisfy the heartbeat that the client remembers |
/// | Any | `Tampered` | The store has found that its files were changed |
/// | Any | `PermissionDenied` | The client lacks a right |
/// | Any | `Busy`, `Closed` | The client's share of the server is taken, or the server is shutting down |
/// | Any | `Io` | The server's storage failed |
/// | Reads and writes | `NoSuchKeyspace` | The keyspace does not exist |
/// | Reads and writes | `NoQuorum`, `Fenced` | Too few witnesses answer, or another instance has taken the store over |
/// | Reads and writes | `InvalidInput` | The call asks for `Fresh` or `Stable`, and the store has no witnesses |
/// | Writes | `OutOfSpace`, `WritesHalted`, `ReadOnly` | The store does not take the write |
/// | Writes | `LockTimeout` | A transaction held a lock on a key for too long |
/// | Writes | `OutcomeUnknown` | The write failed on its way to the log or the witnesses |
///
/// A write may have been applied if it fails with [`Error::Connection`], `OutcomeUnknown`,
/// `Closed`, `Tampered` or `Unspecified`. [`write_once`](Self::write_once) makes it safe to repeat.
///
/// # Failover
///
/// In a cluster, the client learns which of its endpoints leads which keys, and sends a call to the
/// leader of its first key. For other calls and tries, the client uses one until that cannot be reached, breaks the connection,
/// is silent for three seconds, or answers `Closed`, `NoQuorum` or `OutcomeUnknown`. A call goes
/// round the list for 15 seconds from its first failure. If a try may have reached the server and
/// got no answer:
///
/// | Call | Then |
/// |---|---|
/// | Reads, `create_keyspace`, `resolve_request` | It is sent again |
/// | `put`, `delete`, `delete_range`, `write`, `write_once` | It is sent again under one request id, and takes effect at most once |
/// | `transact` | It learns whether it has committed, and otherwise runs again |
/// | Any other write, and a batch that is too large for a transaction | It fails with `OutcomeUnknown` |
/// | A scan, export, `verify`, `compact` or transaction that has had its first reply | It fails, and does not go on elsewhere |
///
/// A write that is still in doubt when the client gives up fails with `OutcomeUnknown`.
#[derive(Clone)]
pub struct Client {
    pub(crate) target: Target,
    /// Where the first try of a call goes, if not to the chosen endpoint.
    pub(crate) leader: Option<Route>,
    pub(crate) fail_over_for: Duration,
    pub(crate) heartbeats: Arc<Heartbeats>,
    pub(crate) keyspace: String,
    pub(crate) durability: Durability,
    pub(crate) freshness: i32,
}

/// A write's place in the store's history.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Position {
    sequence: u64,
    run: u64,
}

impl Position {
    /// A heartbeat with at least this sequence number covers the write.
    pub fn sequence(self) -> u64 {
        self.sequence
    }
}

impl Client {
    /// Connects to `https://HOST:PORT`, or in plaintext to `http://HOST:PORT`.
    ///
    /// `endpoint` may be a list, separated by commas, of endpoints that serve the same store. It is
    /// enough that one answers, and calls then [fail over](Self#failover).
    ///
    /// # Errors
    ///
    /// Returns [`Error::Config`] if `endpoint` is empty or malformed, if it mixes `http://` and
    /// `https://`, if `https://` comes without a CA or `http://` with certificates, or if a
    /// certificate or key is unusable. Returns [`Error::Connection`] if no server can be reached or
    /// the TLS handshake fails. An [expected heartbeat](ConnectOptions::expect) is not checked
    /// until the first call.
    pub async fn connect(endpoint: &str, options: ConnectOptions) -> Result<Self> {
        Ok(Self {
            target: options.open(endpoint).await?,
            leader: None,
            fail_over_for: FAIL_OVER_FOR,
            heartbeats: Arc::new(Heartbeats::new(options.expected)),
            keyspace: String::new(),
            durability: Durability::Unspecified,
            freshness: Freshness::Unspecified.into(),
        })
    }

    /// A clone that reads and writes the named keyspace. Its calls fail if no such keyspace exists.
    pub fn keyspace(&self, name: &str) -> Self {
        Self { keyspace: name.to_owned(), ..self.clone() }
    }

    /// A clone whose writes have this durability. The default is `Synced`, or `Stable` if the store
    /// has witnesses.
    pub fn durability(&self, durability: Durability) -> Self {
        Self { durability, ..self.clone() }
    }

    /// A clone whose reads have this freshness. The default is `Local`, or `Fresh` if the store has
    /// witnesses.
    pub fn freshness(&self, freshness: Freshness) -> Self {
        Self { freshness: freshness.into(), ..self.clone() }
    }

    /// The token of the newest heartbeat seen, without asking the server.
    pub fn last_heartbeat(&self) -> Option<String> {
        self.heartbeats.expected().pop()
    }

    /// Reads one key, and returns `None` if it is absent.
    ///
    /// # Errors
    ///
    /// Fails as [any read](Self#errors) can. An absent key is no error.
    pub async fn get(&self, key: impl AsRef<[u8]>) -> Result<Option<Vec<u8>>> {
        let keyspace = self.keyspace.clone();
        let key = key.as_ref().to_vec();
        let (call, near) = (self.call(), self.reading_near(&key));
        let request =
            v1::GetRequest { keyspace, key, freshness: self.freshness, expect: call.expect() };
        let request = within_size_limit(request)?;
        let reply = near.send(Effect::Read, request, async |mut rpc, it| rpc.get(it).await).await?;
        call.observe(&reply.heartbeat)?;
        Ok(reply.value)
    }

    /// Reads several keys from one snapshot.
    ///
    /// # Errors
    ///
    /// Fails with [`LimitExceeded`](Reason::LimitExceeded) for over 10,000 keys or over 32
    /// MiB of values, or as [any read](Self#errors) can.
    pub async fn multi_get(
        &self,
        keys: impl IntoIterator<Item = impl AsRef<[u8]>>,
    ) -> Result<Vec<Option<Vec<u8>>>> {
        let keys = Vec::from_iter(keys.into_iter().map(|key| key.as_ref().to_vec()));
        let near = self.reading_near(keys.first().map_or(&[], Vec::as_slice));
        let call = self.call();
        let request = v1::MultiGetRequest {
            keyspace: self.keyspace.clone(),
            keys,
            freshness: self.freshness,
            expect: call.expect(),
        };
        let request = within_size_limit(request)?;
        let reply =
            near.send(Effect::Read, request, async |mut rpc, it| rpc.multi_get(it).await).await?;
        call.observe(&reply.heartbeat)?;
        Ok(reply.lookups.into_iter().map(|lookup| lookup.value).collect())
    }

    /// Sets one key.
    ///
    /// # Errors
    ///
    /// Fails with [`LimitExceeded`](Reason::LimitExceeded) for a key over 65,535 bytes or a
    /// value over 16 MiB, or as [any write](Self#errors) can.
    pub async fn put(&self, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> Result<Position> {
        let mut batch = Batch::new();
        batch.put(key, value);
        self.write(batch).await
    }

    /// Removes one key.
    ///
    /// # Errors
    ///
    /// Fails as [any write](Self#errors) can. An absent key is no error.
    pub async fn delete(&self, key: impl AsRef<[u8]>) -> Result<Position> {
        let mut batch = Batch::new();
        batch.delete(key);
        self.write(batch).await
    }

    /// Removes every key in a range, such as `KeyRange::new("a".."b")`.
    ///
    /// # Errors
    ///
    /// Fails with [`PermissionDenied`](Reason::PermissionDenied) unless the client may write
    /// all of the range, or as [any write](Self#errors) can.
    pub async fn delete_range(&self, range: KeyRange) -> Result<Position> {
        let mut batch = Batch::new();
        batch.delete_range(range);
        self.write(batch).await
    }

    /// Applies a batch, all or nothing.
    ///
    /// # Errors
    ///
    /// Fails with [`LimitExceeded`](Reason::LimitExceeded) for a batch over 64 MiB, a key
    /// over 65,535 bytes or a value over 16 MiB. It can also fail as [any write](Self#errors) can.
    pub async fn write(&self, batch: Batch) -> Result<Position> {
        // An id costs the store a record, so only a write that may be sent again gets one.
        if self.fails_over() {
            match self.write_batch(batch.clone(), random_request_id()?.into()).await {
                // An id brings a transaction's lower limits. Nothing was written, so the batch can
                // still go without one.
                Err(error) if error.reason() == Some(Reason::LimitExceeded) => {}
                outcome => return Ok(outcome?.position),
            }
        }
        Ok(self.write_batch(batch, Vec::new()).await?.position)
    }

    pub(crate) async fn write_batch(&self, batch: Batch, request_id: Vec<u8>) -> Result<Committed> {
        let effect = if request_id.is_empty() { Effect::Once } else { Effect::Repeatable };
        let (keyspace, key) = first_key(&batch.operations).unwrap_or_default();
        let near = self.near(keyspace, key);
        let call = self.call();
        let request = v1::BatchRequest {
            request_id,
            keyspace: self.keyspace.clone(),
            operations: batch.operations,
            durability: self.durability.into(),
            expect: call.expect(),
        };
        let request = within_size_limit(request)?;
        let reply = near.send(effect, request, async |mut rpc, it| rpc.batch(it).await).await?;
        Ok(Committed { is_repeat: reply.repeat, position: call.position(reply)? })
    }

    /// Returns once the store's witnesses cover an earlier write.
    ///
    /// # Errors
    ///
    /// Fails with [`NoQuorum`](Reason::NoQuorum) if too few witnesses answer, with
    /// [`InvalidInput`](Reason::InvalidInput) if a single server has none, and with
    /// [`OutcomeUnknown`](Reason::OutcomeUnknown) if a single server has restarted since the write
    /// or is not the one that took it, or if a cluster has been recovered since. It can also fail
    /// as [any write](Self#errors) can.
    pub async fn wait_stable(&self, Position { sequence, run }: Position) -> Result<()> {
        let call = self.call();
        let request = v1::WaitStableRequest { sequence, run, expect: call.expect() };
        let reply =
            self.send(Effect::Read, request, async |mut rpc, it| rpc.wait_stable(it).await).await?;
        call.position(reply).map(drop)
    }

    pub(crate) fn call(&self) -> Call {
        Call { expected: self.heartbeats.expected(), heartbeats: self.heartbeats.clone() }
    }
}

/// The heartbeats that one request expected. The heartbeat in a reply to that request covers them,
/// and so replaces them.
pub(crate) struct Call {
    expected: Vec<String>,
    heartbeats: Arc<Heartbeats>,
}

impl Call {
    pub fn expect(&self) -> Vec<String> {
        self.expected.clone()
    }

    pub fn observe<'a>(&self, heartbeat: &'a Option<Heartbeat>) -> Result<&'a Heartbeat> {
        let heartbeat = heartbeat.as_ref().ok_or_else(Error::incomplete)?;
        self.heartbeats.observe(&self.expected, heartbeat);
        Ok(heartbeat)
    }

    pub fn position(&self, reply: v1::WriteResponse) -> Result<Position> {
        self.position_at(reply.sequence, &reply.heartbeat)
    }

    pub fn position_at(&self, sequence: u64, heartbeat: &Option<Heartbeat>) -> Result<Position> {
        Ok(Position { sequence, run: self.observe(heartbeat)?.run })
    }
}

/// Refuses a request that the server would refuse as too large, which saves sending it.
pub(crate) fn within_size_limit<T: Message>(request: T) -> Result<T> {
    check_request_size(request.encoded_len()).map_err(Error::from_status)?;
    Ok(request)
}
