//! An interactive transaction, as its coordinator has it: a session on the leader of each shard that
//! it has touched.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures_util::future::join_all;
use lsm::{MAX_KEY_LEN, MAX_VALUE_LEN};
use machine::Keys;
use machine::shard::{Place, canonical};
use replication::{FIRST_GROUP, Rule};
use rpc::Charge;
use sealstone_proto::v1::{Operation, Reason, Right, operation::Change};

use super::call::Call;
use super::hold::Hold;
use super::retry::Retry;
use super::scan::Course;
use super::writes::{OPERATION_BYTES, Written, size_of_operation};
use crate::context::Coordinated;
use crate::error::{Error, Result};
use crate::peers::Route;
use crate::request::{Begin, End, Get, Kind, Page, Query, Reply, Step};

/// An optimistic transaction's writes wait for its next step in their shard, up to this size.
const UNSENT_BYTES: usize = 256 << 10;
/// What a write or a lock takes in a prepared transaction's record, beside its keys and its value.
const RECORD_BYTES: usize = 24;

/// How a transaction runs.
#[derive(Clone, Copy, Default)]
pub struct TransactionOptions {
    /// Whether it locks what it reads and writes as it goes.
    pub is_pessimistic: bool,
    /// Whether its reads wait for a read barrier.
    pub is_fresh: bool,
    /// How many ticks it waits for each lock, if not as long as a call may take.
    pub lock_ticks: Option<u64>,
}

/// How a transaction ends.
pub enum Ending {
    /// It commits, unless a write with this request id has been applied.
    Commit(Option<Vec<u8>>),
    /// It is prepared, for its client to decide.
    Prepare {
        /// What the names of its client begin with.
        scope: String,
        /// The client's own name for it.
        name: String,
    },
}

/// An open transaction. After an error it must be dropped, which rolls it back.
pub struct Transaction {
    call: Call,
    options: TransactionOptions,
    /// They are in the order of their shards, with the first group first.
    holds: BTreeMap<(bool, Place), Hold>,
    /// The keyspaces that a shard has shown to exist.
    keyspaces: BTreeSet<String>,
    scan: Option<Course>,
    unsent: Charge,
    /// At least the size of the record that a single store would need to prepare it.
    record_bytes: usize,
    open: Coordinated,
}

impl Call {
    /// Begins a transaction.
    ///
    /// # Errors
    ///
    /// Fails if the cluster has one shard, and its leader cannot be found or refuses.
    pub async fn begin(&self, options: TransactionOptions) -> Result<Transaction> {
        let mut retry = Retry::new(self.cx());
        loop {
            let mut transaction = Transaction {
                call: self.clone(),
                options,
                holds: BTreeMap::new(),
                keyspaces: [canonical("").into()].into(),
                scan: None,
                record_bytes: 0,
                unsent: self.cx().settings.memory.charge(self.party),
                open: self.cx().coordinate(),
            };
            // With one shard, the snapshot is that of the beginning, as on a single server.
            let begun = match self.cx().directory.route(FIRST_GROUP) {
                Ok(first) if first.range.version == 0 => {
                    transaction.hold(first)?.step(None).await.map(drop)
                }
                other => other.map(drop),
            };
            if let Some(begun) = retry.settle(begun.map_err(Error::of_read)).await {
                return begun.map(|()| transaction);
            }
        }
    }
}

#[allow(clippy::missing_errors_doc, reason = "each step may fail as its shards do")]
impl Transaction {
    /// Adds writes, each of which names its keyspace.
    pub async fn write(&mut self, operations: Vec<Operation>) -> Result<()> {
        let mut must_send = self.options.is_pessimistic || !self.call.cx().directory.is_split();

        for operation in operations {
            must_send |= !self.is_sure_to_be_taken(&operation)?;

            let value_len = match &operation.change {
                Some(Change::Put(entry)) => entry.value.len(),
                _ => 0,
            };
            self.record_bytes += 2 * (RECORD_BYTES + size_of_operation(&operation)) - value_len;
            for (route, piece) in
                self.find(|call| call.cut_operation(operation.clone(), "")).await?
            {
                self.unsent
                    .resize(self.unsent.amount() + OPERATION_BYTES + size_of_operation(&piece))?;
                let hold = self.hold(route)?;
                hold.unsent.push(piece);
                hold.has_writes = true;
            }
        }
        if !must_send && self.unsent.amount() <= UNSENT_BYTES {
            return Ok(());
        }
        // From here on, the shards charge for them.
        self.unsent.set(0);
        let due = self.holds.values().filter(|hold| !hold.unsent.is_empty());
        for route in Vec::from_iter(due.map(|hold| hold.route.clone())) {
            self.step(route, None).await?;
        }
        Ok(())
    }

    /// Reads one key.
    pub async fn get(
        &mut self,
        keyspace: String,
        key: Vec<u8>,
        for_update: bool,
    ) -> Result<Option<Vec<u8>>> {
        self.record_bytes += RECORD_BYTES + key.len();
        let place = Place::new(&keyspace, &key);
        let route = self.find(|call| call.cx().directory.locate(&place)).await?;
        let mut reply = self
            .step(route, Some(Step::Get(Get { keyspace, keys: vec![key], for_update })))
            .await?;
        Ok(reply.values.pop().and_then(|found| found.value))
    }

    /// Begins a scan, in the place of any that is under way, and returns its first page.
    pub async fn scan(&mut self, query: Query) -> Result<Page> {
        self.record_bytes +=
            RECORD_BYTES + query.range.start.len() + query.range.end.as_ref().map_or(0, Vec::len);
        self.scan = Some(self.find(|call| Course::new(call, query.clone())).await?);
        self.next_page().await
    }

    /// Returns the scan's next page, which may be empty.
    pub async fn next_page(&mut self) -> Result<Page> {
        let mut course = self.scan.take().ok_or_else(|| Error::invalid("no scan is under way"))?;
        let (route, _) = course.ahead.front().cloned().ok_or(Error::Elsewhere)?;
        let page = course.advance(self.step(route, Some(course.next_step())).await?.page);
        self.scan = (!page.is_last).then_some(course);
        Ok(page)
    }

    /// Commits or prepares the transaction.
    pub async fn end(mut self, ending: Ending) -> Result<Written> {
        let end = match ending {
            Ending::Commit(request_id) => End { request_id, ..End::default() },
            Ending::Prepare { scope, name } => {
                End { name: Some(format!("{scope}{name}")), scope, ..End::default() }
            }
        };
        // Each shard holds its own record to that limit, but a restore joins them.
        if end.name.is_some() && self.holds.len() > 1 && self.record_bytes > MAX_VALUE_LEN {
            let message =
                format!("a prepared transaction's writes and locks may take {MAX_VALUE_LEN} bytes");
            return Err(Error::new(Reason::LimitExceeded, message));
        }
        // The first group keeps the names of all prepared transactions.
        if end.name.is_some() || self.holds.is_empty() {
            let first = self.find(|call| call.cx().directory.route(FIRST_GROUP)).await?;
            self.hold(first)?;
        }
        let Self { call, options, holds, open, .. } = self;
        let mut holds: Vec<_> = holds.into_values().collect();
        holds.iter_mut().for_each(|hold| hold.is_out_of_order = false);
        let only_reads = end.name.is_none() && holds.iter().all(|hold| !hold.has_writes);
        let reply = match only_reads && holds.len() > 1 {
            true => confirm(&call, holds).await,
            false => {
                call.commit(
                    open.id,
                    holds,
                    end.clone(),
                    options.is_pessimistic && end.name.is_none(),
                )
                .await
            }
        };
        reply.map(|reply| call.written(reply)).map_err(as_conflict)
    }

    /// Rolls back, and returns once the locks are gone.
    pub async fn roll_back(self) {
        join_all(self.holds.into_values().map(Hold::release)).await;
    }

    /// Whether this member can tell that no shard would refuse `operation`, so that it need not be
    /// sent at once to learn of an error.
    fn is_sure_to_be_taken(&self, Operation { keyspace, change }: &Operation) -> Result<bool> {
        let (key, value_len) = match change {
            Some(Change::Put(entry)) => (&entry.key, entry.value.len()),
            Some(Change::Delete(key)) => (key, 0),
            _ => return Ok(false),
        };
        let view = self.call.first_store()?.machine.view(self.call.principal)?;
        Ok(key.len() <= MAX_KEY_LEN
            && value_len <= MAX_VALUE_LEN
            && self.keyspaces.contains(canonical(keyspace))
            && view.rights().allow(keyspace, Right::Write, Keys::One(key)))
    }

    /// Waits until the directory can answer.
    async fn find<T>(&self, look: impl Fn(&Call) -> Result<T>) -> Result<T> {
        let mut retry = Retry::new(self.call.cx());
        loop {
            if let Some(found) = retry.settle(look(&self.call)).await {
                return found;
            }
        }
    }

    fn hold(&mut self, route: Arc<Route>) -> Result<&mut Hold> {
        let TransactionOptions { is_pessimistic, is_fresh, lock_ticks } = self.options;
        let order = (route.id != FIRST_GROUP, route.range.start.clone());
        let is_ahead = self.holds.last_key_value().is_some_and(|(last, _)| *last > order);
        let hold = self.holds.entry(order).or_insert_with(|| {
            let kind = if is_pessimistic { Kind::Pessimistic } else { Kind::Optimistic };
            let begin = Begin { id: self.open.id, kind: kind.into(), is_fresh, ..Begin::default() };
            let mut hold = Hold::new(&self.call, route.clone(), begin);
            hold.lock_ticks = lock_ticks.unwrap_or(hold.lock_ticks);
            hold
        });
        hold.is_out_of_order = is_pessimistic && is_ahead;
        hold.route.is_same(&route).then_some(hold).ok_or_else(|| as_conflict(Error::Elsewhere))
    }

    async fn step(&mut self, route: Arc<Route>, step: Option<Step>) -> Result<Reply> {
        let hold = self.hold(route)?;
        let read = match &step {
            Some(Step::Get(Get { keyspace, .. }) | Step::Scan(Query { keyspace, .. })) => {
                Some(keyspace)
            }
            _ => None,
        };
        let names = hold.unsent.iter().map(|operation| &operation.keyspace).chain(read);
        let names: BTreeSet<_> = names.filter(|name| !name.is_empty()).cloned().collect();
        let reply = hold.step(step).await.map_err(|error| as_conflict(error.of_read()))?;
        self.keyspaces.extend(names);
        Ok(reply)
    }
}

/// Ends a transaction that has only read, in several shards.
async fn confirm(call: &Call, mut holds: Vec<Hold>) -> Result<Reply> {
    let holds = holds.iter_mut().filter(|_| call.cx().has(Rule::ConfirmReads));
    let confirmed = join_all(holds.map(|hold| hold.deliver(Some(Step::Confirm(())), true))).await;
    confirmed.into_iter().try_for_each(|reply| reply.map(drop)).map_err(Error::of_read)?;
    Ok(Reply::default())
}

/// A session that is gone has taken its locks and its snapshot along.
fn as_conflict(error: Error) -> Error {
    match error {
        Error::Elsewhere => {
            let message =
                "a shard's leader or its keys have changed during the transaction; run it again";
            Error::new(Reason::Conflict, message)
        }
        error => error,
    }
}
