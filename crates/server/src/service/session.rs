//! The steps of one interactive transaction on a single server. Each runs on a thread that may block.

use std::sync::Arc;

use lsm::{Transaction, TransactionOptions};
use machine::command::{Action, Prepare, Write};
use machine::{Keys, Outcome, Rights, View};
use rpc::Charge;
use sealstone_proto::v1::transact_request::{Get, Scan, Step, scan::Selection};
use sealstone_proto::v1::{KeyRange, Reason, Right, TransactRequest, TransactResponse};
use shards::{Entries, Query};
use tonic::Status;

use super::cursor::Cursor;
use super::write;
use crate::call::{Call, Changed};
use crate::error::Failure;

/// An open transaction. Dropping it rolls back what was not committed or prepared.
pub(super) struct Session {
    /// This is absent before the first step, and after the last.
    tx: Option<Transaction>,
    options: TransactionOptions,
    is_pessimistic: bool,

    /// The client's rights when the transaction began.
    rights: Arc<Rights>,
    /// Preparing locks all that was read, which takes the right to write it. This is the denial
    /// of the first such right that the client lacks.
    lock_denial: Option<Status>,
    scan: Option<Cursor>,
    /// The charge for its writes, reads and locks.
    memory: Charge,
    /// Its slots are kept here, because a step goes on after its client has left.
    held: Vec<Box<dyn Send>>,
}

/// What a step has led to.
pub(super) enum Stepped {
    /// The transaction goes on.
    Replied(TransactResponse),
    /// This commits or prepares the transaction, which holds its locks until then.
    Ended(Action, Transaction),
}

impl Session {
    /// `options` say whether it `is_pessimistic`, which takes the right to write.
    pub fn new(
        call: &Call,
        options: TransactionOptions,
        is_pessimistic: bool,
    ) -> rpc::Result<Self> {
        let rights = call.rights()?;
        let may_write = rights.require_anywhere(Right::Write);
        let mut session = Self {
            tx: None,
            options,
            is_pessimistic,

            rights,
            lock_denial: None,
            scan: None,
            memory: call.share.charge(),
            held: Vec::new(),
        };
        session.note_right_to_lock(may_write)?;
        Ok(session)
    }

    /// Keeps `guard` for as long as the session lives.
    pub fn hold(&mut self, guard: impl Send + 'static) {
        self.held.push(Box::new(guard));
    }

    /// Adds the request's writes to the transaction, and then takes its step. After an error the
    /// transaction is rolled back.
    pub fn step(
        &mut self,
        view: &View,
        call: &Call,
        request: TransactRequest,
    ) -> Result<Stepped, Failure> {
        // What was read or written under the old rights must not be committed under the new.
        if !Arc::ptr_eq(&self.rights, view.rights()) {
            view.rights().require_anywhere(Right::Read)?;
            let message = "the client's rights have changed; begin again";
            return Err(Failure::new(Reason::Conflict, message));
        }
        let tx = self.tx.take().map_or_else(|| view.begin(self.options), Ok)?;
        if !request.operations.is_empty() {
            tx.write(&view.batch("", request.operations)?)?;
        }
        let reply = match request.step {
            None => TransactResponse::default(),
            Some(Step::Get(get)) => self.get(view, call, &tx, get)?,
            Some(Step::Scan(scan)) => {
                let cursor = self.open_scan(view, call, &tx, scan)?;
                self.read_page(view, call, cursor)?
            }
            Some(Step::NextPage(_)) => {
                let cursor = self.scan.take().ok_or_else(|| invalid("no scan is under way"))?;
                self.read_page(view, call, cursor)?
            }
            Some(Step::Commit(commit)) => {
                let request_id = write::optional_request_id(call, &commit.request_id)?;
                let write = Write::of_transaction(&tx, request_id)?;
                return Ok(Stepped::Ended(Action::Write(write), tx));
            }
            Some(Step::Prepare(prepare)) => {
                self.lock_denial.take().map_or(Ok(()), Err)?;
                let name = call.scope() + &prepare.name;
                self.hold(call.node.prepared.reserve(name.clone(), tx.memory())?);
                let prepare = Prepare { name, record: tx.take_prepare_record()? };
                return Ok(Stepped::Ended(Action::Prepare(prepare), tx));
            }
        };
        self.memory.resize(tx.memory())?;
        self.tx = Some(tx);
        Ok(Stepped::Replied(reply))
    }

    fn get(
        &mut self,
        view: &View,
        call: &Call,
        tx: &Transaction,
        get: Get,
    ) -> Result<TransactResponse, Failure> {
        let Get { keyspace: name, key, for_update } = get;
        let keyspace = tx.keyspace(&view.keyspace_for_key(&name, Right::Read, &key)?);
        let may_write = self.rights.require(&name, Right::Write, Keys::One(&key));
        self.note_right_to_lock(may_write)?;
        let value = if for_update { keyspace.get_for_update(key)? } else { keyspace.get(key)? };
        call.share.reserve_reply(value.as_ref().map_or(0, Vec::len))?;
        Ok(TransactResponse { value, ..TransactResponse::default() })
    }

    fn open_scan(
        &mut self,
        view: &View,
        call: &Call,
        tx: &Transaction,
        scan: Scan,
    ) -> Result<Cursor, Failure> {
        let query = query_of(scan);
        let Query { keyspace: name, range, for_update, .. } = &query;
        let keyspace = tx.keyspace(&view.keyspace_for_range(name, Right::Read, range)?);
        let may_write = self.rights.require(name, Right::Write, Keys::Range(range));
        self.note_right_to_lock(may_write)?;
        let bounds = range.clone().into_bounds();
        let entries =
            if *for_update { keyspace.range_for_update(bounds) } else { keyspace.range(bounds) };
        Ok(Cursor::new(call, query, Entries::Transaction(entries)))
    }

    fn read_page(
        &mut self,
        view: &View,
        call: &Call,
        cursor: Cursor,
    ) -> Result<TransactResponse, Failure> {
        let (entries, rest) = cursor.read_page(view, call)?;
        self.scan = rest;
        Ok(TransactResponse { entries, last: self.scan.is_none(), ..TransactResponse::default() })
    }

    /// A lock keeps others from writing, so it takes the right to write. A pessimistic transaction
    /// needs that at once, and an optimistic one only if it is prepared.
    fn note_right_to_lock(&mut self, may_write: rpc::Result<()>) -> rpc::Result<()> {
        if self.is_pessimistic {
            return may_write;
        }
        self.lock_denial = self.lock_denial.take().or(may_write.err());
        Ok(())
    }
}

pub(super) fn reply_to_end(Changed { sequence, outcome, heartbeat }: Changed) -> TransactResponse {
    TransactResponse {
        sequence,
        repeat: outcome == Outcome::AlreadyApplied,
        heartbeat,
        ..Default::default()
    }
}

pub(super) fn query_of(Scan { keyspace, selection, reverse, limit, for_update }: Scan) -> Query {
    let range = match selection {
        Some(Selection::Range(range)) => range,
        Some(Selection::Prefix(prefix)) => KeyRange::prefix(prefix),
        None => KeyRange::default(),
    };
    Query { keyspace, range, reverse, limit, for_update, keys_only: false }
}

fn invalid(message: &str) -> Failure {
    Failure::new(Reason::InvalidInput, message)
}
