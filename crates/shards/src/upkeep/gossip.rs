//! Tells the other members about this one, and has shards depart that it no longer holds.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use machine::shard::{Range, ShardId};
use replication::{FIRST_GROUP, Group};

use crate::context::Context;
use crate::driver::{Handle, State};
use crate::peers::{Body, Hint, Notice};

/// A member sends a notice at least this often.
const NOTICE_TICKS: u64 = 3;
/// What is left of a split that has not taken effect is removed after this many ticks.
const UNBORN_TICKS: u64 = 100;

pub(crate) struct Gossip {
    cx: Arc<Context>,
    is_leaving: Arc<AtomicBool>,
    serial: u64,
    /// The groups that look unborn, each with the tick since which it has.
    unborn: BTreeMap<ShardId, u64>,
}

impl Gossip {
    pub fn new(cx: Arc<Context>, is_leaving: Arc<AtomicBool>) -> Self {
        Self { cx, is_leaving, serial: 0, unborn: BTreeMap::new() }
    }

    pub async fn run(mut self) {
        let cx = self.cx.clone();
        let mut changes = cx.handles.changes();
        let mut due = 0;
        while cx.clock.sleep(0).await {
            self.announce();
            if cx.clock.now() >= due {
                due = cx.clock.after(NOTICE_TICKS);
                self.collect();
            }
            cx.clock.before(due, changes.changed()).await;
        }
    }

    fn announce(&mut self) {
        let cx = &self.cx;
        let groups = cx.handles.all();
        let Some((cluster, address)) = groups.iter().find_map(|group| group.inspect(place_in))
        else {
            return;
        };
        let own = {
            let mut own = cx.identity.write();
            (own.cluster, own.address) = (cluster, address);
            own.clone()
        };
        let which = |is: fn(&State) -> bool| {
            groups.iter().filter(|it| it.inspect(is)).map(Handle::id).collect()
        };
        let (last_transaction, open) = cx.transactions.lock().clone();
        self.serial += 1;
        let notice = Notice {
            serial: self.serial,
            now: cx.clock.now(),
            hints: groups.iter().filter_map(hint_of).collect(),
            holds: which(State::is_held),
            ready: which(State::is_sound),
            last_transaction,
            open: open.into_iter().collect(),
            is_leaving: self.is_leaving.load(Relaxed),
        };
        if let Some(Ok(first)) = cx.handles.first().local().map(|store| store.machine.shard()) {
            cx.directory.retire(&first.map.retired);
        }
        learn_from(cx, own.process, &own.address, notice.clone());
        let hints = cx.directory.hints();
        let addresses: BTreeSet<_> =
            hints.iter().flat_map(|it| &it.membership.slots).map(|it| &it.address).collect();
        for address in addresses.into_iter().filter(|address| **address != own.address) {
            cx.runtime.send(own.packet(0, address, Body::Notice(notice.clone())).into());
        }
    }

    fn collect(&mut self) {
        let cx = &self.cx;
        let Some(Ok(first)) = cx.handles.first().local().map(|store| store.machine.shard()) else {
            return cx.handles.all().iter().for_each(|group| depart_if_moved(cx, group));
        };
        let routes =
            cx.directory.all().ok().filter(|all| all.iter().all(|it| has_leader(cx, it.id)));
        let earlier = std::mem::take(&mut self.unborn);
        for group in cx.handles.all().into_iter().filter(|it| it.id() != FIRST_GROUP) {
            let id = group.id();
            let is_unlisted = routes.as_ref().is_some_and(|all| all.iter().all(|it| it.id != id));
            let is_bare = |it: &State| it.replica.is_none() && !it.has_store && !it.is_expected;
            if is_unlisted && group.inspect(is_bare) {
                self.unborn.insert(id, earlier.get(&id).copied().unwrap_or(cx.clock.now()));
            }
            let is_unborn =
                self.unborn.get(&id).is_some_and(|since| cx.clock.now() - since >= UNBORN_TICKS);
            if is_unborn || first.map.retired.contains(&id) {
                group.tell(Group::depart);
            }
            depart_if_moved(cx, &group);
        }
    }
}

pub(crate) fn learn_from(cx: &Context, process: u64, address: &str, mut notice: Notice) {
    let hints = std::mem::take(&mut notice.hints);
    // The process comes first, so that a call which the hints wake can reach it.
    cx.neighbours.note(process, address, notice, cx.clock.now());
    hints.into_iter().for_each(|hint| cx.directory.learn(hint));
}

/// Whether the shard `id` has a leader that is running.
pub(super) fn has_leader(cx: &Context, id: ShardId) -> bool {
    cx.directory.leader(id).is_some_and(|leader| cx.neighbours.is_ready(&leader, id))
}

fn depart_if_moved(cx: &Context, group: &Handle) {
    let Some(hint) = cx.directory.hint(group.id()).filter(|_| group.inspect(State::is_held)) else {
        return;
    };
    let has_slot = hint.membership.slots.iter().any(|slot| cx.is_own(&slot.address));
    if !has_slot && hint.has_synced_members && has_leader(cx, hint.id) {
        group.tell(move |group| group.depart_as_of(hint.point));
    }
}

/// The cluster of a replica, and the address of its slot.
fn place_in(state: &State) -> Option<(u64, String)> {
    let replica = state.replica.as_ref()?;
    Some((replica.cluster, replica.address()?))
}

fn hint_of(group: &Handle) -> Option<Hint> {
    let (store, replica) = group.local().zip(group.inspect(|state| state.replica.clone()))?;
    // A replica that is catching up may still be in an earlier generation.
    let point =
        Some(store.prefix.point()).filter(|point| point.generation == replica.generation)?;
    Some(Hint {
        id: group.id(),
        point,
        range: Range::clone(&store.machine.shard().ok()?.range),
        membership: store.prefix.membership().clone(),
        last_loss: store.prefix.last_loss(),
        has_synced_members: store.has_synced_members,
        term: replica.term,
        leader: replica
            .leader
            .and_then(|id| replica.membership.slot_of(id))
            .map(|it| it.address.clone()),
    })
}
