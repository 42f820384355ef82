//! Puts, deletes and transactions.

use std::cell::Cell;

use lsm::Snapshot;
use prost::Message;
use sealstone_proto::etcd::{response_op::Response, *};
use tonic::Status;

use super::range::range;
use super::reply::{ReplySize, bare_header};
use super::txn::{Branch, Step, check_revision, choose};
use crate::error::Result;
use crate::etcd::history::{Edit, Reader};
use crate::etcd::{errors, span::Span};

/// All other writes wait while a transaction reads, so it may read only so many records beside those
/// that it deletes. A large record counts once more for each KiB.
const MAX_RECORDS_READ: usize = 1_000_000;

/// Carries requests out within one edit.
pub(crate) struct Operations<'a, 'e> {
    edit: &'a mut Edit<'e>,
    size: ReplySize<'a>,
    /// How many more records may be read. Only a transaction has a limit.
    allowance: Cell<usize>,
}

impl<'a, 'e> Operations<'a, 'e> {
    pub fn new(edit: &'a mut Edit<'e>, size: ReplySize<'a>) -> Self {
        Self { edit, size, allowance: Cell::new(usize::MAX) }
    }

    pub fn put(&mut self, mut request: PutRequest) -> Result<PutResponse> {
        let reader = self.edit.reader();
        let mut prev_kv = None;
        check_lease(reader, request.lease)?;
        if request.prev_kv || request.ignore_value || request.ignore_lease {
            let old = reader
                .versions(&Span::key(&request.key), reader.state.revision)
                .next()
                .transpose()?;
            let old = old
                .map(|(key, version)| reader.value(version).map(|value| version.with(key, value)))
                .transpose()?;
            let needed = || old.as_ref().ok_or_else(errors::key_not_found);
            if request.ignore_value {
                request.value.clone_from(&needed()?.value);
            }
            if request.ignore_lease {
                request.lease = needed()?.lease;
            }
            prev_kv = old.filter(|_| request.prev_kv).map(|old| self.size.keep(old)).transpose()?;
        }
        self.edit.put(request.key, request.value, request.lease)?;
        Ok(PutResponse { header: bare_header(self.edit.state.revision), prev_kv })
    }

    pub fn delete(&mut self, request: &DeleteRangeRequest) -> Result<DeleteRangeResponse> {
        let mut rest = Some(Span::new(&request.key, &request.range_end));
        let mut prev_kvs = Vec::new();
        let mut deleted = 0;
        while let Some(span) = rest {
            let count = |len| count_read(&self.allowance, len);
            let doomed = self.edit.reader().metered(&count).first_live_keys(&span)?;
            // The records that are deleted do not count as read.
            let refund: usize =
                doomed.iter().map(|(key, it)| cost(key.len() + it.encoded_len())).sum();
            self.allowance.set(self.allowance.get().saturating_add(refund));
            rest = doomed.last().filter(|_| !span.is_key()).map(|(key, _)| span.after(key));
            for (key, version) in doomed {
                if request.prev_kv {
                    let value = self.edit.reader().value(version)?;
                    prev_kvs.push(self.size.keep(version.with(key.clone(), value))?);
                }
                self.edit.delete(key, version)?;
                deleted += 1;
            }
        }
        Ok(DeleteRangeResponse { header: bare_header(self.edit.state.revision), deleted, prev_kvs })
    }

    pub fn txn(&mut self, request: TxnRequest) -> Result<TxnResponse> {
        self.allowance.set(MAX_RECORDS_READ);
        let count = |len| count_read(&self.allowance, len);
        let branch = choose(self.edit.reader().metered(&count), request)?;
        if branch.deletes() {
            check_ahead(self.edit.reader(), &branch)?;
        }
        // A later snapshot could hold pieces of this edit. How many depends on the memory budget,
        // and they would count as records read.
        let before = self.edit.db.snapshot();
        self.run(branch, &before)
    }

    fn range(&mut self, request: &RangeRequest, before: &Snapshot) -> Result<RangeResponse> {
        check_revision(self.edit.before, request.revision)?;
        let count = |len| count_read(&self.allowance, len);
        let mut reader = self.edit.reader().metered(&count);
        // A past revision needs nothing of the edit, whose reads would each take memory.
        if request.revision > 0 {
            reader = reader.in_snapshot(before);
        }
        range(reader, request, &mut self.size)
    }

    fn run(&mut self, branch: Branch, before: &Snapshot) -> Result<TxnResponse> {
        let Branch { succeeded, steps } = branch;
        let respond = |step| {
            let response = match step {
                Step::Range(request) => Response::ResponseRange(self.range(&request, before)?),
                Step::Put(request) => Response::ResponsePut(self.put(request)?),
                Step::Delete(request) => Response::ResponseDeleteRange(self.delete(&request)?),
                Step::Nested(branch) => Response::ResponseTxn(self.run(branch, before)?),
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
    allowance.set(left?);
    Ok(())
}

/// Finds the step that would fail, before a delete of any size is made and has to be undone.
fn check_ahead(reader: Reader<'_>, branch: &Branch) -> Result<()> {
    branch.steps.iter().try_for_each(|step| match step {
        Step::Range(request) => check_revision(reader.state, request.revision),
        Step::Put(request) => {
            check_lease(reader, request.lease)?;
            if request.ignore_value || request.ignore_lease {
                reader
                    .first_live_keys(&Span::key(&request.key))?
                    .first()
                    .ok_or_else(errors::key_not_found)?;
            }
            Ok(())
        }
        Step::Delete(_) => Ok(()),
        Step::Nested(branch) => check_ahead(reader, branch),
    })
}

fn check_lease(reader: Reader<'_>, id: i64) -> Result<()> {
    if id != 0 && reader.lease(id)?.is_none() {
        return Err(errors::lease_not_found().into());
    }
    Ok(())
}
