//! Choosing a transaction's branch, and running one that only reads.

use std::cmp::Ordering;

use sealstone_proto::etcd::compare::{CompareResult, CompareTarget, Operand};
use sealstone_proto::etcd::{request_op::Request, response_op::Response, *};

use super::range::range;
use super::reply::{ReplySize, bare_header};
use crate::error::Result;
use crate::etcd::history::{Reader, State, Version};
use crate::etcd::{errors, span::Span};

/// Whether both branches, and all that are nested in them, hold only ranges.
pub fn is_read_only(txn: &TxnRequest) -> bool {
    !any_operation(txn, &|request| !matches!(request, Request::RequestRange(_)))
}

/// Whether either branch has a range, put or delete that passes `test`, however deep it is nested.
pub fn any_operation(txn: &TxnRequest, test: &impl Fn(&Request) -> bool) -> bool {
    let operations = txn.success.iter().chain(&txn.failure);
    operations.filter_map(|operation| operation.request.as_ref()).any(|request| match request {
        Request::RequestTxn(nested) => any_operation(nested, test),
        request => test(request),
    })
}

/// The puts of both branches, however deep they are nested.
pub fn puts(txn: &TxnRequest) -> Vec<&PutRequest> {
    let mut found = Vec::new();
    for operation in txn.success.iter().chain(&txn.failure) {
        match &operation.request {
            Some(Request::RequestPut(put)) => found.push(put),
            Some(Request::RequestTxn(nested)) => found.extend(puts(nested)),
            _ => {}
        }
    }
    found
}

/// Runs a transaction that [`is_read_only`].
///
/// # Errors
///
/// Those of [`range`].
pub fn read_only_txn(
    reader: Reader<'_>,
    request: TxnRequest,
    size: &mut ReplySize<'_>,
) -> Result<TxnResponse> {
    read_branch(reader, choose(reader, request)?, size)
}

fn read_branch(
    reader: Reader<'_>,
    branch: Branch,
    size: &mut ReplySize<'_>,
) -> Result<TxnResponse> {
    let mut responses = Vec::new();
    for step in branch.steps {
        let response = match step {
            Step::Range(request) => {
                check_revision(reader.state, request.revision)?;
                Response::ResponseRange(range(reader, &request, size)?)
            }
            Step::Nested(branch) => Response::ResponseTxn(read_branch(reader, branch, size)?),
            Step::Put(_) | Step::Delete(_) => continue,
        };
        responses.push(ResponseOp { response: Some(response) });
    }
    Ok(TxnResponse { header: bare_header(0), succeeded: branch.succeeded, responses })
}

/// Checks the revision of a range within a transaction. As in etcd, it is compared with the state
/// before the transaction, even if it is negative.
pub(super) fn check_revision(before: State, revision: i64) -> Result<()> {
    match revision {
        0 => Ok(()),
        _ if revision > before.revision => Err(errors::future_revision().into()),
        _ if revision < before.compacted => Err(errors::compacted().into()),
        _ => Ok(()),
    }
}

/// The operations of a transaction that its comparisons have chosen.
pub(super) struct Branch {
    pub succeeded: bool,
    pub steps: Vec<Step>,
}

impl Branch {
    pub fn deletes(&self) -> bool {
        self.steps.iter().any(|step| match step {
            Step::Nested(branch) => branch.deletes(),
            step => matches!(step, Step::Delete(_)),
        })
    }
}

pub(super) enum Step {
    Range(RangeRequest),
    Put(PutRequest),
    Delete(DeleteRangeRequest),
    Nested(Branch),
}

/// All comparisons, the nested ones too, see the state before the transaction.
pub(super) fn choose(reader: Reader<'_>, request: TxnRequest) -> Result<Branch> {
    let succeeded = all(request.compare.iter().map(|compare| holds(reader, compare)))?;
    let step = |request| {
        Ok(match request {
            Request::RequestRange(request) => Step::Range(request),
            Request::RequestPut(request) => Step::Put(request),
            Request::RequestDeleteRange(request) => Step::Delete(request),
            Request::RequestTxn(nested) => Step::Nested(choose(reader, nested)?),
        })
    };
    let operations = if succeeded { request.success } else { request.failure };
    Ok(Branch {
        succeeded,
        steps: operations
            .into_iter()
            .filter_map(|it| it.request)
            .map(step)
            .collect::<Result<_>>()?,
    })
}

/// Whether a comparison holds for every key in its range. If the range is empty, it is made with a
/// key whose numbers are 0 and that has no value.
fn holds(reader: Reader<'_>, compare: &Compare) -> Result<bool> {
    let mut entries = reader
        .versions(&Span::new(&compare.key, &compare.range_end), reader.state.revision)
        .peekable();
    let satisfies = |version| {
        ordering(reader, compare, version).map(|ordering| match compare.result.try_into() {
            Ok(CompareResult::Equal) => ordering.is_eq(),
            Ok(CompareResult::NotEqual) => ordering.is_ne(),
            Ok(CompareResult::Greater) => ordering.is_gt(),
            Ok(CompareResult::Less) => ordering.is_lt(),
            Err(_) => true,
        })
    };
    match entries.peek() {
        None if compare.target() == CompareTarget::Value => Ok(false),
        None => satisfies(Version::default()),
        Some(_) => all(entries.map(|entry| satisfies(entry?.1))),
    }
}

/// An operand of another kind than the target counts as zero, or as empty.
fn ordering(reader: Reader<'_>, compare: &Compare, version: Version) -> Result<Ordering> {
    use CompareTarget as Target;
    let Ok(target) = Target::try_from(compare.target) else { return Ok(Ordering::Equal) };
    let (number, bytes) = match (target, &compare.operand) {
        (Target::Version, Some(Operand::Version(number)))
        | (Target::Create, Some(Operand::CreateRevision(number)))
        | (Target::Mod, Some(Operand::ModRevision(number)))
        | (Target::Lease, Some(Operand::Lease(number))) => (*number, &[][..]),
        (Target::Value, Some(Operand::Value(bytes))) => (0, &**bytes),
        _ => (0, &[][..]),
    };
    Ok(match target {
        Target::Version => version.count.cmp(&number),
        Target::Create => version.created.cmp(&number),
        Target::Mod => version.place.revision.cmp(&number),
        Target::Lease => version.lease.cmp(&number),
        Target::Value => reader.value(version)?.as_slice().cmp(bytes),
    })
}

fn all(mut checks: impl Iterator<Item = Result<bool>>) -> Result<bool> {
    checks.find(|check| !matches!(check, Ok(true))).unwrap_or(Ok(true))
}
