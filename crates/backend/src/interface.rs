//! The interface that services use.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use lsm::{Db, Durability, Transaction};
use machine::command::Command;
use machine::etcd::{History, Settings};
use machine::{Applied, Machine, Principal, Succession, View};
use rpc::{Charge, Party};
use sealstone_proto::v1::Heartbeat;

use crate::error::Result;
use crate::feed::Feed;
use crate::group::Group;
use crate::meters::Meters;

/// Orders commands, and tells when a read is fresh.
///
/// A fresh read takes four steps: [`read_barrier`](Self::read_barrier), [`view`](Self::view), the
/// reading, and [`confirm`](Self::confirm). A refusal that depends on what is stored, such as a
/// missing right, is a read too.
pub trait Backend: Send + Sync {
    /// Has a command applied, and answers once it is as durable as the proposal asks.
    ///
    /// If the future is dropped, the command may still be applied.
    fn propose(&self, proposal: Proposal) -> BoxFuture<'_, Result<Applied>>;

    /// Completes once views show every command that was answered before this call.
    fn read_barrier(&self) -> BoxFuture<'_, Result<()>>;

    /// The store as `principal` may read it now. This does not block.
    ///
    /// # Errors
    ///
    /// Those of [`Machine::view`](machine::Machine::view).
    fn view(&self, principal: Principal) -> Result<View>;

    /// See [`Machine::succession`].
    ///
    /// # Errors
    ///
    /// Those of that call.
    fn succession(&self) -> Result<Arc<Succession>>;

    /// Completes once all that views have shown so far is stable, and no other instance is known to
    /// have taken the store over. A single server needs witnesses to promise that.
    fn confirm(&self) -> BoxFuture<'_, Result<()>>;

    /// What the commands of etcd's API have led to, if that API is served.
    fn feed(&self) -> Option<&Arc<Feed>>;

    /// A heartbeat for the newest point that is synced or, if so asked, `stable`.
    ///
    /// # Errors
    ///
    /// Fails if the store is closed or has been tampered with.
    fn heartbeat(&self, stable: bool) -> Result<Heartbeat>;

    /// Checks that the store holds all that a single store's heartbeat `token` covers.
    ///
    /// # Errors
    ///
    /// How it fails to.
    fn check_heartbeat(&self, token: &str) -> Result<()>;

    /// The engine, for what is this server's own: its health, its sizes, backups and upkeep.
    fn db(&self) -> &Arc<Db>;

    /// See [`Machine::size`].
    fn size(&self) -> u64;

    /// The group that the store is replicated in, if there is one.
    fn group(&self) -> Option<&Group>;
}

/// What a backend needs for etcd's API.
#[derive(Clone, Default)]
pub struct EtcdOptions {
    /// The settings that this process was started with. They replace those that are stored.
    pub given: Settings,
    /// How many leases one client may have.
    pub most_leases: usize,
    /// Where to count.
    pub meters: Arc<Meters>,
}

impl EtcdOptions {
    /// Whether this process is to serve the API on `machine`.
    pub(crate) fn is_served(&self, machine: &Machine) -> machine::Result<bool> {
        match self.given.is_served {
            Some(is_served) => Ok(is_served),
            None => Ok(machine.etcd_config()?.settings.is_served == Some(true)),
        }
    }

    pub(crate) fn open_feed(&self, db: &Arc<Db>, history: History) -> machine::Result<Arc<Feed>> {
        Feed::new(db.clone(), history, self.most_leases, self.meters.clone()).map(Arc::new)
    }
}

/// A command, and what its proposer keeps for it. Only the command ever leaves the process.
pub struct Proposal {
    /// The change to make.
    pub command: Command,
    /// Whose turn it takes, when several clients have commands waiting.
    pub party: Party,
    /// When to answer. The commands of etcd's API are always as durable as the store can make them,
    /// and so are all of a cluster's.
    pub durability: Durability,
    /// On a single server, the transaction that has made the command. It keeps its locks until the
    /// command is applied.
    pub transaction: Option<Transaction>,
    /// For a command that grants a lease, what the lease counts against for as long as it lives.
    pub lease_slot: Option<Charge>,
    /// Whatever else must live until the command has been dealt with, even if its caller has left.
    /// That is the call's memory, and its right to the thread on which a native command may run.
    pub held: Box<dyn Send>,
}

impl Proposal {
    /// A proposal that is answered once it is synced, and that holds nothing.
    pub fn new(command: Command, party: Party) -> Self {
        Self {
            command,
            party,
            durability: Durability::Synced,
            transaction: None,
            lease_slot: None,
            held: Box::new(()),
        }
    }
}
