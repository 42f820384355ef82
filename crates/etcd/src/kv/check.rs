//! What makes a request malformed, and which rights it needs.

use std::collections::BTreeSet;

use prost::Message;
use prost::encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field};

use crate::error::{self, Result};
use crate::wire::range_request::{SortOrder, SortTarget};
use crate::wire::request_op::Request;
use crate::wire::{DeleteRangeRequest, PutRequest, RangeRequest, RequestOp, TxnRequest};
use crate::{Caller, Right, Span};

/// etcd's defaults.
const MAX_REQUEST_BYTES: usize = 1536 << 10;
const MAX_OPERATIONS: usize = 128;
/// The decoder refuses anything deeper.
const MAX_DEPTH: usize = 100;

pub(crate) trait Checked {
    fn check_form(&self) -> Result<()>;
    fn check_rights(&self, caller: &(dyn Caller + 'static)) -> Result<()>;
}

pub(crate) fn check_size(request: &impl Message) -> Result<()> {
    ensure(request.encoded_len() <= MAX_REQUEST_BYTES, error::too_large)
}

fn ensure(holds: bool, error: fn() -> tonic::Status) -> Result<()> {
    if holds { Ok(()) } else { Err(error()) }
}

impl Checked for RangeRequest {
    fn check_form(&self) -> Result<()> {
        ensure(!self.key.is_empty(), error::empty_key)?;
        ensure(
            SortOrder::try_from(self.sort_order).is_ok()
                && SortTarget::try_from(self.sort_target).is_ok(),
            error::invalid_sort,
        )
    }

    fn check_rights(&self, caller: &(dyn Caller + 'static)) -> Result<()> {
        caller.require(Right::Read, Some(&Span::new(&self.key, &self.range_end)))
    }
}

impl Checked for PutRequest {
    fn check_form(&self) -> Result<()> {
        ensure(!self.key.is_empty(), error::empty_key)?;
        ensure(!self.ignore_value || self.value.is_empty(), error::value_provided)?;
        ensure(!self.ignore_lease || self.lease == 0, error::lease_provided)
    }

    fn check_rights(&self, caller: &(dyn Caller + 'static)) -> Result<()> {
        caller.require(Right::Write, Some(&Span::key(&self.key)))
    }
}

impl Checked for DeleteRangeRequest {
    fn check_form(&self) -> Result<()> {
        ensure(!self.key.is_empty(), error::empty_key)
    }

    fn check_rights(&self, caller: &(dyn Caller + 'static)) -> Result<()> {
        caller.require(Right::Write, Some(&Span::new(&self.key, &self.range_end)))
    }
}

impl Checked for TxnRequest {
    fn check_form(&self) -> Result<()> {
        check_parts(self, MAX_OPERATIONS)?;
        [&self.success, &self.failure].into_iter().try_for_each(|branch| writes(branch).map(drop))
    }

    /// On both branches, whichever is taken.
    fn check_rights(&self, caller: &(dyn Caller + 'static)) -> Result<()> {
        self.compare.iter().try_for_each(|it| {
            caller.require(Right::Read, Some(&Span::new(&it.key, &it.range_end)))
        })?;
        let mut requests =
            self.success.iter().chain(&self.failure).filter_map(|it| it.request.as_ref());
        requests.try_for_each(|request| checked(request).check_rights(caller))
    }
}

fn checked(request: &Request) -> &dyn Checked {
    match request {
        Request::Range(range) => range,
        Request::Put(put) => put,
        Request::DeleteRange(delete) => delete,
        Request::Txn(txn) => txn,
    }
}

/// A nested transaction may have as many operations as the ones around it have left.
fn check_parts(txn: &TxnRequest, allowed: usize) -> Result<()> {
    let widest = txn.compare.len().max(txn.success.len()).max(txn.failure.len());
    let left = allowed.checked_sub(widest).ok_or_else(error::too_many_operations)?;
    ensure(txn.compare.iter().all(|compare| !compare.key.is_empty()), error::empty_key)?;
    txn.success.iter().chain(&txn.failure).try_for_each(|operation| match &operation.request {
        Some(Request::Txn(nested)) => check_parts(nested, left),
        Some(request) => checked(request).check_form(),
        None => Err(error::key_not_found()),
    })
}

#[derive(Default)]
struct Writes<'a> {
    puts: BTreeSet<&'a [u8]>,
    deletes: Vec<&'a DeleteRangeRequest>,
}

impl<'a> Writes<'a> {
    /// As in etcd, an end of one zero byte is taken literally here, and so clashes with nothing.
    fn put(&mut self, key: &'a [u8]) -> Result<()> {
        let deletes = |it: &&DeleteRangeRequest| match &*it.range_end {
            [] => it.key == key,
            end => (&*it.key..end).contains(&key),
        };
        ensure(self.puts.insert(key) && !self.deletes.iter().any(deletes), error::duplicate_key)
    }
}

/// What a branch may write. It must not put a key twice, or put one that it deletes.
fn writes(branch: &[RequestOp]) -> Result<Writes<'_>> {
    let (requests, mut all) =
        (|| branch.iter().filter_map(|it| it.request.as_ref()), Writes::default());
    all.deletes.extend(
        requests().filter_map(|it| {
            if let Request::DeleteRange(delete) = it { Some(delete) } else { None }
        }),
    );
    for request in requests() {
        if let Request::Txn(nested) = request {
            // Only one of the two is taken, so they may put the same key.
            let (success, failure) = (writes(&nested.success)?, writes(&nested.failure)?);
            success.puts.union(&failure.puts).try_for_each(|key| all.put(key))?;
            all.deletes.extend(success.deletes.into_iter().chain(failure.deletes));
        }
    }
    requests()
        .try_for_each(|it| if let Request::Put(put) = it { all.put(&put.key) } else { Ok(()) })?;
    Ok(all)
}

/// The comparisons and operations of an encoded `TxnRequest`, the nested ones too. Each takes far
/// more memory once it is decoded.
pub(crate) fn count_operations(txn: &[u8]) -> usize {
    count_from(txn, 0)
}

/// Transactions are at the even depths, and operations at the odd ones.
fn count_from(mut message: &[u8], depth: usize) -> usize {
    let mut count = 0;
    while let Ok((tag, wire_type)) = decode_key(&mut message) {
        let mut field = message;
        if skip_field(wire_type, tag, &mut message, DecodeContext::default()).is_err() {
            break;
        }
        count += 1;
        if matches!(
            (depth % 2, tag, wire_type),
            (0, 2 | 3, WireType::LengthDelimited) | (1, 4, WireType::LengthDelimited)
        ) && depth < MAX_DEPTH
            && let Some(inner) =
                decode_varint(&mut field).ok().and_then(|len| field.get(..len as usize))
        {
            count += count_from(inner, depth + 1);
        }
    }
    count
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nested_operations_are_counted_and_values_are_not() {
        let operation = |request| RequestOp { request: Some(request) };
        let put =
            operation(Request::Put(PutRequest { value: vec![b'x'; 1000], ..Default::default() }));
        let nested = TxnRequest { failure: vec![RequestOp::default(); 500], ..Default::default() };
        let txn = TxnRequest {
            success: vec![put, operation(Request::Txn(nested))],
            ..Default::default()
        };
        assert_eq!(count_operations(&txn.encode_to_vec()), 504);
    }
}
