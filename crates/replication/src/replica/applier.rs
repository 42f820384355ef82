//! Hands committed entries to the store, and removes the logs that the store makes needless.

use std::sync::Arc;

use raft::Progress;

use super::node::Node;
use crate::context::Context;
use crate::rules::Rule;
use crate::settings::{ABSENT_TICKS, RESEND_TICKS};
use crate::state::{FIRST_GROUP, GroupState, size_of_entry};
use crate::{log, store};

#[derive(Default)]
pub(super) struct Applier {
    /// The tick at which the entries that are being applied were handed over.
    applying_since: Option<u64>,
    awaits_birth: bool,
    is_syncing: bool,
    /// Whether the last entry has met a fault, and whether it is too soon for the next try.
    has_failed: bool,
    is_pausing: bool,
    /// The size of the entries that were applied since the store was last synced.
    unsynced_bytes: usize,
    /// The entry at which the store first showed this replica as a voter, with no swap under way.
    ready_at: Option<u64>,
    has_removed_old_logs: bool,
    /// A shard's state as its store has it, and an entry as of which that is so.
    change: Option<(Arc<GroupState>, u64)>,
}

impl Applier {
    /// Whether the member may be counted on: its own swap has ended, and its store shows that.
    pub fn is_ready(&self) -> bool {
        self.ready_at.is_some()
    }

    /// Whether a shard's store would show its present members after a power cut too.
    pub fn has_synced_members(&self, cx: &Context) -> bool {
        let known = self.change.as_ref().zip(cx.disk.prefix());
        known.is_some_and(|((state, index), prefix)| {
            Arc::ptr_eq(state, &prefix.state) && *index <= cx.disk.synced
        })
    }

    pub fn has_failed(&self) -> bool {
        self.has_failed
    }

    pub fn busy_since(&self) -> Option<u64> {
        self.applying_since
    }

    pub fn tick(&mut self, cx: &mut Context) {
        self.is_pausing = false;
        if cx.jobs == 0 && cx.now.is_multiple_of(RESEND_TICKS) {
            cx.store_job(store::Job::Check);
        }
    }

    /// Starts the next jobs. It is not called while a snapshot is switched to.
    pub fn advance(&mut self, node: &mut Node, cx: &mut Context) {
        let applied = cx.disk.applied();
        node.raw.mut_store().evict(applied, cx.settings.cache_bytes);
        self.note_if_ready(node, cx);
        self.note_change(cx);
        // An entry that the store has begun is committed. A new generation may be unable to commit
        // until its leader has finished that entry, and so can give a snapshot.
        if let Some(begun) = cx.disk.prefix().map(|prefix| prefix.point()) {
            node.raw.raft.raft_log.maybe_commit(begun.index, begun.term);
        }
        if self.is_pausing {
            return;
        }
        if self.applying_since.is_none() && applied < node.released() {
            let bytes = cx.settings.batch_bytes as u64;
            let entries = node.raw.store().recent(applied + 1, node.released(), bytes);
            self.unsynced_bytes += entries.iter().map(size_of_entry).sum::<usize>();
            self.applying_since = Some(cx.now);
            cx.store_job(store::Job::Apply(entries));
        }
        // Until the store has synced the end of the swap, a recovery may need the old voter's log.
        let is_swap_unsynced = self.ready_at.is_some_and(|index| index > cx.disk.synced);
        let may_remove = (self.is_ready() && !is_swap_unsynced) || !cx.has(Rule::KeepOldLogs);
        if may_remove && !std::mem::replace(&mut self.has_removed_old_logs, true) {
            cx.log_job(log::Job::KeepOnly(node.id));
        }
        // The same holds for the log of a member that has lost its slot, and is going to remove it.
        let is_change_unsynced =
            self.change.as_ref().is_some_and(|(_, index)| *index > cx.disk.synced);
        let is_due = is_swap_unsynced
            || is_change_unsynced
            || self.unsynced_bytes >= cx.settings.segment_bytes;
        if is_due && !std::mem::replace(&mut self.is_syncing, true) {
            self.unsynced_bytes = 0;
            cx.store_job(store::Job::Sync);
        }
    }

    /// The entries go on once the shard that they split off has its store, or could not be given it.
    pub fn on_birth(&mut self, fault: Option<machine::Error>) {
        if std::mem::take(&mut self.awaits_birth) {
            self.on_applied(fault);
        }
    }

    pub fn await_birth(&mut self) {
        self.awaits_birth = true;
    }

    pub fn on_applied(&mut self, fault: Option<machine::Error>) {
        if let Some(cause) = fault.as_ref().filter(|_| !self.has_failed) {
            tracing::warn!(%cause, "cannot apply a committed entry, and will keep trying");
        }
        self.applying_since = None;
        self.has_failed = fault.is_some();
        self.is_pausing |= fault.is_some();
    }

    /// The store has been replaced by a snapshot, so its faults are past.
    pub fn on_switched(&mut self) {
        self.has_failed = false;
    }

    pub fn on_synced(&mut self, is_synced: bool, node: &Node, cx: &mut Context) {
        self.is_syncing = false;
        self.is_pausing |= !is_synced;
        // A follower that is absent holds nothing back. One that takes a snapshot holds back all.
        let is_pinning = node.is_leader() && cx.has(Rule::PinLog);
        let is_live = |id: u64| is_pinning && node.has_heard(id, ABSENT_TICKS, cx);
        let matched = |(id, progress): (&u64, &Progress)| is_live(*id).then_some(progress.matched);
        let needed = node.raw.raft.prs().iter().filter_map(matched).min().unwrap_or(u64::MAX);
        cx.log_job(log::Job::Trim { replica: node.id, synced: cx.disk.synced, needed });
    }

    fn note_change(&mut self, cx: &Context) {
        if let Some(prefix) = cx.disk.prefix().filter(|_| cx.group != FIRST_GROUP)
            && self.change.as_ref().is_none_or(|(state, _)| !Arc::ptr_eq(state, &prefix.state))
        {
            self.change = Some((prefix.state.clone(), prefix.applied));
        }
    }

    fn note_if_ready(&mut self, node: &Node, cx: &Context) {
        let Some(prefix) = cx.disk.prefix().filter(|_| !self.is_ready()) else { return };
        let membership = prefix.membership();
        let is_settled = !membership.is_joint() || !cx.has(Rule::ReadyAfterJoint);
        if is_settled && membership.voters().any(|id| id == node.id) {
            tracing::info!(index = prefix.applied, "this member votes, and is ready");
            self.ready_at = Some(prefix.applied);
        }
    }
}
