//! Puts, deletes and transactions.

use std::cell::Cell;
use std::cmp::Ordering;

use prost::Message;
use tonic::Status;

use super::{Tally, bare_header, range};
use crate::Span;
use crate::error::{self, Result};
use crate::history::{Edit, Reader, Source, State, Version};
use crate::wire::compare::{CompareResult, CompareTarget, Operand};
use crate::wire::{request_op::Request, response_op::Response, *};

/// All other writes wait while a transaction reads, so it may read only so many records beside those
/// that it deletes. A large record counts once more for each KiB.
const MAX_RECORDS_READ: usize = 1_000_000;

/// Carries requests out within one edit.
pub(crate) struct Operations<'a, 'e> {
    edit: &'a mut Edit<'e>,
    tally: Tally<'a>,
    /// How many more records may be read. Only a transaction has a limit.
    allowance: Cell<usize>,
}

impl<'a, 'e> Operations<'a, 'e> {
    pub fn new(edit: &'a mut Edit<'e>, tally: Tally<'a>) -> Self {
        Self { edit, tally, allowance: Cell::new(usize::MAX) }
    }

    pub fn put(&mut self, mut request: PutRequest) -> Result<PutResponse> {
        let (reader, mut prev_kv) = (self.edit.reader(), None);
        check_lease(reader, request.lease)?;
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
        let mut rest = Some(Span::new(&request.key, &request.range_end));
        let mut prev_kvs = Vec::new();
        let mut deleted = 0;
        while let Some(span) = rest {
            let proceed = |len| count_read(&self.allowance, len);
            let doomed = Reader { proceed: &proceed, ..self.edit.reader() }.piece_of(&span)?;
            let refund: usize =
                doomed.iter().map(|(key, it)| cost(key.len() + it.encoded_len())).sum();
            self.allowance.set(self.allowance.get().saturating_add(refund));
            rest = doomed.last().filter(|_| !span.is_key()).map(|(key, _)| span.after(key));
            for (key, version) in doomed {
                if request.prev_kv {
                    let value = self.edit.reader().value(version)?;
                    prev_kvs.push(self.tally.keep(version.with(key.clone(), value))?);
                }
                self.edit.delete(key, version)?;
                deleted += 1;
            }
        }
        Ok(DeleteRangeResponse { header: bare_header(self.edit.state.revision), deleted, prev_kvs })
    }

    pub fn txn(&mut self, request: TxnRequest) -> Result<TxnResponse> {
        self.allowance.set(MAX_RECORDS_READ);
        let proceed = |len| count_read(&self.allowance, len);
        let branch = choose(Reader { proceed: &proceed, ..self.edit.reader() }, request)?;
        if branch.deletes() {
            check_ahead(self.edit.reader(), &branch)?;
        }
        self.run(branch)
    }

    fn range(&mut self, request: &RangeRequest) -> Result<RangeResponse> {
        check_revision(self.edit.before, request.revision)?;
        let proceed = |len| count_read(&self.allowance, len);
        let mut reader = Reader { proceed: &proceed, ..self.edit.reader() };
        // The past needs nothing of the edit, whose reads would each take memory.
        let snapshot = (request.revision > 0).then(|| self.edit.db.snapshot());
        if let Some(snapshot) = &snapshot {
            reader.source = Source::Snapshot(snapshot);
        }
        range(reader, request, &mut self.tally)
    }

    fn run(&mut self, Branch { succeeded, steps }: Branch) -> Result<TxnResponse> {
        let respond = |step| {
            let response = match step {
                Step::Range(request) => Response::Range(self.range(&request)?),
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

fn cost(record_len: usize) -> usize {
    1 + (record_len >> 10)
}

fn count_read(allowance: &Cell<usize>, record_len: usize) -> Result<()> {
    let left = allowance.get().checked_sub(cost(record_len)).ok_or_else(|| {
        Status::invalid_argument(format!(
            "etcdserver: a txn that writes may read {MAX_RECORDS_READ} records, or as many KiB; \
             list them apart"
        ))
    });
    left.map(|left| allowance.set(left))
}

/// Finds the step that would fail, before a delete of any size is made and has to be undone.
fn check_ahead(reader: Reader<'_>, branch: &Branch) -> Result<()> {
    branch.steps.iter().try_for_each(|step| match step {
        Step::Range(request) => check_revision(reader.state, request.revision),
        Step::Put(request) => {
            check_lease(reader, request.lease)?;
            if request.ignore_value || request.ignore_lease {
                reader
                    .piece_of(&Span::key(&request.key))?
                    .first()
                    .ok_or_else(error::key_not_found)?;
            }
            Ok(())
        }
        Step::Delete(_) => Ok(()),
        Step::Nested(branch) => check_ahead(reader, branch),
    })
}

fn check_lease(reader: Reader<'_>, id: i64) -> Result<()> {
    if id == 0 || reader.lease(id)?.is_some() { Ok(()) } else { Err(error::lease_not_found()) }
}

/// Whether both branches, and all that are nested in them, hold only ranges.
pub(crate) fn is_read_only(txn: &TxnRequest) -> bool {
    txn.success.iter().chain(&txn.failure).all(|operation| match &operation.request {
        Some(Request::Range(_)) => true,
        Some(Request::Txn(nested)) => is_read_only(nested),
        _ => false,
    })
}

/// Whether either branch has a put, however deep.
pub(crate) fn may_put(txn: &TxnRequest) -> bool {
    txn.success.iter().chain(&txn.failure).any(|operation| match &operation.request {
        Some(Request::Put(_)) => true,
        Some(Request::Txn(nested)) => may_put(nested),
        _ => false,
    })
}

/// For a transaction that [`is_read_only`].
pub(crate) fn read_only_txn(
    reader: Reader<'_>,
    request: TxnRequest,
    tally: &mut Tally<'_>,
) -> Result<TxnResponse> {
    read_branch(reader, choose(reader, request)?, tally)
}

fn read_branch(reader: Reader<'_>, branch: Branch, tally: &mut Tally<'_>) -> Result<TxnResponse> {
    let mut responses = Vec::new();
    for step in branch.steps {
        let response = match step {
            Step::Range(request) => {
                check_revision(reader.state, request.revision)?;
                Response::Range(range(reader, &request, tally)?)
            }
            Step::Nested(branch) => Response::Txn(read_branch(reader, branch, tally)?),
            Step::Put(_) | Step::Delete(_) => continue,
        };
        responses.push(ResponseOp { response: Some(response) });
    }
    Ok(TxnResponse { header: bare_header(0), succeeded: branch.succeeded, responses })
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

impl Branch {
    fn deletes(&self) -> bool {
        self.steps.iter().any(|step| match step {
            Step::Nested(branch) => branch.deletes(),
            step => matches!(step, Step::Delete(_)),
        })
    }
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
