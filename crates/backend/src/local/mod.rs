//! The backend of a single server.
//!
//! It has no log but the engine's, so a command's place in the order is that of its commit.
//!
//! - A native command is applied on a thread of the runtime's blocking pool. Many run side by
//!   side, and share the engine's group commit. The engine's locks keep them serializable.
//! - The commands of etcd's API all change one revision, so `writer` applies them on one thread.

mod in_flight;
#[cfg(test)]
mod tests;
mod writer;

use std::sync::{Arc, mpsc};

use futures_util::future::{BoxFuture, FutureExt, ready};
use lsm::{Db, Durability};
use machine::command::Action;
use machine::{Applied, Context, Machine, Principal, Succession, View};
use sealstone_proto::v1::Heartbeat;
use tokio::sync::oneshot;
use tokio::task::spawn_blocking;

use self::in_flight::InFlight;
use self::writer::{Job, Writer};
use crate::audit;
use crate::chores::{Chores, own_command};
use crate::error::{Error, Result};
use crate::feed::Feed;
use crate::group::Group;
use crate::interface::{Backend, EtcdOptions, Proposal};

/// The backend of a single server. Its one thread ends when it is dropped.
pub struct Local {
    machine: Arc<Machine>,
    in_flight: Arc<InFlight>,
    /// A random number that tells this run of the server from all others.
    run: u64,
    /// This is present if etcd's API is served.
    etcd: Option<(Arc<Feed>, mpsc::Sender<Job>)>,
}

impl Local {
    /// Takes over all writing to `db`. If `etcd` or the store says so, it also takes the commands of
    /// etcd's API.
    ///
    /// # Errors
    ///
    /// Fails if etcd's history cannot be read or readied, or if its thread cannot be started.
    pub fn open(db: Arc<Db>, etcd: &EtcdOptions) -> Result<Self> {
        let machine = Arc::new(Machine::new(db));
        if let Err(cause) = machine.note_restore(audit::origin(Default::default())) {
            tracing::warn!(%cause, "the store's restore is not in its audit trail yet");
        }
        let run = getrandom::u64().map_err(Error::system)?;
        let mut local = Self { machine, in_flight: Arc::default(), run, etcd: None };
        if etcd.is_served(&local.machine)? {
            let writer = Writer::open(local.machine.clone(), local.in_flight.clone(), etcd)?;
            let feed = writer.feed().clone();
            let piece_bytes = machine::etcd::piece_size(local.machine.db());
            let chores = Chores::new(feed.clone(), piece_bytes);
            let (jobs, arrivals) = mpsc::channel();
            std::thread::Builder::new()
                .name("etcd-writer".into())
                .spawn(move || writer.run(chores, &arrivals))
                .map_err(Error::system)?;
            local.etcd = Some((feed, jobs));
        } else if local.machine.etcd_config()?.settings.is_served == Some(true) {
            let turn_off = own_command(machine::etcd::Action::Configure(etcd.given));
            local.machine.apply(turn_off, Context::standalone(Durability::Synced))?;
        }
        Ok(local)
    }

    async fn apply_native(&self, proposal: Proposal) -> Result<Applied> {
        let machine = self.machine.clone();
        let in_flight = self.in_flight.clone();
        let applied = spawn_blocking(move || {
            let Proposal { command, durability, transaction, held: _held, .. } = proposal;
            let changed = command.action.as_ref().and_then(Action::changes_rights_of);
            let ticket = in_flight.enter(command.principal()?);
            let applied = machine.apply(command, Context::Standalone { durability, transaction });
            drop(ticket);
            // A change of rights that has failed may still have taken the old ones away.
            let is_refused = applied.as_ref().is_err_and(machine::Error::is_refusal);
            if let Some(client) = changed.filter(|_| !is_refused) {
                in_flight.wait_for(client);
            }
            applied
        });
        Ok(applied.await.map_err(|_| Error::OutcomeUnknown)??)
    }

    /// If this is dropped before the command's turn has come, the command is not applied.
    async fn apply_etcd(&self, proposal: Proposal) -> Result<Applied> {
        let (_, jobs) = self.etcd.as_ref().ok_or(Error::Stopped)?;
        let (reply, replied) = oneshot::channel();
        jobs.send(Job { proposal, reply }).map_err(|_| Error::Stopped)?;
        replied.await.map_err(|_| Error::OutcomeUnknown)?
    }
}

impl Backend for Local {
    fn propose(&self, proposal: Proposal) -> BoxFuture<'_, Result<Applied>> {
        match proposal.command.action {
            Some(Action::Etcd(_)) => self.apply_etcd(proposal).boxed(),
            _ => self.apply_native(proposal).boxed(),
        }
    }

    /// Every command is applied here before it is answered, so there is nothing to wait for.
    fn read_barrier(&self) -> BoxFuture<'_, Result<()>> {
        ready(Ok(())).boxed()
    }

    fn view(&self, principal: Principal) -> Result<View> {
        Ok(self.machine.view(principal)?)
    }

    fn succession(&self) -> Result<Arc<Succession>> {
        Ok(self.machine.succession()?)
    }

    /// The engine shows a write before it is stable, so the witness round must follow the read.
    fn confirm(&self) -> BoxFuture<'_, Result<()>> {
        self.machine.db().confirm().map(|confirmed| Ok(confirmed?)).boxed()
    }

    fn feed(&self) -> Option<&Arc<Feed>> {
        self.etcd.as_ref().map(|(feed, _)| feed)
    }

    fn heartbeat(&self, stable: bool) -> Result<Heartbeat> {
        let db = self.db();
        let newest = if stable { db.stable_heartbeat() } else { db.synced_heartbeat() }?;
        Ok(Heartbeat { token: newest.to_string(), sequence: newest.sequence(), run: self.run })
    }

    fn check_heartbeat(&self, token: &str) -> Result<()> {
        if replication::is_cluster_heartbeat(token) {
            return Err(replication::Mismatch::Foreign.into());
        }
        Ok(self.db().check_heartbeat(&token.parse()?)?)
    }

    fn db(&self) -> &Arc<Db> {
        self.machine.db()
    }

    fn size(&self) -> u64 {
        self.machine.size()
    }

    fn group(&self) -> Option<&Group> {
        None
    }
}
