//! The owner's requests to add or remove a slot, on the member that was asked.

use super::node::Node;
use super::steward::is_fulfilled;
use crate::answer::{Answer, Error, RequestId};
use crate::context::Context;
use crate::message::{Body, Decline};
use crate::state::Change;

#[derive(Default)]
pub(super) struct Asks(Vec<Ask>);

/// The change names its slot by a number that is never used again, so it may be sent many times.
struct Ask {
    request: RequestId,
    change: Change,
    deadline: u64,
    was_sent: bool,
}

impl Asks {
    pub fn add(&mut self, request: RequestId, change: Change, node: &mut Node, cx: &mut Context) {
        let mut ask = Ask { request, change, deadline: cx.deadline(), was_sent: false };
        ask.send(node, cx);
        self.0.push(ask);
    }

    pub fn tick(&mut self, node: &mut Node, cx: &mut Context) {
        let now = cx.now;
        self.0.extract_if(.., |ask| ask.deadline <= now).for_each(|ask| ask.give_up(cx));
        self.0.iter_mut().for_each(|ask| ask.send(node, cx));
    }

    /// Answers those whose change is committed.
    pub fn release(&mut self, node: &Node, cx: &mut Context) {
        for ask in self.0.extract_if(.., |ask| is_fulfilled(&ask.change, &node.state.membership)) {
            cx.answer(ask.request, Ok(Answer::Done));
        }
    }

    pub fn on_decline(&mut self, decline: &Decline, cx: &mut Context) {
        for ask in self.0.extract_if(.., |ask| Some(&ask.change) == decline.asked.change.as_ref()) {
            cx.answer(ask.request, Err(Error::Declined(decline.reason.clone())));
        }
    }

    pub fn stop(mut self, node: &Node, cx: &mut Context) {
        self.release(node, cx);
        self.0.into_iter().for_each(|ask| ask.give_up(cx));
    }
}

impl Ask {
    fn send(&mut self, node: &mut Node, cx: &mut Context) {
        if let Some(leader) = node.leader() {
            self.was_sent = true;
            node.send(leader, Body::Ask(self.change.clone().into()), cx);
        }
    }

    fn give_up(self, cx: &mut Context) {
        let error = if self.was_sent { Error::OutcomeUnknown } else { Error::NoQuorum };
        cx.answer(self.request, Err(error));
    }
}
