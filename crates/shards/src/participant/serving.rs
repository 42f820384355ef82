//! Hands each call to what serves it.

use std::collections::BTreeSet;
use std::sync::Arc;

use machine::shard::{ShardId, TransactionId};
use machine::{Principal, check_name};
use parking_lot::Mutex;
use rpc::Pool;
use sealstone_proto::v1::Reason;

use super::sessions::Sessions;
use super::shard::{Local, as_of, reply_to_command};
use crate::context::Context;
use crate::error::{Error, Result};
use crate::request::{Ask, AuditQuery, Reply, Request};

pub(crate) struct Participant {
    pub(super) cx: Arc<Context>,
    pub(super) sessions: Sessions,
    /// The memory of the transactions that are being prepared for their clients.
    pub(super) preparing: Pool,
    /// The shards that this member is splitting.
    pub(super) splitting: Mutex<BTreeSet<ShardId>>,
    /// The committed transactions that all their shards have finished, as their coordinators say.
    finished: Mutex<BTreeSet<TransactionId>>,
}

impl Participant {
    pub fn new(cx: Arc<Context>) -> Self {
        let (sessions, preparing) =
            (Sessions::new(cx.identity.read().process), Pool::new(cx.settings.prepared));
        let (splitting, finished) = Default::default();
        Self { cx, sessions, preparing, splitting, finished }
    }

    pub async fn serve(&self, mut request: Request) -> Result<Reply> {
        let unknown = || Error::invalid("this kind of call needs a newer release on every member");
        let ask = request.ask.take().ok_or_else(unknown)?;
        match ask {
            Ask::Release(session) => self.sessions.release(session),
            Ask::Finished(id) => _ = self.finished.lock().insert(id),
            ask => return self.serve_replica(&request, ask).await,
        }
        Ok(Reply::default())
    }

    async fn serve_replica(&self, request: &Request, ask: Ask) -> Result<Reply> {
        let local = Local::find(&self.cx, request)?;
        if let Some(point) = request.expected {
            local.expect(point).await?;
        }
        let is_owners = request.caller.principal()? == Principal::Owner;
        match ask {
            Ask::Propose(command) => {
                local.check_writable()?;
                Ok(reply_to_command(local.group.propose(command).await?))
            }
            Ask::Barrier(drains) => self.barrier(&local, request.range_version, drains).await,
            // Members whose disks are full still confirm a leader, so a barrier alone would pass.
            Ask::Probe(()) if local.group.inspect(|state| state.is_stuck) => {
                Err(Error::new(Reason::NoQuorum, "too few members can write to their disks"))
            }
            Ask::Probe(()) => self.barrier(&local, request.range_version, false).await,
            Ask::Work(work) => Box::pin(self.work(local, request, work)).await,
            Ask::ReadAudit(query) => Box::pin(self.read_audit(&local, request, query)).await,
            Ask::Split(at) if is_owners => Box::pin(self.split(&local, request, at)).await,
            Ask::Reserve(child) if is_owners => Box::pin(self.reserve(&local, child)).await,
            Ask::Rearrange(change) if is_owners => Box::pin(self.rearrange(&local, change)).await,
            Ask::ListNames(()) if is_owners => {
                local.barrier().await?;
                let db = local.machine.db().clone();
                let list = move || Ok::<_, lsm::Error>((db.keyspaces()?, db.prepared()?));
                let (mut names, prepared) = self.cx.run(request.caller.party(), list).await??;
                names.retain(|name| check_name(name).is_ok());
                local.cover(&self.cx, Reply { names, prepared, ..Reply::default() }).await
            }
            _ => Err(Error::new(Reason::PermissionDenied, "only the owner may change a cluster")),
        }
    }

    async fn barrier(&self, local: &Local, range_version: u64, drains: bool) -> Result<Reply> {
        local.barrier().await?;
        local.check_range(range_version)?;
        if !drains {
            return Ok(as_of(&local.store()?, Reply::default()));
        }
        let parts: Vec<_> = local.machine.shard()?.parts.keys().copied().collect();
        local.wait_for_parts(&self.cx, &parts, self.cx.deadline()).await?;
        local.cover(&self.cx, Reply::default()).await
    }

    async fn read_audit(
        &self,
        local: &Local,
        request: &Request,
        query: AuditQuery,
    ) -> Result<Reply> {
        local.barrier().await?;
        local.check_range(request.range_version)?;
        let view = local.machine.view(request.caller.principal()?)?;
        let after = query.cursor.get(&request.shard).copied().unwrap_or(0);
        let read = move || view.audit_page(&query.filter, after);
        let audit = Some(self.cx.run(request.caller.party(), read).await??.into());
        local.cover(&self.cx, Reply { number: request.shard, audit, ..Reply::default() }).await
    }

    /// Drops the sessions that can have no further step.
    pub fn tick(&self) {
        self.sessions.sweep(|id| self.cx.neighbours.is_open(id));
    }

    /// Drops all sessions, as the member has stopped.
    pub fn stop(&self) {
        self.sessions.sweep(|_| false);
    }

    /// Whether `shard` has a session of the transaction, from which a commit may yet come.
    pub fn has_session(&self, shard: ShardId, id: TransactionId) -> bool {
        self.sessions.has(shard, id)
    }

    pub fn take_finished(&self) -> BTreeSet<TransactionId> {
        std::mem::take(&mut self.finished.lock())
    }
}
