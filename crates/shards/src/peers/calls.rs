//! Calls between members, each served at most once.
//!
//! - A call names the process that is to serve it, and has the next number for that process.
//! - The callee remembers which numbers it has had, for as long as it would take a call at all.
//! - A caller that hears nothing asks. A call that has not arrived by then is never served, so it
//!   may be made again.

use std::collections::{BTreeMap, BTreeSet};

use machine::audit::Denial;
use parking_lot::Mutex;
use sealstone_proto::v1::Reason;
use tokio::sync::oneshot;

use super::message::{Body, Cause, Failure, Packet};
use super::neighbours::{Identity, Neighbours};
use crate::error::{Error, Result};
use crate::request::{Reply, Request};

/// A call that has had no answer is asked about after each so many ticks.
const POLL_TICKS: u64 = 4;
/// A call that may be this many ticks old is not served.
const LIFE_TICKS: u64 = 600;
/// So many calls may have been overtaken. Older ones count as served.
const MAX_GAPS: usize = 1024;

#[derive(Default)]
pub(crate) struct Calls {
    /// Each is under the process that is called, or that calls.
    outgoing: Mutex<BTreeMap<u64, Callee>>,
    incoming: Mutex<BTreeMap<u64, Caller>>,
}

#[derive(Default)]
struct Callee {
    pending: BTreeMap<u64, Pending>,
    last_number: u64,
    used_at: u64,
}

struct Pending {
    /// The call's own packet, as a poll.
    poll: Packet,
    asked_at: u64,
    answer: oneshot::Sender<Result<Reply>>,
}

#[derive(Default)]
struct Caller {
    highest: u64,
    /// The lower numbers that have not come.
    gaps: BTreeSet<u64>,
    running: BTreeSet<u64>,
    heard_at: u64,
}

impl Calls {
    /// Has `send` take a call for the process at `address`, and returns where its answer comes.
    pub fn call(
        &self,
        (own, neighbours): (&Identity, &Neighbours),
        address: &str,
        request: Request,
        now: u64,
        send: impl FnOnce(Packet),
    ) -> Result<oneshot::Receiver<Result<Reply>>> {
        let (process, after) = neighbours.process_at(address).ok_or(Error::Elsewhere)?;
        let mut outgoing = self.outgoing.lock();
        // Numbers go on above all that a process which has been forgotten may have had.
        let callee = outgoing.entry(process).or_insert_with(|| Callee {
            last_number: now.saturating_mul(1 << 24).min(1 << 63),
            ..Callee::default()
        });
        callee.last_number += 1;
        callee.used_at = now;
        let poll = Packet {
            number: callee.last_number,
            after,
            ..own.packet(process, address, Body::Poll(()))
        };
        // It is sent under the lock, so that calls leave in the order of their numbers.
        send(Packet { body: Some(Body::Call(request.into())), ..poll.clone() });
        let (answer, answered) = oneshot::channel();
        callee.pending.insert(poll.number, Pending { poll, asked_at: now, answer });
        Ok(answered)
    }

    pub fn on_reply(&self, packet: &Packet, answer: Result<Reply>) {
        let mut outgoing = self.outgoing.lock();
        if let Some(pending) =
            outgoing.get_mut(&packet.from).and_then(|it| it.pending.remove(&packet.number))
        {
            let _ = pending.answer.send(answer);
        }
    }

    /// Gives up the calls to processes that are gone, and returns the polls for the others.
    pub fn tick(&self, neighbours: &Neighbours, now: u64) -> Vec<Packet> {
        let is_recent = |tick: u64| now.saturating_sub(tick) <= LIFE_TICKS;
        self.incoming.lock().retain(|_, it| !it.running.is_empty() || is_recent(it.heard_at));
        let mut outgoing = self.outgoing.lock();
        outgoing.retain(|_, it| !it.pending.is_empty() || is_recent(it.used_at));
        let mut polls = Vec::new();
        for (process, callee) in outgoing.iter_mut() {
            let is_running = neighbours.is_running(*process);
            callee.pending.retain(|_, it| is_running && !it.answer.is_closed());
            for pending in callee
                .pending
                .values_mut()
                .filter(|it| now.saturating_sub(it.asked_at) >= POLL_TICKS)
            {
                pending.asked_at = now;
                polls.push(pending.poll.clone());
            }
        }
        polls
    }

    /// Gives up all calls, as the member has stopped.
    pub fn stop(&self) {
        self.outgoing.lock().clear();
    }

    /// Says whether a call is to be served. If so, [`end`](Self::end) must follow.
    pub fn admit(&self, call: &Packet, now: u64) -> bool {
        let mut incoming = self.incoming.lock();
        let caller = incoming.entry(call.from).or_default();
        caller.take(call, now) && caller.running.insert(call.number)
    }

    /// Has `send` take the answer to `call`. That comes before the answer to any later poll.
    pub fn end(&self, call: &Packet, answer: Result<Reply>, send: impl FnOnce(Packet)) {
        send(answer_to(call, answer));
        if let Some(caller) = self.incoming.lock().get_mut(&call.from) {
            caller.running.remove(&call.number);
        }
    }

    /// The answer to a poll, unless its call is being served.
    pub fn on_poll(&self, poll: &Packet, now: u64) -> Option<Packet> {
        let mut incoming = self.incoming.lock();
        let caller = incoming.entry(poll.from).or_default();
        let error = if caller.take(poll, now) { Error::Elsewhere } else { Error::Lost };
        (!caller.running.contains(&poll.number)).then(|| answer_to(poll, Err(error)))
    }
}

impl Caller {
    /// Uses the packet's number up, and says whether it is sure to be new.
    fn take(&mut self, Packet { number, after, .. }: &Packet, now: u64) -> bool {
        if now.saturating_sub(*after) >= LIFE_TICKS {
            return false;
        }
        self.heard_at = now;
        if *number <= self.highest {
            return self.gaps.remove(number);
        }
        self.gaps.extend((self.highest + 1).max(number.saturating_sub(MAX_GAPS as u64))..*number);
        self.highest = *number;
        while self.gaps.len() > MAX_GAPS {
            self.gaps.pop_first();
        }
        true
    }
}

fn answer_to(call: &Packet, answer: Result<Reply>) -> Packet {
    let failure = |cause: Cause| Failure { cause: cause.into(), ..Failure::default() };
    let body = match answer {
        Ok(reply) => Body::Reply(reply.into()),
        Err(Error::Lost) => Body::Failure(failure(Cause::Lost)),
        Err(Error::Elsewhere) => Body::Failure(failure(Cause::Elsewhere)),
        Err(Error::Failed(status)) => Body::Failure(Failure {
            reason: Reason::of(&status).unwrap_or_default().into(),
            message: status.message().into(),
            denial: Denial::in_status(&status).map(|denial| denial.0.into()),
            ..failure(Cause::Refused)
        }),
    };
    let (sender, recipient) = (call.recipient.clone(), call.sender.clone());
    Packet { from: call.to, to: call.from, sender, recipient, body: Some(body), ..*call }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        match failure.cause() {
            Cause::Lost => Self::Lost,
            Cause::Elsewhere => Self::Elsewhere,
            Cause::Refused => {
                let reason = Reason::try_from(failure.reason).unwrap_or_default();
                let denials = failure.denial.into_iter().map(|event| Denial(*event));
                Self::Failed(
                    denials.fold(reason.status(failure.message), |it, by| by.attach_to(it)),
                )
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn call(number: u64, after: u64) -> Packet {
        Packet { from: 1, number, after, ..Packet::default() }
    }

    #[test]
    fn a_call_is_served_once_in_any_order_and_never_after_a_poll() {
        let calls = Calls::default();
        assert_eq!([3, 1, 3, 1].map(|it| calls.admit(&call(it, 0), 0)), [true, true, false, false]);
        assert!(calls.on_poll(&call(3, 0), 0).is_none());
        assert!(calls.on_poll(&call(2, 0), 0).is_some());
        assert!(!calls.admit(&call(2, 0), 0));
    }

    #[test]
    fn a_call_is_not_served_again_once_its_caller_is_forgotten() {
        let calls = Calls::default();
        assert!(calls.admit(&call(1, 0), 0));
        calls.end(&call(1, 0), Ok(Reply::default()), drop);
        let now = LIFE_TICKS + 1;
        calls.tick(&Neighbours::default(), now);
        assert!(calls.incoming.lock().is_empty());
        assert!(calls.admit(&call(2, now), now));
        assert!(!calls.admit(&call(1, 0), now));
    }
}
