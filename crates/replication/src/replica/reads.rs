//! Read barriers.
//!
//! A barrier passes once the store has applied a *read index* that was asked for after the barrier
//! began: the leader's commit index, at a moment when a quorum still followed it. All barriers that
//! are waiting share the next round. No clock is involved.

use std::collections::VecDeque;

use raft::ReadState;
use raft::eraftpb::Message;

use super::node::Node;
use crate::answer::{Answer, Error, RequestId};
use crate::context::Context;
use crate::rules::Rule;
use crate::state::ReplicaId;

#[derive(Default)]
pub(super) struct Reads {
    /// They are in the order of their arrival.
    barriers: VecDeque<Barrier>,
    /// The number of the last round that was begun. No number is used twice, not even in a retry.
    last_round: u64,
    /// The tick at which that round began, until it is answered.
    open_since: Option<u64>,
}

struct Barrier {
    request: RequestId,
    deadline: u64,
    /// This round and each later one began after the barrier did.
    first_round: u64,
    index: Option<u64>,
}

/// The replica and the round that a request for a read index is from.
pub(super) fn round_of(message: &Message) -> Option<(ReplicaId, u64)> {
    let [entry] = &*message.entries else { return None };
    parse_context(&entry.data)
}

/// Replicas count their rounds alike, so the id keeps one's answers from releasing another's reads.
fn reader(node: &Node, cx: &Context) -> ReplicaId {
    if cx.has(Rule::ReadContexts) { node.id } else { 0 }
}

fn parse_context(context: &[u8]) -> Option<(ReplicaId, u64)> {
    let (id, round) = context.split_first_chunk()?;
    Some((u64::from_be_bytes(*id), u64::from_be_bytes(round.try_into().ok()?)))
}

impl Reads {
    pub fn add(&mut self, request: RequestId, cx: &Context) {
        let first_round = self.last_round + 1;
        let barrier = Barrier { request, deadline: cx.deadline(), first_round, index: None };
        self.barriers.push_back(barrier);
    }

    /// Raft drops a round silently whenever there is no settled leader, so it is tried again.
    pub fn tick(&mut self, cx: &mut Context) {
        self.open_since.take_if(|since| cx.now > *since + 1);
        let expired = self.barriers.partition_point(|barrier| barrier.deadline <= cx.now);
        self.barriers.drain(..expired).for_each(|it| cx.answer(it.request, Err(Error::NoQuorum)));
    }

    /// Lets the next round begin at once, as a new leader has settled.
    pub fn retry(&mut self) {
        self.open_since = None;
    }

    /// Begins a round, if one is needed and none is open.
    pub fn ask(&mut self, node: &mut Node, cx: &Context) {
        let is_needed = self.barriers.back().is_some_and(|barrier| barrier.index.is_none());
        if !is_needed || self.open_since.is_some() || node.leader().is_none() {
            return;
        }
        self.last_round += 1;
        self.open_since = Some(cx.now);
        if node.is_leader() && !cx.has(Rule::ReadIndex) {
            return self.resolve(self.last_round, node.committed());
        }
        let context = [reader(node, cx).to_be_bytes(), self.last_round.to_be_bytes()];
        node.raw.read_index(context.concat());
    }

    pub fn on_read_index(&mut self, state: &ReadState, node: &Node, cx: &Context) {
        if let Some((id, round)) = parse_context(&state.request_ctx)
            && id == reader(node, cx)
        {
            self.resolve(round, state.index);
        }
    }

    /// Answers the barriers whose index the store has reached.
    pub fn release(&mut self, cx: &mut Context) {
        let applied = cx.disk.applied();
        let has_passed = |barrier: &&Barrier| barrier.index.is_some_and(|index| index <= applied);
        let passed = self.barriers.iter().take_while(has_passed).count();
        self.barriers.drain(..passed).for_each(|it| cx.answer(it.request, Ok(Answer::Done)));
    }

    pub fn stop(self, cx: &mut Context) {
        self.barriers.into_iter().for_each(|it| cx.answer(it.request, Err(Error::NoReplica)));
    }

    fn resolve(&mut self, round: u64, index: u64) {
        for barrier in self.barriers.iter_mut().take_while(|it| it.first_round <= round) {
            barrier.index.get_or_insert(index);
        }
        self.open_since.take_if(|_| round == self.last_round);
    }
}
