//! What makes a request malformed, and which rights it needs.

use std::collections::BTreeSet;

use prost::encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field};
use sealstone_proto::etcd::range_request::{SortOrder, SortTarget};
use sealstone_proto::etcd::request_op::Request;
use sealstone_proto::etcd::{DeleteRangeRequest, PutRequest, RangeRequest, RequestOp, TxnRequest};
use sealstone_proto::v1::Right;
use tonic::Status;

use crate::etcd::errors::{self, ensure};
use crate::etcd::{permit::Permit, span::Span};

/// The decoder refuses anything deeper.
const MAX_DEPTH: usize = 100;

type Result<T> = std::result::Result<T, Status>;

/// A request that can be checked without a look at the store.
pub trait Checked {
    /// Checks that the request is well formed, where a transaction may have `most_operations`.
    ///
    /// # Errors
    ///
    /// The error that etcd gives for the first fault.
    fn check_form(&self, most_operations: usize) -> Result<()>;

    /// Checks that `permit` covers all that the request may read or write.
    ///
    /// # Errors
    ///
    /// Those of [`Permit::require`].
    fn check_rights(&self, permit: Permit<'_>) -> Result<()>;

    /// Has `visit` look at all keys that the reply may tell of.
    fn visit_reads(&self, visit: &mut dyn FnMut(Span));
}

impl Checked for RangeRequest {
    fn check_form(&self, _: usize) -> Result<()> {
        ensure(!self.key.is_empty(), errors::empty_key)?;
        ensure(
            SortOrder::try_from(self.sort_order).is_ok()
                && SortTarget::try_from(self.sort_target).is_ok(),
            errors::invalid_sort,
        )
    }

    fn check_rights(&self, permit: Permit<'_>) -> Result<()> {
        permit.require(Right::Read, Some(&Span::new(&self.key, &self.range_end)))
    }

    fn visit_reads(&self, visit: &mut dyn FnMut(Span)) {
        visit(Span::new(&self.key, &self.range_end));
    }
}

impl Checked for PutRequest {
    fn check_form(&self, _: usize) -> Result<()> {
        ensure(!self.key.is_empty(), errors::empty_key)?;
        ensure(!self.ignore_value || self.value.is_empty(), errors::value_provided)?;
        ensure(!self.ignore_lease || self.lease == 0, errors::lease_provided)
    }

    fn check_rights(&self, permit: Permit<'_>) -> Result<()> {
        require_write(permit, &Span::key(&self.key), self.prev_kv)
    }

    fn visit_reads(&self, visit: &mut dyn FnMut(Span)) {
        self.prev_kv.then(|| visit(Span::key(&self.key)));
    }
}

impl Checked for DeleteRangeRequest {
    fn check_form(&self, _: usize) -> Result<()> {
        ensure(!self.key.is_empty(), errors::empty_key)
    }

    fn check_rights(&self, permit: Permit<'_>) -> Result<()> {
        require_write(permit, &Span::new(&self.key, &self.range_end), self.prev_kv)
    }

    fn visit_reads(&self, visit: &mut dyn FnMut(Span)) {
        self.prev_kv.then(|| visit(Span::new(&self.key, &self.range_end)));
    }
}

impl Checked for TxnRequest {
    fn check_form(&self, most_operations: usize) -> Result<()> {
        check_parts(self, most_operations)?;
        [&self.success, &self.failure].into_iter().try_for_each(|branch| writes(branch).map(drop))
    }

    /// A transaction needs the rights for both branches, whichever is taken.
    fn check_rights(&self, permit: Permit<'_>) -> Result<()> {
        self.compare.iter().try_for_each(|it| {
            permit.require(Right::Read, Some(&Span::new(&it.key, &it.range_end)))
        })?;
        both_branches(self).try_for_each(|request| request.check_rights(permit))
    }

    fn visit_reads(&self, visit: &mut dyn FnMut(Span)) {
        self.compare.iter().for_each(|it| visit(Span::new(&it.key, &it.range_end)));
        both_branches(self).for_each(|request| request.visit_reads(visit));
    }
}

fn both_branches(txn: &TxnRequest) -> impl Iterator<Item = &dyn Checked> {
    txn.success.iter().chain(&txn.failure).filter_map(|it| it.request.as_ref()).map(checked)
}

/// A role may allow writing without reading.
fn require_write(permit: Permit<'_>, span: &Span, also_reads: bool) -> Result<()> {
    permit.require(Right::Write, Some(span))?;
    if also_reads { permit.require(Right::Read, Some(span)) } else { Ok(()) }
}

fn checked(request: &Request) -> &dyn Checked {
    match request {
        Request::RequestRange(range) => range,
        Request::RequestPut(put) => put,
        Request::RequestDeleteRange(delete) => delete,
        Request::RequestTxn(txn) => txn,
    }
}

/// A nested transaction may have as many operations as the ones around it have left.
fn check_parts(txn: &TxnRequest, allowed: usize) -> Result<()> {
    let widest = txn.compare.len().max(txn.success.len()).max(txn.failure.len());
    let left = allowed.checked_sub(widest).ok_or_else(errors::too_many_operations)?;
    ensure(txn.compare.iter().all(|compare| !compare.key.is_empty()), errors::empty_key)?;
    txn.success.iter().chain(&txn.failure).try_for_each(|operation| match &operation.request {
        Some(Request::RequestTxn(nested)) => check_parts(nested, left),
        Some(request) => checked(request).check_form(left),
        None => Err(errors::key_not_found()),
    })
}

/// The keys that a branch may put, and the ranges that it may delete.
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
        ensure(self.puts.insert(key) && !self.deletes.iter().any(deletes), errors::duplicate_key)
    }
}

/// What a branch may write. It must not put a key twice, or put one that it deletes.
fn writes(branch: &[RequestOp]) -> Result<Writes<'_>> {
    let requests = || branch.iter().filter_map(|it| it.request.as_ref());
    let mut all = Writes::default();
    all.deletes.extend(requests().filter_map(|it| {
        if let Request::RequestDeleteRange(delete) = it { Some(delete) } else { None }
    }));
    for request in requests() {
        if let Request::RequestTxn(nested) = request {
            // Only one of the two is taken, so they may put the same key.
            let success = writes(&nested.success)?;
            let failure = writes(&nested.failure)?;
            success.puts.union(&failure.puts).try_for_each(|key| all.put(key))?;
            all.deletes.extend(success.deletes.into_iter().chain(failure.deletes));
        }
    }
    requests().try_for_each(|it| {
        if let Request::RequestPut(put) = it { all.put(&put.key) } else { Ok(()) }
    })?;
    Ok(all)
}

/// Counts the comparisons and operations of an encoded `TxnRequest`, the nested ones too. Each takes
/// far more memory once it is decoded.
pub fn count_operations(txn: &[u8]) -> usize {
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
    use prost::Message;

    use super::*;

    #[test]
    fn nested_operations_are_counted_and_values_are_not() {
        let operation = |request| RequestOp { request: Some(request) };
        let put = operation(Request::RequestPut(PutRequest {
            value: vec![b'x'; 1000],
            ..Default::default()
        }));
        let nested = TxnRequest { failure: vec![RequestOp::default(); 500], ..Default::default() };
        let txn = TxnRequest {
            success: vec![put, operation(Request::RequestTxn(nested))],
            ..Default::default()
        };
        assert_eq!(count_operations(&txn.encode_to_vec()), 504);
    }
}
