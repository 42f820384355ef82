//! Puts, deletes and transactions.

use std::cmp::Ordering;

use super::{Tally, bare_header, range};
use crate::Span;
use crate::error::{self, Result};
use crate::history::{Edit, Reader, State, Version};
use crate::wire::compare::{CompareResult, CompareTarget, Operand};
use crate::wire::{request_op::Request, response_op::Response, *};

/// Carries requests out within one edit.
pub(crate) struct Operations<'a, 'e> {
    pub edit: &'a mut Edit<'e>,
    pub tally: Tally<'a>,
}

impl Operations<'_, '_> {
    pub fn put(&mut self, mut request: PutRequest) -> Result<PutResponse> {
        let (reader, mut prev_kv) = (self.edit.reader(), None);
        if request.lease != 0 {
            reader.lease(request.lease)?.ok_or_else(error::lease_not_found)?;
        }
        if request.prev_kv || request.ignore_value || request.ignore_lease {
            let old = reader
                .versions(&Span::key(&request.key), reader.state.revision)
                .next()
                .transpose()?;
            let old = old
                .map(|(key, version)| reader.value(version).map(|value| version.with(key, value)))
                .transpose()?;
            let needed = || old.as_ref().ok_or_else(error::key_not_found);
            if request.ignore_value {
                request.value.clone_from(&needed()?.value);
            }
            if request.ignore_lease {
                request.lease = needed()?.lease;
            }
            prev_kv =
                old.filter(|_| request.prev_kv).map(|old| self.tally.keep(old)).transpose()?;
        }
        self.edit.put(request.key, request.value, request.lease)?;
        Ok(PutResponse { header: bare_header(self.edit.state.revision), prev_kv })
    }

    pub fn delete(&mut self, request: &DeleteRangeRequest) -> Result<DeleteRangeResponse> {
        let (reader, mut doomed, mut prev_kvs) = (self.edit.reader(), Vec::new(), Vec::new());
        for entry in
            reader.versions(&Span::new(&request.key, &request.range_end), reader.state.revision)
        {
            let (key, version) = entry?;
            self.tally.add(size_of::<Version>() + key.len())?;
            if request.prev_kv {
                prev_kvs.push(self.tally.keep(version.with(key.clone(), reader.value(version)?))?);
            }
            doomed.push((key, version));
        }
        let deleted = doomed.len() as i64;
        doomed.into_iter().try_for_each(|(key, version)| self.edit.delete(key, version))?;
        Ok(DeleteRangeResponse { header: bare_header(self.edit.state.revision), deleted, prev_kvs })
    }

    pub fn txn(&mut self, request: TxnRequest) -> Result<TxnResponse> {
        let branch = choose(self.edit.reader(), request)?;
        self.run(branch)
    }

    fn run(&mut self, Branch { succeeded, steps }: Branch) -> Result<TxnResponse> {
        let respond = |step| {
            let response = match step {
                Step::Range(request) => {
                    check_revision(self.edit.before, request.revision)?;
                    Response::Range(range(self.edit.reader(), &request, &mut self.tally)?)
                }
                Step::Put(request) => Response::Put(self.put(request)?),
                Step::Delete(request) => Response::DeleteRange(self.delete(&request)?),
                Step::Nested(branch) => Response::Txn(self.run(branch)?),
            };
            Ok(ResponseOp { response: Some(response) })
        };
        Ok(TxnResponse {
            header: bare_header(0),
            succeeded,
            responses: steps.into_iter().map(respond).collect::<Result<_>>()?,
        })
    }
}

/// For a transaction whose branches hold only ranges.
pub(crate) fn read_only_txn(
    reader: Reader<'_>,
    request: TxnRequest,
    tally: &mut Tally<'_>,
) -> Result<TxnResponse> {
    let (Branch { succeeded, steps }, mut responses) = (choose(reader, request)?, Vec::new());
    for step in steps {
        if let Step::Range(request) = step {
            check_revision(reader.state, request.revision)?;
            responses.push(ResponseOp {
                response: Some(Response::Range(range(reader, &request, tally)?)),
            });
        }
    }
    Ok(TxnResponse { header: None, succeeded, responses })
}

/// Within a transaction, etcd holds a revision to the state before it, and a negative one too.
fn check_revision(before: State, revision: i64) -> Result<()> {
    match revision {
        0 => Ok(()),
        _ if revision > before.revision => Err(error::future_revision()),
        _ if revision < before.compacted => Err(error::compacted()),
        _ => Ok(()),
    }
}

struct Branch {
    succeeded: bool,
    steps: Vec<Step>,
}

enum Step {
    Range(RangeRequest),
    Put(PutRequest),
    Delete(DeleteRangeRequest),
    Nested(Branch),
}

/// All comparisons, the nested ones too, see the state before the transaction.
fn choose(reader: Reader<'_>, request: TxnRequest) -> Result<Branch> {
    let succeeded = all(request.compare.iter().map(|compare| holds(reader, compare)))?;
    let step = |request| {
        Ok(match request {
            Request::Range(request) => Step::Range(request),
            Request::Put(request) => Step::Put(request),
            Request::DeleteRange(request) => Step::Delete(request),
            Request::Txn(nested) => Step::Nested(choose(reader, nested)?),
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

/// For every key in the range. If there is none, for a key whose numbers are 0 and that has no value.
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
