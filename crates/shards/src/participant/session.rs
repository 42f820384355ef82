//! The steps of one session. Each runs on a thread that may wait for the disk, and none waits for a
//! lock there: it says what it is waiting for, and is taken again.

use std::sync::Arc;
use std::task::Waker;

use lsm::backup::Export;
use lsm::{Keyspace, Snapshot, Transaction, TransactionOptions};
use machine::audit::Origin;
use machine::command::Command;
use machine::shard::{Span, TransactionId};
use machine::{Principal, Rights, Shard, View};
use replication::{Rule, Rules, Tenure};
use rpc::Charge;
use sealstone_proto::v1::{AuditEvent, Lookup, Right};

use super::cursor::{Cursor, Entries};
use super::room::Room;
use super::shard::{Local, Pause};
use crate::error::{Error, Result};
use crate::request::{Begin, Get, Kind, Phase, Query, Reply, Step, Work};

/// A reply takes no further value past this size.
const VALUES_SIZE: usize = 1 << 20;
/// What a session takes beside its transaction, its keys and its cursor.
const SESSION_SIZE: usize = 2 << 10;

pub(super) struct Session {
    pub local: Local,
    pub begin: Begin,
    pub principal: Principal,
    /// That of its last piece of work.
    pub origin: Origin,
    /// The audited reads of its last step, which are recorded before that is answered.
    pub reads: Vec<AuditEvent>,
    pub range_version: u64,
    /// The tenure in which its locks count. A snapshot without locks has none.
    pub tenure: Option<Tenure>,
    pub rules: Rules,
    /// The client's rights at the first step.
    pub rights: Option<Arc<Rights>>,
    pub transaction: Option<Transaction>,
    /// This holds the locks that are not a transaction's own.
    pub guard: Option<Transaction>,
    /// What it reads without a transaction.
    pub snapshot: Option<Snapshot>,
    /// The keyspace that it reads there. By a later step, the name may be another's.
    pub keyspace: Option<Keyspace>,
    /// The shard as of the snapshot, which may be a transaction's.
    pub shard: Option<Arc<Shard>>,
    /// Whether it has read or written, after which it can take no other snapshot.
    pub is_used: bool,
    pub has_writes: bool,
    pub cursor: Option<Cursor>,
    /// What a backup has of the shard: a pause, and then an export.
    pub pause: Option<Pause>,
    pub export: Option<Arc<Export>>,
    pub memory: Charge,
    /// Its room among the prepared transactions, until it is one of them.
    pub preparing: Option<Charge>,
}

/// What a step has come to.
pub(super) enum Stepped {
    Replied(Reply),
    /// The session has its locks, and ends by this command.
    Ended(Command),
}

/// Why a step has stopped short.
pub(super) enum Halt {
    /// It is in the queue for a lock.
    Lock,
    /// It must begin again once these parts are finished.
    Parts(Vec<TransactionId>),
    Failed(Error),
}

impl<E: Into<Error>> From<E> for Halt {
    fn from(error: E) -> Self {
        Self::Failed(error.into())
    }
}

impl Session {
    /// Whether its store has been replaced, or the tenure of its locks has ended.
    pub fn is_deposed(&self) -> bool {
        self.local.store().is_err() || (self.tenure.is_some() && self.local.tenure() != self.tenure)
    }

    /// Takes the step of `work`. A commit is only locked, checked and made into a command here.
    pub fn step(&mut self, work: &mut Work, waker: &Waker, room: &Room) -> Result<Stepped, Halt> {
        let view = self.view()?;
        self.start(&view, waker)?;
        // That has only checked the rights. The steps name what they read.
        view.take_reads();
        if !work.operations.is_empty() {
            self.write(&view, work, waker)?;
        }
        let reply = match &work.step {
            None => Reply::default(),
            Some(Step::Get(get)) => self.get(&view, get, waker)?,
            Some(Step::Scan(query)) => {
                self.cursor = Some(self.open_scan(&view, query, waker)?);
                self.read_page(&view)?
            }
            Some(Step::NextPage(())) => self.read_page(&view)?,
            Some(Step::Confirm(())) => self.confirm()?,
            Some(Step::End(end)) => self.lock_for_end(&view, end, waker)?,
            Some(Step::Export(()) | Step::ReadTable(_)) => return Err(no_transaction().into()),
        };
        (self.is_used, self.reads) = (true, view.take_reads());
        // Under locks, each read sees the newest state, from which a split may have taken its keys.
        if self.begin.kind() == Kind::Pessimistic {
            self.check_range(&*self.local.machine.shard()?)?;
        }
        let bytes = self.size();
        self.memory.resize(bytes)?;
        Ok(match &work.step {
            Some(Step::End(end)) if end.phase() != Phase::Lock => {
                Stepped::Ended(self.command(end, room)?)
            }
            _ => Stepped::Replied(reply),
        })
    }

    fn size(&self) -> usize {
        let transactions = self.transaction.iter().chain(&self.guard).map(Transaction::memory);
        let cursor = self.cursor.as_ref().map_or(0, Cursor::memory);
        SESSION_SIZE
            + prost::Message::encoded_len(&self.begin)
            + transactions.sum::<usize>()
            + cursor
    }

    fn view(&mut self) -> Result<View, Halt> {
        let catalog = self
            .local
            .machine
            .shard()?
            .parts
            .values()
            .find(|it| it.changes_catalog)
            .map(|it| it.id);
        if let Some(id) = catalog.filter(|_| self.begin.is_fresh) {
            return Err(Halt::Parts(vec![id]));
        }
        let view = self.local.machine.view(self.principal)?;
        let rights = self.rights.get_or_insert_with(|| view.rights().clone());
        // What was read or written under the old rights must not be committed under the new.
        if self.transaction.is_some() && !Arc::ptr_eq(rights, view.rights()) {
            view.rights().require_anywhere(Right::Read)?;
            return Err(Error::conflict("the client's rights have changed").into());
        }
        Ok(view)
    }

    /// Takes the session's snapshot, or begins its transaction, unless that has been done.
    fn start(&mut self, view: &View, waker: &Waker) -> Result<(), Halt> {
        if self.shard.is_some() {
            return Ok(());
        }
        let (kind, machine) = (self.begin.kind(), self.local.machine.clone());
        if matches!(kind, Kind::Snapshot | Kind::LockedSnapshot) {
            for span in &self.begin.spans {
                self.keyspace = Some(
                    span.with_keys(|keys| view.keyspace_for(&span.keyspace, Right::Read, keys))?,
                );
            }
        }
        if kind == Kind::LockedSnapshot {
            self.guard_with(&self.begin.spans.clone(), waker)?;
        }
        if kind == Kind::Pessimistic {
            view.rights().require_anywhere(Right::Write)?;
        }
        let (shard, taken) = machine.shard_at(|| match kind {
            Kind::Snapshot | Kind::LockedSnapshot => Ok((Some(machine.db().snapshot()), None)),
            Kind::Command => Ok((None, None)),
            _ => view.begin(options(kind == Kind::Pessimistic)).map(|it| (None, Some(it))),
        })?;
        self.check_range(&shard)?;
        (self.snapshot, self.transaction) = taken?;
        self.shard = Some(shard);
        if kind == Kind::Snapshot { self.check_parts(&self.begin.spans.clone()) } else { Ok(()) }
    }

    fn check_range(&self, shard: &Shard) -> Result<()> {
        let is_other =
            shard.range.version != self.range_version && self.rules.has(Rule::ReadsCheckRange);
        if is_other { Err(Error::Elsewhere) } else { Ok(()) }
    }

    /// A part that the snapshot has met may be of a transaction which has committed, and which
    /// another shard has shown already. So a fresh read cannot pass over it.
    fn check_parts(&mut self, spans: &[Span]) -> Result<(), Halt> {
        let parts = self.shard.iter().flat_map(|shard| shard.parts.values());
        let met: Vec<_> = parts.filter(|part| part.may_change(spans)).map(|part| part.id).collect();
        if met.is_empty() || !self.begin.is_fresh || !self.rules.has(Rule::WaitForParts) {
            return Ok(());
        }
        if self.is_used {
            return Err(
                Error::conflict("another transaction is writing what this one reads").into()
            );
        }
        (self.shard, self.snapshot, self.transaction) = Default::default();
        Err(Halt::Parts(met))
    }

    /// Has the guard take `spans`.
    pub fn guard_with(&mut self, spans: &[Span], waker: &Waker) -> Result<(), Halt> {
        let db = self.local.machine.db();
        let guard = match &mut self.guard {
            Some(guard) => guard,
            none => none.insert(db.begin(options(true))?),
        };
        db.try_lock(guard, spans.iter().map(Span::claim), waker)?.then_some(()).ok_or(Halt::Lock)
    }

    /// Readies a transaction to read `span`. A lock keeps others from writing, so it takes the right
    /// to write.
    fn approach(&mut self, view: &View, span: Span, waker: &Waker) -> Result<(), Halt> {
        match (self.begin.kind(), &self.transaction) {
            (Kind::Optimistic, _) => self.check_parts(&[span]),
            (Kind::Pessimistic, Some(transaction)) => {
                span.with_keys(|keys| view.rights().require(&span.keyspace, Right::Write, keys))?;
                let db = self.local.machine.db();
                db.try_lock(transaction, [span.claim()], waker)?.then_some(()).ok_or(Halt::Lock)
            }
            _ => Ok(()),
        }
    }

    fn write(&mut self, view: &View, work: &mut Work, waker: &Waker) -> Result<(), Halt> {
        if self.begin.kind() == Kind::Pessimistic {
            for span in work.operations.iter().map(|it| Span::written_by(it, "")) {
                self.approach(view, span, waker)?;
            }
        } else if let Some(step) = &work.step {
            // Once it has written, it could not take another snapshot for this read.
            self.check_parts(&spans_of(step))?;
        }
        let transaction = self.transaction.as_ref().ok_or_else(no_transaction)?;
        transaction.write(&view.batch("", std::mem::take(&mut work.operations))?)?;
        (self.has_writes, self.is_used) = (true, true);
        Ok(())
    }

    fn get(&mut self, view: &View, get: &Get, waker: &Waker) -> Result<Reply, Halt> {
        let mut values = Vec::new();
        let mut size = 0;
        for key in &get.keys {
            let keyspace = view.keyspace_for_key(&get.keyspace, Right::Read, key)?;
            self.approach(view, Span::key(&get.keyspace, key).exclusive(get.for_update), waker)?;
            let value = match (&self.transaction, &self.snapshot) {
                (Some(transaction), _) => transaction.keyspace(&keyspace).get(key)?,
                (_, Some(snapshot)) => {
                    snapshot.keyspace(self.keyspace.as_ref().unwrap_or(&keyspace))?.get(key)?
                }
                _ => return Err(no_transaction().into()),
            };
            size += value.as_ref().map_or(0, Vec::len);
            values.push(Lookup { value });
            if size >= VALUES_SIZE {
                break;
            }
        }
        Ok(Reply { values, ..Reply::default() })
    }

    fn open_scan(&mut self, view: &View, query: &Query, waker: &Waker) -> Result<Cursor, Halt> {
        let keyspace = view.keyspace_for_range(&query.keyspace, Right::Read, &query.range)?;
        let span = Span::range(&query.keyspace, &query.range);
        self.approach(view, span.exclusive(query.for_update), waker)?;
        let bounds = query.range.clone().into_bounds();
        let entries = match (&self.transaction, &self.snapshot) {
            (Some(transaction), _) => {
                Entries::Transaction(transaction.keyspace(&keyspace).range(bounds))
            }
            (_, Some(snapshot)) => Entries::Snapshot(
                snapshot.keyspace(self.keyspace.as_ref().unwrap_or(&keyspace))?.range(bounds),
            ),
            _ => return Err(no_transaction().into()),
        };
        Ok(Cursor::new(query.clone(), entries))
    }

    fn read_page(&mut self, view: &View) -> Result<Reply> {
        let mut cursor =
            self.cursor.take().ok_or_else(|| Error::invalid("no scan is under way"))?;
        let page = cursor.read_page(view)?;
        self.cursor = (!page.is_last).then_some(cursor);
        Ok(Reply { page, ..Reply::default() })
    }

    /// All shards' snapshots were taken before this was asked for. So if each still holds now, they
    /// all held together at that moment.
    fn confirm(&mut self) -> Result<Reply> {
        let shard = self.local.machine.shard()?;
        self.check_range(&shard)?;
        // The parts come first, so that one which is finished meanwhile shows as a change.
        if !shard.parts.is_empty() && matches!(self.begin.kind(), Kind::Snapshot | Kind::Optimistic)
        {
            let read = [self.begin.spans.clone(), self.transactions_locks()?].concat();
            if shard.parts.values().any(|part| part.may_change(&read)) {
                return Err(Error::conflict(
                    "another transaction is writing what this one has read",
                ));
            }
        }
        if let Some(snapshot) = self.snapshot.as_ref().filter(|_| self.guard.is_none()) {
            self.local
                .machine
                .db()
                .check_unchanged(snapshot, self.begin.spans.iter().map(Span::claim))?;
        }
        self.transaction.as_ref().map_or(Ok(()), Transaction::check_reads)?;
        if self.is_deposed() {
            return Err(replication::Error::Deposed.into());
        }
        (self.guard, self.tenure) = (None, None);
        Ok(Reply::default())
    }

    /// The locks that its transaction has, or that it would take before a commit.
    pub fn transactions_locks(&self) -> Result<Vec<Span>> {
        let mut locks = Vec::new();
        self.transaction
            .as_ref()
            .map_or(Ok(()), |it| it.visit_claims(|claim| locks.push(claim.into())))?;
        Ok(locks)
    }
}

/// A session is charged to its client's memory, so it takes nothing of the engine's budget. Its
/// locks are taken ahead of its steps, which therefore never wait.
pub(super) fn options(is_pessimistic: bool) -> TransactionOptions {
    let options = TransactionOptions::default().outside_budget().pessimistic(is_pessimistic);
    options.lock_timeout(std::time::Duration::ZERO)
}

fn spans_of(step: &Step) -> Vec<Span> {
    match step {
        Step::Get(get) => get.keys.iter().map(|key| Span::key(&get.keyspace, key)).collect(),
        Step::Scan(query) => vec![Span::range(&query.keyspace, &query.range)],
        _ => Vec::new(),
    }
}

pub(super) fn no_transaction() -> Error {
    Error::invalid("the step does not fit its session")
}
