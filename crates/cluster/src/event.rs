//! What the driver is told by the network, by its workers and by its callers.

use std::sync::{Arc, Weak};

use machine::Machine;
use replication::{Answer, Envelope, Error, Group, GroupId, Locked, LogDone, RequestId, StoreDone};
use tokio::sync::{mpsc, oneshot};

use crate::state::Readable;

/// The queue has no limit of its own. Peers are held back by their windows of entries and of
/// forwarded commands, jobs by the groups, and requests by their callers' shares of memory.
pub(crate) type Events = mpsc::UnboundedSender<(GroupId, Event)>;

/// An answer, and the store as it was then.
pub(crate) type Reply = (Result<Answer, Error>, Option<Readable>);

pub(crate) enum Event {
    Message(Envelope),
    Log(LogDone),
    /// It comes with the state machine that is open after the job.
    Store(StoreDone, Option<Arc<Machine>>),
    Locked(Locked),
    Request(Request),
    Retire,
}

pub(crate) struct Request {
    pub ask: Box<dyn FnOnce(&mut Group) -> RequestId + Send>,
    /// If this is present, the group is asked only while that is its store.
    pub store: Option<Weak<Machine>>,
    pub reply: oneshot::Sender<Reply>,
}
