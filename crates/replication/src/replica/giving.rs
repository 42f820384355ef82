//! A leader's side of snapshots. The follower pulls one chunk at a time, so a transfer holds no
//! more than that in memory.

use std::collections::BTreeMap;

use bytes::Bytes;
use raft::{ProgressState, SnapshotStatus};

use super::node::Node;
use crate::context::Context;
use crate::message::{Body, Chunk, Offer};
use crate::rules::Rule;
use crate::settings::{ABSENT_TICKS, ELECTION_TICKS};
use crate::state::ReplicaId;
use crate::store::{Job, Place};

#[derive(Default)]
pub(super) struct Giving {
    transfers: BTreeMap<ReplicaId, Transfer>,
    last_number: u64,
}

#[derive(Default)]
struct Transfer {
    /// This is absent while the store is being flushed.
    offer: Option<Box<Offer>>,
    heard_at: u64,
    is_reading: bool,
}

impl Giving {
    /// Raft has found that its log cannot bring the replica `to` up to date.
    pub fn begin(&mut self, to: ReplicaId, cx: &mut Context) {
        self.transfers.insert(to, Transfer::default());
        cx.store_job(Job::Export(to));
    }

    pub fn on_exported(
        &mut self,
        to: ReplicaId,
        catalog: machine::Result<Bytes>,
        node: &mut Node,
        cx: &mut Context,
    ) {
        let Some(transfer) = self.transfers.get_mut(&to) else { return };
        let (catalog, prefix) = match (catalog, cx.disk.prefix()) {
            (Ok(catalog), Some(prefix)) => (catalog, prefix),
            (failed, _) => {
                let cause = failed.err().map(|cause| cause.to_string());
                tracing::warn!(cause, "cannot take a snapshot, and will try again");
                return self.fail(to, node, cx);
            }
        };
        tracing::info!(index = prefix.applied, "offering a snapshot to a member");
        self.last_number += 1;
        let offer = Box::new(Offer {
            number: self.last_number,
            term: node.term(),
            state: (*prefix.state).clone(),
            index: prefix.applied,
            catalog,
        });
        transfer.heard_at = cx.now;
        transfer.offer = Some(offer.clone());
        node.send(to, Body::Offer(offer), cx);
    }

    pub fn on_pull(&mut self, from: ReplicaId, pull: Chunk, cx: &mut Context) {
        let is_offered = |transfer: &&mut Transfer| transfer.number() == Some(pull.offer);
        let Some(transfer) = self.transfers.get_mut(&from).filter(is_offered) else { return };
        transfer.heard_at = cx.now;
        // Tables are sent as they are. If this disk is at fault, another member must lead.
        if pull.was_damaged {
            return cx.store_job(Job::Verify(from, pull.file));
        }
        if !pull.file.is_empty() && !std::mem::replace(&mut transfer.is_reading, true) {
            cx.store_job(Job::Read(from, (pull.file, pull.offset)));
        }
    }

    pub fn on_read(
        &mut self,
        to: ReplicaId,
        (file, offset): Place,
        bytes: Option<Bytes>,
        node: &mut Node,
        cx: &mut Context,
    ) {
        let Some(transfer) = self.transfers.get_mut(&to) else { return };
        transfer.is_reading = false;
        match transfer.number().zip(bytes) {
            Some((offer, bytes)) => {
                node.send(
                    to,
                    Body::Push(Chunk { offer, file, offset, bytes, was_damaged: false }),
                    cx,
                );
            }
            None => self.fail(to, node, cx),
        }
    }

    pub fn tick(&mut self, node: &mut Node, cx: &mut Context) {
        for to in self.transfers.keys().copied().collect::<Vec<_>>() {
            let progress = node.raw.raft.prs().get(to);
            if progress.is_none_or(|progress| progress.state != ProgressState::Snapshot) {
                self.release(to, cx);
            } else if let Some(Transfer { offer: Some(offer), heard_at, .. }) =
                self.transfers.get(&to)
            {
                let silence = cx.now - heard_at;
                if silence >= ABSENT_TICKS {
                    self.fail(to, node, cx);
                } else if silence > 0 && silence.is_multiple_of(ELECTION_TICKS as u64) {
                    node.send(to, Body::Offer(offer.clone()), cx);
                }
            }
        }
    }

    pub fn stop(self, cx: &mut Context) {
        self.transfers.into_keys().for_each(|to| cx.store_job(Job::Release(to)));
    }

    /// Raft sends the follower nothing more until it is told that the transfer has ended.
    fn fail(&mut self, to: ReplicaId, node: &mut Node, cx: &mut Context) {
        if cx.has(Rule::ReportSnapshots) {
            node.raw.report_snapshot(to, SnapshotStatus::Failure);
        }
        self.release(to, cx);
    }

    fn release(&mut self, to: ReplicaId, cx: &mut Context) {
        self.transfers.remove(&to);
        cx.store_job(Job::Release(to));
    }
}

impl Transfer {
    fn number(&self) -> Option<u64> {
        self.offer.as_ref().map(|offer| offer.number)
    }
}
