//! A coordinator's end of one session.

use std::sync::Arc;

use sealstone_proto::v1::Operation;

use super::call::Call;
use super::retry::Retry;
use crate::error::{Error, Result};
use crate::peers::Route;
use crate::request::{Ask, Begin, Kind, Reply, Step, Work};

/// The session begins with its first step, and is released when this is dropped.
pub(super) struct Hold {
    call: Call,
    pub route: Arc<Route>,
    /// This is present until the session has begun.
    begin: Option<Box<Begin>>,
    pub address: String,
    session: u64,
    /// A transaction's writes, which go along with its next step.
    pub unsent: Vec<Operation>,
    pub has_writes: bool,
    pub lock_ticks: u64,
    /// Whether the transaction has locks in a later shard.
    pub is_out_of_order: bool,
}

impl Hold {
    pub fn new(call: &Call, route: Arc<Route>, begin: Begin) -> Self {
        Self {
            call: call.clone(),
            route,
            has_writes: begin.command.is_some(),
            begin: Some(begin.into()),
            address: String::new(),
            session: 0,
            unsent: Vec::new(),
            lock_ticks: call.cx().settings.patience,
            is_out_of_order: false,
        }
    }

    pub fn has_begun(&self) -> bool {
        self.begin.is_none()
    }

    pub async fn step(&mut self, step: Option<Step>) -> Result<Reply> {
        self.deliver(step, false).await
    }

    /// Takes a step, with which the session ends if it `is_last` and nothing more is to be read.
    ///
    /// Until the session has begun, this looks for the shard's leader. It fails with
    /// [`Elsewhere`](Error::Elsewhere) if the shard has other keys now, or the session is gone.
    pub async fn deliver(&mut self, step: Option<Step>, is_last: bool) -> Result<Reply> {
        let call = self.call.clone();
        let work = Work {
            session: self.session,
            begin: self.begin.take(),
            operations: std::mem::take(&mut self.unsent),
            step,
            lock_ticks: self.lock_ticks,
            is_out_of_order: self.is_out_of_order,
            is_last,
        };
        let reply = match work.begin.as_ref().map(|begin| begin.kind()) {
            None => call.send_to(&self.route, &self.address, Ask::Work(work)).await?,
            Some(kind) => {
                let mut retry = Retry::new(call.cx());
                loop {
                    match self.try_to_begin(kind, work.clone()).await {
                        Err(Error::Elsewhere) => retry.pause().await?,
                        reply => break reply?,
                    }
                    if !call.cx().directory.route(self.route.id)?.is_same(&self.route) {
                        return Err(Error::Elsewhere);
                    }
                }
            }
        };
        self.session = reply.session;
        Ok(reply)
    }

    async fn try_to_begin(&mut self, kind: Kind, work: Work) -> Result<Reply> {
        self.address = match kind {
            Kind::Snapshot => self.call.nearest(&self.route)?,
            _ => self.call.leader(&self.route)?,
        };
        self.call.send_to(&self.route, &self.address, Ask::Work(work)).await
    }

    /// Ends the session, and returns once its locks are gone or its replica does not answer.
    pub async fn release(mut self) {
        let session = std::mem::take(&mut self.session);
        if session != 0 {
            let _ = self.call.send_to(&self.route, &self.address, Ask::Release(session)).await;
        }
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        if self.session != 0 {
            self.call.tell(
                self.route.clone(),
                std::mem::take(&mut self.address),
                Ask::Release(self.session),
            );
        }
    }
}
