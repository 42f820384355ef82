//! The commands of this member's own clients, from their arrival to their answer.
//!
//! A command is sent to the leader of one term, and takes effect only in an entry of that term. Its
//! origin learns its reply by applying that entry. If the origin instead applies an entry of a later
//! term, the command is not in the log and never will be, so it is sent to the new leader. Only a
//! command whose time runs out between the two has an unknown outcome.

use std::collections::{BTreeMap, VecDeque};

use bytes::Bytes;

use super::node::Node;
use crate::answer::{Answer, Error, RequestId};
use crate::context::Context;
use crate::message::{Body, Obstacle, Return};
use crate::state::{Batch, Proposed};
use crate::store::{Fate, Outcome};

#[derive(Default)]
pub(super) struct Proposals {
    unsent: VecDeque<Pending>,
    /// These were not taken, and are sent again at the next tick or to the next leader.
    returned: Vec<Pending>,
    /// Each is under its tag, with the term that it was sent in.
    sent: BTreeMap<u64, (Pending, u64)>,
    last_tag: u64,
    /// The term of the last entry that was applied.
    applied_term: u64,
}

pub(super) struct Pending {
    pub request: RequestId,
    pub command: Bytes,
    pub deadline: u64,
    pub locking: Locking,
}

/// Where a command's locks come from.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Locking {
    None,
    ByLeader,
    /// They have died with the transaction's term, so the command cannot be sent again.
    ByTransaction,
}

impl Proposals {
    pub fn add(&mut self, pending: Pending) {
        self.unsent.push_back(pending);
    }

    /// Notes that `pending` goes to the leader of `term`, and gives it the form for the log.
    pub fn dispatch(&mut self, pending: Pending, term: u64, node: &Node) -> Proposed {
        self.last_tag += 1;
        let (tag, command) = (self.last_tag, pending.command.clone());
        let lacks_locks = pending.locking == Locking::ByLeader;
        self.sent.insert(tag, (pending, term));
        Proposed { origin: node.id, tag, term, lacks_locks, command }
    }

    /// Sends what is unsent to the leader, if there is one. Only so much is on its way at once, as
    /// a transport drops what it cannot queue, and no one would send that again.
    pub fn send(&mut self, node: &mut Node, cx: &mut Context) {
        let Some(leader) = node.leader().filter(|_| !self.unsent.is_empty()) else { return };
        let mut room = usize::MAX;
        if leader != node.id {
            let on_its_way = self.sent.values().map(|(pending, _)| pending.command.len()).sum();
            room = (cx.settings.backlog_bytes / 2).saturating_sub(on_its_way);
        }
        while room > 0 && !self.unsent.is_empty() {
            let mut commands = Vec::new();
            let mut size = 0;
            while size < cx.settings.batch_bytes
                && let Some(pending) = self.unsent.pop_front()
            {
                let proposed = self.dispatch(pending, node.term(), node);
                size += proposed.size();
                commands.push(proposed);
            }
            room = room.saturating_sub(size);
            node.send(leader, Body::Forward(Batch { commands }), cx);
        }
    }

    pub fn tick(&mut self, cx: &mut Context) {
        self.retry();
        let now = cx.now;
        let (expired, waiting) = self.unsent.drain(..).partition(|it| it.deadline <= now);
        self.unsent = waiting;
        expired.into_iter().for_each(|it: Pending| cx.answer(it.request, Err(Error::NoQuorum)));
        for pending in self.take_sent(|pending, _| pending.deadline <= now) {
            cx.answer(pending.request, Err(Error::OutcomeUnknown));
        }
    }

    pub fn retry(&mut self) {
        self.unsent.extend(self.returned.drain(..));
    }

    pub fn on_return(&mut self, returned: &Return, cx: &mut Context) {
        let Some((pending, _)) = self.sent.remove(&returned.tag) else { return };
        match returned.obstacle() {
            Obstacle::LockTimeout => cx.answer(pending.request, Err(Error::LockTimeout)),
            Obstacle::Busy => self.take_back(pending, cx),
        }
    }

    pub fn on_applied(&mut self, outcomes: Vec<Outcome>, node: &Node, cx: &mut Context) {
        for Outcome { tag, fate, .. } in outcomes.into_iter().filter(|it| it.origin == node.id) {
            let Some((pending, _)) = self.sent.remove(&tag) else { continue };
            match fate {
                Fate::Answered(reply) => {
                    cx.answer(pending.request, reply.map(Answer::Applied).map_err(Error::from));
                }
                Fate::Skipped => self.take_back(pending, cx),
                Fate::Past => cx.answer(pending.request, Err(Error::OutcomeUnknown)),
            }
        }
        let term = cx.disk.prefix().map_or(0, |prefix| prefix.point().term);
        if term > std::mem::replace(&mut self.applied_term, term) {
            self.take_sent(|_, sent| sent < term).into_iter().for_each(|it| self.take_back(it, cx));
            self.retry();
        }
    }

    /// Any command that was sent may be in a snapshot, which has no replies.
    pub fn give_up_sent(&mut self, cx: &mut Context) {
        for pending in self.take_sent(|_, _| true) {
            cx.answer(pending.request, Err(Error::OutcomeUnknown));
        }
    }

    pub fn stop(mut self, cx: &mut Context) {
        self.give_up_sent(cx);
        self.retry();
        self.unsent.into_iter().for_each(|it| cx.answer(it.request, Err(Error::NoReplica)));
    }

    /// Deals with a command that is known to have had no effect.
    fn take_back(&mut self, pending: Pending, cx: &mut Context) {
        match pending.locking {
            Locking::ByTransaction => cx.answer(pending.request, Err(Error::Deposed)),
            _ => self.returned.push(pending),
        }
    }

    fn take_sent(&mut self, is_taken: impl Fn(&Pending, u64) -> bool) -> Vec<Pending> {
        let taken = self.sent.iter().filter(|(_, (pending, term))| is_taken(pending, *term));
        let tags: Vec<_> = taken.map(|(tag, _)| *tag).collect();
        tags.iter().filter_map(|tag| Some(self.sent.remove(tag)?.0)).collect()
    }
}
