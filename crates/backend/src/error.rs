//! Why a backend could not answer.

use std::{io, sync::Arc};

/// The result of a call to a backend.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a proposal or a read has failed.
#[derive(Debug, Clone, thiserror::Error)]
pub enum Error {
    /// The state machine has refused the command, or the store has failed.
    #[error(transparent)]
    Machine(#[from] machine::Error),
    /// The command may or may not take effect.
    #[error("the command may or may not have been applied")]
    OutcomeUnknown,
    /// The backend takes no commands of this kind, or no more. Nothing was done.
    #[error("the server has stopped")]
    Stopped,
    /// The system has refused the backend a thread.
    #[error("cannot start a thread: {0}")]
    Thread(#[source] Arc<io::Error>),
}

impl From<lsm::Error> for Error {
    fn from(error: lsm::Error) -> Self {
        Self::Machine(error.into())
    }
}
