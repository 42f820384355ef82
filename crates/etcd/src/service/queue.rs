//! The line that those who want a lock or an office stand in.
//!
//! Each has a key under the name, with its lease, and the oldest key is at the front. etcd's clients
//! use the same keys, so they can stand in one line with those who call the server.

use machine::audit::Denial;
use machine::etcd::Span;
use tonic::Status;

use super::{kv, lease};
use crate::call::Call;
use crate::error::Result;
use crate::watch::Follower;
use crate::wire::compare::{CompareTarget, Operand};
use crate::wire::range_request::{SortOrder, SortTarget};
use crate::wire::{event::EventType, request_op::Request, response_op::Response, *};

/// The time to live of the lease that is granted for a caller who names none.
const DEFAULT_TTL: i64 = 60;

/// A place in a line. If it is dropped before it has reached the front, it is given up. But a key that
/// was there before stays, as its owner may hold the lock by it.
pub(super) struct Place {
    pub key: Vec<u8>,
    pub lease: i64,
    /// The revision that has created the key.
    pub revision: i64,
    /// The header of the reply that has taken the place.
    pub header: Option<ResponseHeader>,
    /// The key's value, if it was there before.
    pub old_value: Option<Vec<u8>>,
    name: Vec<u8>,
    call: Call,
    /// Whether the key stays when this is dropped.
    pub is_kept: bool,
}

impl Place {
    /// A lock has no `value`. As in etcd, a caller who may not read its line gets no place in it.
    pub async fn take(call: &Call, name: &[u8], lease: i64, value: Option<&[u8]>) -> Result<Self> {
        let lease = lease_or_new(call, lease).await?;
        let id = format!("/{}{:x}", if lease < 0 { "-" } else { "" }, lease.unsigned_abs());
        let key = [name, id.as_bytes()].concat();
        let put = PutRequest {
            key: key.clone(),
            value: value.unwrap_or_default().into(),
            lease,
            ..Default::default()
        };
        let get = RangeRequest { key: key.clone(), ..Default::default() };
        let mut txn = if_created_at(&key, 0, Request::RequestPut(put));
        txn.failure.push(RequestOp { request: Some(Request::RequestRange(get)) });
        if value.is_none() {
            // This branch is not always taken, but its rights are always demanded.
            let look = RequestOp { request: Some(Request::RequestRange(front(name))) };
            txn.failure.insert(0, look);
        }
        let TxnResponse { header, mut responses, .. } = kv::txn(call.clone(), txn).await?;
        let old = match responses.pop().and_then(|it| it.response) {
            Some(Response::ResponseRange(mut range)) => range.kvs.pop(),
            _ => None,
        };
        Ok(Self {
            revision: old
                .as_ref()
                .map_or(header.unwrap_or_default().revision, |it| it.create_revision),
            is_kept: old.is_some(),
            old_value: old.map(|it| it.value),
            key,
            lease,
            header,
            name: name.into(),
            call: call.clone(),
        })
    }

    /// Waits until no older key is left. Returns the header of the read that has found the own key
    /// still there after that, or `None` if it is gone, as when its lease has run out.
    pub async fn reach_front(&mut self) -> Result<Option<ResponseHeader>> {
        let ahead = RangeRequest {
            sort_order: SortOrder::Descend.into(),
            max_create_revision: self.revision - 1,
            keys_only: true,
            ..front(&self.name)
        };
        while let (Some(last), header) = first(&self.call, ahead.clone()).await? {
            let mut deletes = Follower::new(Span::key(&last.key), header, &[EventType::Delete]);
            deletes.next(&self.call).await?;
        }
        let own = RangeRequest { key: self.key.clone(), keys_only: true, ..Default::default() };
        let (own, header) = first(&self.call, own).await?;
        self.is_kept = true;
        Ok(own.filter(|it| it.create_revision == self.revision).map(|_| header))
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        if !self.is_kept
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            // If this fails, the key goes with its lease.
            runtime.spawn(leave(self.call.clone(), std::mem::take(&mut self.key), self.revision));
        }
    }
}

/// Deletes `key`, if it is the one that `revision` has created.
pub(super) async fn leave(call: Call, key: Vec<u8>, revision: i64) -> Result<TxnResponse> {
    let delete = DeleteRangeRequest { key: key.clone(), ..Default::default() };
    kv::txn(call, if_created_at(&key, revision, Request::RequestDeleteRange(delete))).await
}

pub(super) async fn lease_or_new(call: &Call, id: i64) -> Result<i64> {
    if id != 0 {
        return Ok(id);
    }
    Ok(lease::grant(call.clone(), LeaseGrantRequest { ttl: DEFAULT_TTL, id }).await?.id)
}

pub(super) fn if_created_at(key: &[u8], revision: i64, then: Request) -> TxnRequest {
    let compare = Compare {
        target: CompareTarget::Create.into(),
        key: key.into(),
        operand: Some(Operand::CreateRevision(revision)),
        ..Default::default()
    };
    TxnRequest {
        compare: vec![compare],
        success: vec![RequestOp { request: Some(then) }],
        failure: vec![],
    }
}

/// All keys of the line `name`.
pub(super) fn line(name: &[u8]) -> Span {
    let RangeRequest { key, range_end, .. } = front(name);
    Span::new(&key, &range_end)
}

/// The request for the oldest key of the line `name`.
pub(super) fn front(name: &[u8]) -> RangeRequest {
    RangeRequest {
        key: [name, b"/"].concat(),
        range_end: [name, b"0"].concat(),
        limit: 1,
        sort_order: SortOrder::Ascend.into(),
        sort_target: SortTarget::Create.into(),
        ..Default::default()
    }
}

pub(super) async fn first(
    call: &Call,
    request: RangeRequest,
) -> Result<(Option<KeyValue>, ResponseHeader)> {
    let RangeResponse { mut kvs, header, .. } = kv::range(call.clone(), request).await?;
    drop(call.caller.share.take_reply());
    Ok((kvs.pop(), header.unwrap_or_default()))
}

/// In etcd these services are its own clients, and pass an error on without its code.
pub(super) fn without_code(error: Status) -> Status {
    let is_etcds = error.message().starts_with("etcdserver: ");
    if !is_etcds {
        return error;
    }
    let plain = Status::unknown(error.message());
    Denial::in_status(&error).into_iter().fold(plain, |plain, denial| denial.attach_to(plain))
}
