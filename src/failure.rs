//! Why a command ended early, and the exit status that says so.

use std::fmt::Display;
use std::io;
use std::path::Path;

use lsm::ErrorKind;
use sealstone_client::Reason;

pub type Result<T> = std::result::Result<T, Failure>;

/// Scripts rely on these numbers.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Status {
    Done = 0,
    NotFound = 1,
    BadInput = 2,
    Tampered = 3,
    NotFresh = 4,
    WrongKey = 5,
    Other = 6,
}

#[derive(Debug)]
pub struct Failure {
    pub status: Status,
    pub message: String,
}

impl Failure {
    pub fn new(status: Status, message: impl Display) -> Self {
        Self { status, message: message.to_string() }
    }

    pub fn usage(message: impl Display) -> Self {
        Self::new(Status::BadInput, message)
    }

    pub fn other(message: impl Display) -> Self {
        Self::new(Status::Other, message)
    }

    /// A file that the user named cannot be read.
    pub fn unreadable(path: &Path, error: io::Error) -> Self {
        Self::usage(format_args!("cannot read {}: {error}", path.display()))
    }

    /// Standard output cannot be written. If its reader has left, this only ends the printing.
    pub fn output(error: io::Error) -> Self {
        let left = error.kind() == io::ErrorKind::BrokenPipe;
        let status = if left { Status::Done } else { Status::Other };
        Self::new(status, format_args!("cannot write the output: {error}"))
    }

    /// Adds a line that says where this leaves the user.
    pub fn with_note(self, note: impl Display) -> Self {
        Self::new(self.status, format_args!("{}\n{note}", self.message))
    }
}

impl From<lsm::Error> for Failure {
    fn from(error: lsm::Error) -> Self {
        let status = match error.kind() {
            ErrorKind::InvalidInput | ErrorKind::LimitExceeded | ErrorKind::NoSuchKeyspace => {
                Status::BadInput
            }
            ErrorKind::Tampered => Status::Tampered,
            ErrorKind::RolledBack | ErrorKind::Forked | ErrorKind::Restored | ErrorKind::Fenced => {
                Status::NotFresh
            }
            ErrorKind::WrongKey => Status::WrongKey,
            _ => Status::Other,
        };
        Self::new(status, error)
    }
}

impl From<sealstone_client::Error> for Failure {
    fn from(error: sealstone_client::Error) -> Self {
        let status = match error.reason() {
            Some(Reason::InvalidInput | Reason::LimitExceeded | Reason::NoSuchKeyspace) => {
                Status::BadInput
            }
            Some(Reason::Tampered) => Status::Tampered,
            Some(Reason::RolledBack | Reason::Forked | Reason::Restored | Reason::Fenced) => {
                Status::NotFresh
            }
            Some(Reason::WrongKey) => Status::WrongKey,
            None if matches!(error, sealstone_client::Error::Config(_)) => Status::BadInput,
            _ => Status::Other,
        };
        Self::new(status, error)
    }
}

impl From<owner::Error> for Failure {
    fn from(error: owner::Error) -> Self {
        match error {
            owner::Error::Server(error) => error.into(),
            owner::Error::Invalid(message) => Self::usage(message),
            error => Self::other(error),
        }
    }
}
