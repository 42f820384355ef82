//! How a process joins a group that is running: the leader probes its slot, it says hello with a
//! fresh id, and it is welcomed once that id is committed as a learner.

use super::life::Group;
use crate::message::{Body, Header, Probe, Welcome};
use crate::replica::Origin;
use crate::rules::Rule;
use crate::state::{Charter, FIRST_GROUP, Generation};

impl Group {
    pub(super) fn on_probe(&mut self, header: &Header, probe: &Probe) {
        if let Some(replica) =
            self.replica.as_ref().filter(|it| it.state().charter == probe.charter)
        {
            let own = replica.running();
            let is_dropped = header.generation == own.committed.generation
                && probe.index > own.committed.index
                && probe.membership.slot_of(own.id).is_none();
            if header.generation.number > own.committed.generation.number {
                self.stop_replica("the owner has begun a new generation");
            } else if is_dropped {
                self.stop_replica("another process has taken its slot");
            }
        }
        let voter = probe.membership.slot_at(&header.recipient).and_then(|slot| slot.voter);
        if !self.is_settled() || !self.may_join(&probe.charter, header.generation, voter.is_none())
        {
            return;
        }
        if !self.cx.has(Rule::FreshIds) {
            self.joining.id = voter.unwrap_or(self.joining.id);
        }
        self.cx.send(header.reply(self.joining.id), Body::Hello(machine::command::VERSION));
    }

    pub(super) fn on_welcome(&mut self, header: &Header, welcome: Welcome) {
        let Welcome { state, index, voter_synced } = welcome;
        let reserved =
            self.reservation.as_ref().map(|it| it.owner.replica).filter(|id| *id == header.to);
        let id = reserved.unwrap_or(self.joining.id);
        let Some(slot) = state.membership.slot_of(id).filter(|_| header.to == id) else { return };
        let is_new = slot.voter.is_none();
        if !self.is_settled() || !self.may_join(&state.charter, state.generation(), is_new) {
            return;
        }
        self.cx.disk.hold_to(&state, index);
        // A shard's voter that was never heard may never have run.
        let has_run = voter_synced > 0 || self.cx.group == FIRST_GROUP;
        if let Some(voter) = slot.voter.filter(|_| has_run && reserved.is_none()) {
            self.cx.disk.compare_with(voter, voter_synced);
        }
        self.start_replica(Origin { id, state, index, seeded: Vec::new() });
    }

    /// Whether this member can be one of that group, in a slot that `is_new` or has a voter. If not,
    /// it says why.
    pub(super) fn may_join(
        &mut self,
        charter: &Charter,
        generation: Generation,
        is_new: bool,
    ) -> bool {
        let is_too_small = (self.cx.settings.most_operations as u64) < charter.most_operations;
        let obstacle = match is_too_small && self.cx.has(Rule::LargestCommand) {
            true => Some("the memory budget is smaller than the one the cluster was made with"),
            false if self.cx.settings.cluster.is_some_and(|own| own != charter.cluster) => {
                Some("another cluster has admitted this process; restart it")
            }
            false => self.cx.disk.check_belongs(charter, generation, is_new).err(),
        };
        if obstacle != std::mem::replace(&mut self.joining.obstacle, obstacle) && obstacle.is_some()
        {
            tracing::error!(obstacle, "this member cannot join its cluster");
        }
        obstacle.is_none()
    }
}
