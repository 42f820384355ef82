//! What a replica is asked by its own process.

use machine::command::{Action, Command};
use prost::Message;

use super::proposals::{Locking, Pending};
use super::steward::hand_over;
use super::wiring::Replica;
use crate::answer::{Error, RequestId};
use crate::context::Context;
use crate::message::Running;
use crate::rules::Rule;
use crate::state::{Change, GroupState, ReplicaId};
use crate::ticket::{Guard, Locked};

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

    /// The term in which it leads, once locks may be taken on its store.
    pub fn serving_term(&self, cx: &Context) -> Option<u64> {
        let sequencer = &self.leading.as_ref()?.sequencer;
        sequencer.is_serving(cx).then_some(sequencer.term)
    }

    pub fn running(&self) -> Running {
        Running {
            id: self.node.id,
            committed: self.node.state.point(self.node.index),
            membership: self.node.state.membership.clone(),
            may_lead: self.node.may_lead(),
        }
    }

    /// `transaction` is the term in which the command got its locks, and what keeps them.
    pub fn propose(
        &mut self,
        request: RequestId,
        command: &Command,
        transaction: Option<(u64, Guard)>,
        cx: &mut Context,
    ) -> Result<(), Error> {
        self.check(command, cx)?;
        let locking = match &command.action {
            _ if transaction.is_some() => Locking::ByTransaction,
            Some(action) if action.needs_locks() => Locking::ByLeader,
            _ => Locking::None,
        };
        let command = command.encode_to_vec().into();
        let pending = Pending { request, command, deadline: cx.deadline(), locking };
        self.follow_role(cx);
        match (transaction, &mut self.leading) {
            (None, _) => self.proposals.add(pending),
            (Some((term, guard)), Some(leading)) => {
                let proposed = self.proposals.dispatch(pending, term, &self.node);
                leading.sequencer.enqueue(proposed, Some(guard));
            }
            (Some(_), None) => return Err(Error::Deposed),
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

    /// Hands the lead over, and from now on does not seek it.
    pub fn retire(&mut self, cx: &Context) {
        self.is_leaving = true;
        if self.node.is_leader() {
            hand_over(&mut self.node, cx);
        }
    }

    /// A command that some member could not apply would stop that member for good.
    fn check(&self, command: &Command, cx: &Context) -> Result<(), Error> {
        let GroupState { charter, membership, .. } = &self.node.state;
        if command.action.is_none() || !(1..=membership.version()).contains(&command.version) {
            return Err(Error::NewerCommand);
        }
        let operations = match &command.action {
            Some(Action::Write(write)) => write.operations.len() as u64,
            _ => 0,
        };
        let is_too_large =
            operations > charter.most_operations || command.encoded_len() > MAX_COMMAND_BYTES;
        if is_too_large && cx.has(Rule::LargestCommand) {
            let operations = charter.most_operations;
            return Err(Error::TooLarge { operations, bytes: MAX_COMMAND_BYTES });
        }
        Ok(())
    }
}
