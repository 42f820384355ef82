//! A command for which the leader must take locks before it goes into the log.

use std::time::Duration;

use lsm::ErrorKind;
use machine::Machine;
use machine::command::Command;
use prost::Message;

use crate::message::Obstacle;
use crate::state::{Proposed, ReplicaId};

/// Whatever keeps a command's locks. It is dropped once the leader has applied the command, or its
/// term has ended.
pub type Guard = Box<dyn Send>;

/// One term of one replica as the leader. Locks count only in the tenure in which they were taken.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Tenure {
    pub(crate) term: u64,
    /// Terms may repeat after an accepted loss, but ids never do.
    pub(crate) leader: ReplicaId,
}

/// A command that waits for its locks. Each must come back to [`Group::admit`](crate::Group::admit).
pub struct Ticket {
    pub(crate) leader: ReplicaId,
    pub(crate) proposed: Proposed,
}

/// A command that has its locks, or that could not get them.
pub struct Locked {
    pub(crate) ticket: Ticket,
    pub(crate) guard: Result<Option<Guard>, Obstacle>,
}

impl Ticket {
    /// Takes the locks, and waits for them for up to `timeout`, which by default is the store's.
    pub fn lock(mut self, machine: &Machine, timeout: Option<Duration>) -> Locked {
        let Ok(command) = Command::decode(self.proposed.command.clone()) else {
            return self.give_back();
        };
        let guard = match machine.lock(&command, timeout) {
            Ok(locks) => {
                self.proposed.lacks_locks = false;
                Ok(Some(Box::new(locks) as Guard))
            }
            // This store may be behind, so only the log can make the refusal a fresh one.
            Err(refusal) if refusal.is_refusal() => Ok(None),
            Err(error) if error.kind() == Some(ErrorKind::LockTimeout) => {
                Err(Obstacle::LockTimeout)
            }
            Err(_) => Err(Obstacle::Busy),
        };
        Locked { ticket: self, guard }
    }

    /// Takes the locks if that needs no wait.
    ///
    /// # Errors
    ///
    /// Hands the ticket back if a transaction holds one of them.
    pub fn try_lock(self, machine: &Machine) -> Result<Locked, Self> {
        match self.lock(machine, Some(Duration::ZERO)) {
            Locked { ticket, guard: Err(Obstacle::LockTimeout) } => Err(ticket),
            locked => Ok(locked),
        }
    }

    /// Takes no locks, so that the command's origin tries again later.
    pub fn give_back(self) -> Locked {
        Locked { ticket: self, guard: Err(Obstacle::Busy) }
    }
}
