//! Why a server did not start or did not end cleanly, and the exit status that says so.

use std::io;
use std::path::PathBuf;
use std::process::ExitCode;

use lsm::ErrorKind;

/// The result of starting or running a server.
pub type Result<T> = std::result::Result<T, Error>;

/// The exit statuses of both programs. Scripts rely on these numbers.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Status {
    /// The work is done.
    Done = 0,
    /// The key is not in the store.
    NotFound = 1,
    /// An option or an input is wrong, or over a limit.
    BadInput = 2,
    /// The store was tampered with.
    Tampered = 3,
    /// The store was rolled back, forked or fenced.
    NotFresh = 4,
    /// The key does not open the store.
    WrongKey = 5,
    /// Anything else went wrong.
    Other = 6,
}

impl From<ErrorKind> for Status {
    fn from(kind: ErrorKind) -> Self {
        match kind {
            ErrorKind::InvalidInput | ErrorKind::LimitExceeded | ErrorKind::NoSuchKeyspace => {
                Self::BadInput
            }
            ErrorKind::Tampered => Self::Tampered,
            ErrorKind::RolledBack | ErrorKind::Forked | ErrorKind::Restored | ErrorKind::Fenced => {
                Self::NotFresh
            }
            ErrorKind::WrongKey => Self::WrongKey,
            _ => Self::Other,
        }
    }
}

impl From<Status> for ExitCode {
    fn from(status: Status) -> Self {
        Self::from(status as u8)
    }
}

/// Why a server did not start, or did not end cleanly. The message is complete without its source.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The options contradict each other.
    #[error("{0}")]
    Usage(&'static str),
    /// A file that an option names cannot be read.
    #[error("cannot read {}: {source}", path.display())]
    Unreadable {
        /// The file.
        path: PathBuf,
        /// What the system said.
        source: io::Error,
    },
    /// The file of the owner's CA holds no usable certificate.
    #[error(transparent)]
    OwnerCa(server::Error),
    /// The server cannot listen or cannot start.
    #[error(transparent)]
    Server(#[from] server::Error),
    /// The system refused the server's threads or signal handlers.
    #[error(transparent)]
    System(io::Error),
    /// The store failed.
    #[error(transparent)]
    Store(#[from] lsm::Error),
}

impl Error {
    /// The status with which the program exits after this error.
    pub fn status(&self) -> Status {
        match self {
            Self::Usage(_) | Self::Unreadable { .. } | Self::OwnerCa(_) => Status::BadInput,
            Self::Server(_) | Self::System(_) => Status::Other,
            Self::Store(error) => error.kind().into(),
        }
    }
}
