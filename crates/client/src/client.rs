//! The client, and its reads and writes.

use std::sync::Arc;

use prost::Message;
use sealstone_proto::v1::{
    self, Durability, Freshness, Heartbeat, KeyRange, store_client::StoreClient,
};
use sealstone_proto::{MAX_MESSAGE_SIZE, check_request_size};
use tonic::{Response, Status, transport::Channel};

use crate::{Batch, Committed, ConnectOptions, Error, Result, freshness::Heartbeats};

/// A connection to a server, which is re-established when needed. Only
/// [`transact`](Self::transact) ever repeats a call.
///
/// Clones are cheap, and share the connection and the remembered heartbeat.
#[derive(Clone)]
pub struct Client {
    rpc: StoreClient<Channel>,
    heartbeats: Arc<Heartbeats>,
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
    pub async fn connect(endpoint: &str, options: ConnectOptions) -> Result<Self> {
        let channel = options.open(endpoint).await?;
        Ok(Self {
            rpc: StoreClient::new(channel).max_decoding_message_size(MAX_MESSAGE_SIZE),
            heartbeats: Arc::new(Heartbeats::new(options.expected)),
            keyspace: String::new(),
            durability: Durability::Unspecified,
            freshness: Freshness::Unspecified.into(),
        })
    }

    /// A clone that reads and writes the named keyspace. Its calls fail if there is none.
    pub fn keyspace(&self, name: &str) -> Self {
        Self { keyspace: name.to_owned(), ..self.clone() }
    }

    /// A clone whose writes have this durability in place of `Synced`, or with witnesses `Stable`.
    pub fn durability(&self, durability: Durability) -> Self {
        Self { durability, ..self.clone() }
    }

    /// A clone whose reads have this freshness in place of `Local`, or with witnesses `Fresh`.
    pub fn freshness(&self, freshness: Freshness) -> Self {
        Self { freshness: freshness.into(), ..self.clone() }
    }

    /// The token of the newest heartbeat seen, without asking the server.
    pub fn last_heartbeat(&self) -> Option<String> {
        self.heartbeats.expected().pop()
    }

    /// Reads one key.
    pub async fn get(&self, key: impl AsRef<[u8]>) -> Result<Option<Vec<u8>>> {
        let keyspace = self.keyspace.clone();
        let key = key.as_ref().to_vec();
        let (mut rpc, call) = self.call();
        let request =
            v1::GetRequest { keyspace, key, freshness: self.freshness, expect: call.expect() };
        let reply = received(rpc.get(bounded(request)?).await)?;
        call.observe(&reply.heartbeat)?;
        Ok(reply.value)
    }

    /// Reads several keys from one snapshot.
    pub async fn multi_get(
        &self,
        keys: impl IntoIterator<Item = impl AsRef<[u8]>>,
    ) -> Result<Vec<Option<Vec<u8>>>> {
        let keys = keys.into_iter().map(|key| key.as_ref().to_vec()).collect();
        let (mut rpc, call) = self.call();
        let request = v1::MultiGetRequest {
            keyspace: self.keyspace.clone(),
            keys,
            freshness: self.freshness,
            expect: call.expect(),
        };
        let reply = received(rpc.multi_get(bounded(request)?).await)?;
        call.observe(&reply.heartbeat)?;
        Ok(reply.lookups.into_iter().map(|lookup| lookup.value).collect())
    }

    /// Sets one key.
    pub async fn put(&self, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> Result<Position> {
        let mut batch = Batch::new();
        batch.put(key, value);
        self.write(batch).await
    }

    /// Removes one key.
    pub async fn delete(&self, key: impl AsRef<[u8]>) -> Result<Position> {
        let mut batch = Batch::new();
        batch.delete(key);
        self.write(batch).await
    }

    /// Removes every key in a range, such as `KeyRange::new("a".."b")`.
    pub async fn delete_range(&self, range: KeyRange) -> Result<Position> {
        let mut batch = Batch::new();
        batch.delete_range(range);
        self.write(batch).await
    }

    /// Applies a batch, all or nothing.
    pub async fn write(&self, batch: Batch) -> Result<Position> {
        Ok(self.write_batch(batch, Vec::new()).await?.position)
    }

    pub(crate) async fn write_batch(&self, batch: Batch, request_id: Vec<u8>) -> Result<Committed> {
        let (mut rpc, call) = self.call();
        let request = v1::BatchRequest {
            request_id,
            keyspace: self.keyspace.clone(),
            operations: batch.operations,
            durability: self.durability.into(),
            expect: call.expect(),
        };
        let reply = received(rpc.batch(bounded(request)?).await)?;
        Ok(Committed { is_repeat: reply.repeat, position: call.position(reply)? })
    }

    /// Returns once the store's witnesses cover an earlier write.
    pub async fn wait_stable(&self, Position { sequence, run }: Position) -> Result<()> {
        let (mut rpc, call) = self.call();
        let request = v1::WaitStableRequest { sequence, run, expect: call.expect() };
        call.position(received(rpc.wait_stable(request).await)?).map(drop)
    }

    pub(crate) fn call(&self) -> (StoreClient<Channel>, Call) {
        let call =
            Call { expected: self.heartbeats.expected(), heartbeats: self.heartbeats.clone() };
        (self.rpc.clone(), call)
    }
}

/// Ties the heartbeats that one request expects to those that its replies bring.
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

pub(crate) fn received<T>(reply: std::result::Result<Response<T>, Status>) -> Result<T> {
    reply.map(Response::into_inner).map_err(Error::from_status)
}

/// Saves sending what the server would refuse.
pub(crate) fn bounded<T: Message>(request: T) -> Result<T> {
    check_request_size(request.encoded_len()).map_err(Error::from_status)?;
    Ok(request)
}
