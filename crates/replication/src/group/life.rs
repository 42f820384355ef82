//! One group on one member, through the lives of its replicas.

use std::collections::VecDeque;

use authcrypto::{CryptoError, Secret};
use lsm::ErrorKind;

use super::waiting::{
    Departure, Founding, Inheritance, Joining, Promise, Rekeying, Reservation, Word,
};
use crate::answer::RequestId;
use crate::context::Context;
use crate::disk::Holding;
use crate::log;
use crate::message::{Body, Header};
use crate::recovery::Coordinator;
use crate::replica::{Origin, Replica};
use crate::settings::{ABSENT_TICKS, Settings};
use crate::state::{GroupId, ReplicaId};
use crate::store::{self, Contents};

/// One member's part in one group. It does no I/O and never blocks, so one thread can drive many.
///
/// Its driver gives it ticks, messages, requests and the results of jobs, in any order and any
/// number at a time. It then calls [`poll`](Self::poll), and carries out what that returns.
pub struct Group {
    pub(super) cx: Context,
    /// It tells this process from all others.
    pub(super) process: u64,
    pub(super) replica: Option<Replica>,
    pub(super) joining: Joining,
    pub(super) founding: Option<Founding>,
    pub(super) promise: Option<Promise>,
    pub(super) coordinator: Option<Coordinator>,
    pub(super) rekeying: Option<Rekeying>,
    pub(super) reservation: Option<Reservation>,
    /// The first is being copied.
    pub(super) inheritances: VecDeque<Inheritance>,
    /// The requests for a copy of this group's store, in the order of their jobs.
    pub(super) bequeathing: VecDeque<RequestId>,
    pub(super) departure: Option<Departure>,
    /// The voter that is to campaign first in the shard that has just been born.
    pub(super) first_leader: Option<ReplicaId>,
    pub(super) words: Vec<Word>,
    /// Why the disk could not be read or synced at the last try.
    pub(super) disk_fault: Option<machine::Error>,
    /// What the last replica has left to be repeated, and until which tick.
    pub(super) farewells: (u64, Vec<(Header, Body)>),
    pub(super) last_request: u64,
    pub(super) is_leaving: bool,
}

impl Group {
    /// A group that reads its disk, and then waits to be founded, or to be found by its leader.
    ///
    /// # Errors
    ///
    /// Fails if the system has no randomness.
    pub fn new(id: GroupId, settings: Settings) -> Result<Self, CryptoError> {
        let mut cx = Context::new(id, settings, Secret::random()?);
        Ok(Self {
            process: cx.fresh_id(),
            joining: Joining::new(&mut cx),
            cx,
            replica: None,
            founding: None,
            promise: None,
            coordinator: None,
            rekeying: None,
            reservation: None,
            inheritances: VecDeque::new(),
            bequeathing: VecDeque::new(),
            departure: None,
            first_leader: None,
            words: Vec::new(),
            disk_fault: None,
            farewells: (0, Vec::new()),
            last_request: 0,
            is_leaving: false,
        })
    }

    /// Whether a new replica may start. Its log will begin where the store ends, so the store must
    /// be at rest, and synced.
    pub(super) fn is_settled(&self) -> bool {
        self.is_at_rest() && self.inheritances.is_empty() && self.departure.is_none()
    }

    pub(super) fn is_at_rest(&self) -> bool {
        self.replica.is_none() && self.cx.jobs == 0 && self.is_read() && self.cx.disk.is_synced()
    }

    pub(super) fn is_read(&self) -> bool {
        self.cx.disk.holding() != Holding::Unknown
    }

    pub(super) fn start_replica(&mut self, origin: Origin) {
        // Whatever id was on offer, a late welcome for it must start nothing.
        self.joining = Joining::new(&mut self.cx);
        self.promise = None;
        self.end_reservation();
        let generation = origin.state.generation().number;
        match Replica::start(origin, &mut self.cx) {
            Ok(replica) => {
                tracing::info!(generation, applied = self.cx.disk.applied(), "started a replica");
                let replica = self.replica.insert(replica);
                if self.is_leaving {
                    replica.retire(&self.cx);
                }
            }
            Err(cause) => tracing::error!(%cause, "cannot start a replica"),
        }
    }

    /// Stops any replica. The next one has an id that is drawn only now.
    pub(super) fn stop_replica(&mut self, reason: &str) {
        if let Some(replica) = self.replica.take() {
            tracing::warn!(reason, "this member's replica has stopped");
            self.farewells = (self.cx.now + ABSENT_TICKS, replica.stop(&mut self.cx));
        }
        self.end_reservation();
        self.cx.disk.is_rejected = false;
        self.joining = Joining::new(&mut self.cx);
    }

    pub(super) fn stop_if_ended(&mut self) {
        if let Some(reason) = self.replica.as_ref().and_then(|replica| replica.end(&self.cx)) {
            self.stop_replica(&String::from(reason));
        }
    }

    pub(super) fn settle_disk(&mut self) {
        let cx = &mut self.cx;
        if self.replica.is_some() || cx.jobs > 0 || self.departure.is_some() {
            return;
        }
        // The open takes the directory's lock, so it comes before the logs are read.
        let fault = self.disk_fault.as_ref().and_then(machine::Error::kind);
        let is_unread = matches!(cx.disk.contents, Contents::Unread);
        if cx.disk.logs.is_none() && (!is_unread || fault == Some(ErrorKind::WrongKey)) {
            cx.log_job(log::Job::Scan);
        } else if is_unread {
            let is_proven = cx.disk.logs().any(|log| !log.is_damaged);
            cx.store_job(store::Job::Open { is_proven });
        } else if !cx.disk.is_synced() {
            cx.store_job(store::Job::Sync);
        }
    }
}
