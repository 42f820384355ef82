//! What the driver is told by the network, by its workers and by its callers.

use std::sync::{Arc, Weak};

use machine::Machine;
use replication::{Answer, Envelope, Error, Group, GroupId, Locked, LogDone, RequestId, StoreDone};
use tokio::sync::{mpsc, oneshot};

use super::state::Readable;

/// The queue has no limit of its own. Peers are held back by their windows of entries and of
/// forwarded commands, jobs by the groups, and requests by their callers' shares of memory.
pub(super) type Events = mpsc::UnboundedSender<Event>;

/// An answer, and the store as it was then.
pub(super) type Reply = (Result<Answer, Error>, Option<Readable>);

/// An input for the [`Driver`](super::Driver).
pub enum Event {
    /// A peer has sent this.
    Message(Envelope),
    /// A job of a group's log has ended.
    Log(GroupId, LogDone),
    /// A job of a group's store has ended. It comes with the state machine that is open after it.
    Store(GroupId, StoreDone, Option<Arc<Machine>>),
    /// A command has waited for its locks.
    Locked(GroupId, Locked),
    /// A task has a request for a group.
    Request(Request),
    /// A task has something for a group that needs no answer.
    Tell(GroupId, Box<dyn FnOnce(&mut Group) + Send>),
    /// The member is going to stop, and seeks the lead of no group from now on.
    Retire,
}

/// See [`Event::Request`].
pub struct Request {
    pub(super) group: GroupId,
    pub(super) ask: Box<dyn FnOnce(&mut Group) -> RequestId + Send>,
    pub(super) needs: Needs,
    pub(super) reply: oneshot::Sender<Reply>,
}

/// What a request takes of its group.
#[derive(Clone)]
pub(super) enum Needs {
    /// A group that the member does not have is made.
    Nothing,
    Group,
    /// The group is asked only while this is its store.
    Store(Weak<Machine>),
}

pub(super) async fn ask(
    events: &Events,
    group: GroupId,
    needs: Needs,
    ask: impl FnOnce(&mut Group) -> RequestId + Send + 'static,
) -> Reply {
    let (reply, replied) = oneshot::channel();
    if events.send(Event::Request(Request { group, ask: Box::new(ask), needs, reply })).is_err() {
        return (Err(Error::NoReplica), None);
    }
    let reply = tokio::select! {
        biased;
        reply = replied => reply.ok(),
        // A request that was sent as the queue closed stays in it, and is never dropped.
        () = events.closed() => None,
    };
    // The member has stopped with the request in its hands.
    reply.unwrap_or((Err(Error::OutcomeUnknown), None))
}
