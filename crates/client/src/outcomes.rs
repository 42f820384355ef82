//! Writes that are conditional, applied at most once, or decided later.

use sealstone_proto::v1;

use crate::client::within_size_limit;
use crate::failover::Effect;
use crate::{Batch, Client, Error, Position, Result};

/// The outcome of a write that had a request id.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Committed {
    /// The write's position. For a repeat, it is a position at or after that of the first write.
    pub position: Position,
    /// An earlier write had this id, so this one changed nothing. With several endpoints, that may
    /// have been an earlier try of the same call.
    pub is_repeat: bool,
}

/// The outcome of a [`compare_and_swap`](Client::compare_and_swap).
///
/// # Examples
///
/// ```
/// # mod loopback { include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/loopback.rs")); }
/// use sealstone_client::Swap;
///
/// # loopback::with_client(async |client| {
/// let first = client.compare_and_swap("leader", None, Some(b"ada")).await?;
/// assert!(matches!(first, Swap::Done(_)));
///
/// let second = client.compare_and_swap("leader", None, Some(b"grace")).await?;
/// assert_eq!(second, Swap::Refused(Some(b"ada".to_vec())));
/// # Ok(()) });
/// ```
#[derive(Debug, Clone, PartialEq, Eq)]
#[must_use = "the swap may have been refused"]
pub enum Swap {
    /// The key had the expected value, and has the new one.
    Done(Position),
    /// The key has this value, and was left as it is.
    Refused(Option<Vec<u8>>),
}

impl Client {
    /// Sets `key` to `new` if its value is `expected`. In both, `None` stands for an absent key.
    ///
    /// # Errors
    ///
    /// Fails as [`put`](Self::put) does. A key with another value is no error, but
    /// [`Swap::Refused`].
    pub async fn compare_and_swap(
        &self,
        key: impl AsRef<[u8]>,
        expected: Option<&[u8]>,
        new: Option<&[u8]>,
    ) -> Result<Swap> {
        let call = self.call();
        let request = v1::CompareAndSwapRequest {
            keyspace: self.keyspace.clone(),
            key: key.as_ref().to_vec(),
            expected: expected.map(Vec::from),
            value: new.map(Vec::from),
            durability: self.durability.into(),
            expect: call.expect(),
        };
        let request = within_size_limit(request)?;
        let reply = self
            .near("", &request.key)
            .send(Effect::Once, request, async |mut rpc, it| rpc.compare_and_swap(it).await)
            .await?;
        let position = call.position_at(reply.sequence.unwrap_or(0), &reply.heartbeat)?;
        Ok(reply.sequence.map_or(Swap::Refused(reply.found), |_| Swap::Done(position)))
    }

    /// Applies a batch, unless a write with this `id` of up to 64 bytes has been applied. So after
    /// a lost reply it is safe to send again.
    ///
    /// # Errors
    ///
    /// Fails with [`InvalidInput`](crate::Reason::InvalidInput) if `id` is empty or over 64 bytes,
    /// or as [`write`](Self::write) does.
    pub async fn write_once(&self, batch: Batch, id: impl AsRef<[u8]>) -> Result<Committed> {
        self.write_batch(batch, request_id(id.as_ref())?).await
    }

    /// Says whether a write with this `id` has been applied. If not, none ever will be.
    ///
    /// # Errors
    ///
    /// Fails with [`InvalidInput`](crate::Reason::InvalidInput) if `id` is empty or over 64 bytes.
    /// It records that the id may no longer be used, so it can also fail as [any
    /// write](Self#errors) can.
    pub async fn resolve_request(&self, id: impl AsRef<[u8]>) -> Result<bool> {
        let call = self.call();
        let request_id = id.as_ref().to_vec();
        let durability = self.durability.into();
        let request = v1::ResolveRequestRequest { request_id, durability, expect: call.expect() };
        let reply = self
            .send(Effect::Repeatable, request, async |mut rpc, it| rpc.resolve_request(it).await)
            .await?;
        call.observe(&reply.heartbeat).map(|_| reply.applied)
    }

    /// The names of the transactions that are prepared and not yet decided.
    ///
    /// # Errors
    ///
    /// Fails with [`PermissionDenied`](crate::Reason::PermissionDenied) if the client may write
    /// nothing, or as [any read](Self#errors) can.
    pub async fn prepared(&self) -> Result<Vec<String>> {
        let call = self.call();
        let request = v1::ListPreparedRequest { freshness: self.freshness, expect: call.expect() };
        let reply = self
            .send(Effect::Read, request, async |mut rpc, it| rpc.list_prepared(it).await)
            .await?;
        call.observe(&reply.heartbeat)?;
        Ok(reply.names)
    }

    /// Applies the writes of a prepared transaction, and releases its locks.
    ///
    /// # Errors
    ///
    /// Fails with [`NotPrepared`](crate::Reason::NotPrepared) if no transaction of this name is
    /// prepared. Fails with [`PermissionDenied`](crate::Reason::PermissionDenied) if the client has
    /// lost the right to one of the writes, and the transaction then stays prepared. It can also
    /// fail as [any write](Self#errors) can.
    pub async fn commit_prepared(&self, name: &str) -> Result<Position> {
        self.decide(name, true).await
    }

    /// Discards a prepared transaction, and releases its locks.
    ///
    /// # Errors
    ///
    /// Fails with [`NotPrepared`](crate::Reason::NotPrepared) if no transaction of this name is
    /// prepared, or as [any write](Self#errors) can.
    pub async fn rollback_prepared(&self, name: &str) -> Result<Position> {
        self.decide(name, false).await
    }

    async fn decide(&self, name: &str, commit: bool) -> Result<Position> {
        let call = self.call();
        let request = v1::DecidePreparedRequest {
            name: name.to_owned(),
            commit: Some(commit),
            durability: self.durability.into(),
            expect: call.expect(),
        };
        let reply = self
            .send(Effect::Once, request, async |mut rpc, it| rpc.decide_prepared(it).await)
            .await?;
        call.position(reply)
    }
}

pub(crate) fn random_request_id() -> Result<[u8; 16]> {
    let mut id = [0; 16];
    getrandom::fill(&mut id).map_err(|cause| Error::Config(format!("no randomness: {cause}")))?;
    Ok(id)
}

/// Refuses an empty request id. On the wire that means no id, so a repeated write would be applied
/// twice with no warning.
pub(crate) fn request_id(id: &[u8]) -> Result<Vec<u8>> {
    if id.is_empty() {
        return Err(Error::store(v1::Reason::InvalidInput, "a request id may not be empty"));
    }
    Ok(id.to_vec())
}
