//! What a replica is asked by its own process.

use machine::command::{Action, Command};
use prost::Message;

use super::proposals::{Locking, Pending};
use super::steward::may_follow;
use super::wiring::Replica;
use crate::answer::{Error, RequestId};
use crate::context::Context;
use crate::message::Running;
use crate::rules::Rule;
use crate::state::{Change, GroupState, ReplicaId};
use crate::ticket::{Guard, Locked, Tenure};

/// The largest encoded command. It leaves room for the framing of the engine's largest batch.
pub const MAX_COMMAND_BYTES: usize = lsm::MAX_BATCH_SIZE + lsm::MAX_BATCH_SIZE / 2;

impl Replica {
    pub fn id(&self) -> ReplicaId {
        self.node.id
    }

    pub fn state(&self) -> &GroupState {
        &self.node.state
    }

    pub fn term(&self) -> u64 {
        self.node.term()
    }

    pub fn leader(&self) -> Option<ReplicaId> {
        self.node.leader()
    }

    /// The last entry that Raft knows to be committed.
    pub fn committed(&self) -> u64 {
        self.node.committed()
    }

    pub fn is_ready(&self) -> bool {
        self.applier.is_ready()
    }

    pub fn has_synced_members(&self, cx: &Context) -> bool {
        self.applier.has_synced_members(cx)
    }

    /// Whether its last try to write the log, or to apply an entry, has failed or does not end.
    pub fn is_stalled(&self, cx: &Context) -> bool {
        let is_hung = self.disk_wait(cx) >= cx.settings.patience;
        is_hung || self.persister.has_failed() || self.applier.has_failed()
    }

    /// Whether its log has entries of which none has been committed for as long as a request may take.
    pub fn is_stuck(&self, cx: &Context) -> bool {
        let (committed, ticks) = self.commit_wait;
        committed == self.committed() && ticks >= cx.settings.patience
    }

    /// For how many ticks it has been waiting for one write of the log, or for one job of applying.
    pub(super) fn disk_wait(&self, cx: &Context) -> u64 {
        let starts = [self.persister.busy_since(), self.applier.busy_since()];
        starts.into_iter().flatten().min().map_or(0, |start| cx.now - start)
    }

    /// Its tenure as the leader, once locks may be taken on its store.
    pub fn tenure(&self, cx: &Context) -> Option<Tenure> {
        let sequencer = &self.leading.as_ref()?.sequencer;
        sequencer.is_serving(cx).then_some(Tenure { term: sequencer.term, leader: self.node.id })
    }

    pub fn running(&self) -> Running {
        Running {
            id: self.node.id,
            committed: self.node.state.point(self.node.index),
            membership: self.node.state.membership.clone(),
            may_lead: self.node.may_lead(),
        }
    }

    /// `transaction` is the tenure in which the command got its locks, and what keeps them.
    pub fn propose(
        &mut self,
        request: RequestId,
        command: &Command,
        transaction: Option<(Tenure, Guard)>,
        cx: &mut Context,
    ) -> Result<(), Error> {
        self.check(command, cx)?;
        let locking = match &command.action {
            _ if transaction.is_some() => Locking::ByTransaction,
            Some(Action::Prepare(_)) => {
                return Err(Error::Declined("only a transaction can be prepared".into()));
            }
            Some(action) if action.needs_locks() => Locking::ByLeader,
            _ => Locking::None,
        };
        let command = command.encode_to_vec().into();
        let pending = Pending { request, command, deadline: cx.deadline(), locking };
        self.follow_role(cx);
        match (transaction, &mut self.leading) {
            (None, _) => self.proposals.add(pending),
            (Some((Tenure { term, leader }, guard)), Some(leading)) if leader == self.node.id => {
                let proposed = self.proposals.dispatch(pending, term, &self.node);
                leading.sequencer.enqueue(proposed, Some(guard));
            }
            (Some(_), _) => return Err(Error::Deposed),
        }
        Ok(())
    }

    pub fn admit(&mut self, locked: Locked, cx: &mut Context) {
        self.follow_role(cx);
        if let Some(leading) = &mut self.leading {
            leading.sequencer.on_locked(locked, &mut self.node, cx);
        }
    }

    pub fn read(&mut self, request: RequestId, cx: &Context) {
        self.reads.add(request, cx);
    }

    pub fn ask(&mut self, request: RequestId, change: Change, cx: &mut Context) {
        self.asks.add(request, change, &mut self.node, cx);
    }

    /// Hands the lead to the voter at `address`, if that is up to date.
    pub fn hand_to(&mut self, address: &str, cx: &Context) {
        let voter = self.node.state.membership.slot_at(address).and_then(|slot| slot.voter);
        if let Some(id) =
            voter.filter(|id| self.node.is_leader() && may_follow(*id, &self.node, cx))
        {
            self.node.raw.transfer_leader(id);
        }
    }

    /// Hands the lead over, and from now on does not seek it.
    pub fn retire(&mut self, cx: &Context) {
        self.is_leaving = true;
        if let Some(leading) = self.leading.as_mut().filter(|_| self.node.is_leader()) {
            leading.steward.hand_over(&mut self.node, cx);
        }
    }

    /// A command that some member could not apply would stop that member for good.
    fn check(&self, command: &Command, cx: &Context) -> Result<(), Error> {
        let GroupState { charter, membership, .. } = &self.node.state;
        if command.version > membership.version() {
            return Err(Error::NewerCommand);
        }
        let operations = command.check_readable()? as u64;
        let is_too_large =
            operations > charter.most_operations || command.encoded_len() > MAX_COMMAND_BYTES;
        if is_too_large && cx.has(Rule::LargestCommand) {
            let operations = charter.most_operations;
            return Err(Error::TooLarge { operations, bytes: MAX_COMMAND_BYTES });
        }
        Ok(())
    }
}
