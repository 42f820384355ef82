//! Errors. None holds a key, a value or a keyspace's name.

use std::fmt::{self, Display};
use std::io;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

/// The result of an operation on a store.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, for a program to act on.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The store is intact, but belongs to another key.
    WrongKey,
    /// Stored bytes were changed, cut or removed. The store reports this until it is reopened.
    Tampered,
    /// The store is older than a heartbeat that it issued.
    RolledBack,
    /// The store's history is not the one that a heartbeat came from.
    Forked,
    /// The heartbeat is older than the store's memory of its own past.
    HeartbeatTooOld,
    /// The owner has accepted the loss of what the heartbeat covers.
    Restored,
    /// Another instance has taken the store over at its witnesses. This one writes no more.
    Fenced,
    /// Too few witnesses answer. Nothing was done; work resumes when they are back.
    NoQuorum,
    /// Another process has the store open.
    InUse,
    /// The directory holds no store.
    NotAStore,
    /// The store, key file or prepared transaction to be created is already there.
    AlreadyExists,
    /// A restore, a salvage or a backup did not finish. Run it again.
    Unfinished,
    /// A later release of Sealstone wrote the data, in a format that this one cannot read.
    NewerFormat,
    /// The host reported a failure.
    Io,
    /// The write failed on its way to the log or the witnesses. Later it is either whole or absent.
    OutcomeUnknown,
    /// An earlier failure stopped all writes until the store is reopened or, if it was an outage of
    /// remote storage, until that is over. Reads go on.
    WritesHalted,
    /// A key, value, batch or name is too large. Nothing was written.
    LimitExceeded,
    /// The memory budget has no room for this now.
    OutOfMemory,
    /// An argument, key file or heartbeat is malformed.
    InvalidInput,
    /// The keyspace does not exist, or was dropped.
    NoSuchKeyspace,
    /// The transaction was rolled back because of another. Running it again may succeed.
    Conflict,
    /// A transaction held a lock for too long. Nothing was written.
    LockTimeout,
    /// No transaction of this name is prepared.
    NotPrepared,
    /// The store was opened read-only.
    ReadOnly,
    /// The store was closed.
    Closed,
    /// The disk is full. Nothing was written. Reads, deletes, compaction and backups go on, and
    /// writes do once there is room.
    OutOfSpace,
}

const OUT_OF_SPACE: &str = "out of space; free some disk or delete data, and writes go on";

/// A failed operation: a [`kind`](Self::kind), and a message that says what to do.
///
/// The message is complete, so it repeats the text of the [`source`](std::error::Error::source).
#[derive(Clone)]
#[non_exhaustive]
pub struct Error(Arc<Details>);

struct Details {
    kind: ErrorKind,
    message: String,
    damage: Option<(String, u64)>,
    io: Option<io::ErrorKind>,
    /// The cause never changes once it is set, so a panic cannot leave it half updated.
    source: Option<AssertUnwindSafe<Box<dyn std::error::Error + Send + Sync>>>,
}

impl Details {
    fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), damage: None, io: None, source: None }
    }

    fn tampered(file: impl Display, offset: u64, reason: &str) -> Self {
        let message = format!("tampered or damaged: {file} at offset {offset}: {reason}");
        Self { damage: Some((file.to_string(), offset)), ..Self::new(ErrorKind::Tampered, message) }
    }
}

impl Error {
    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The file and offset at which tampering was found.
    pub fn damage(&self) -> Option<(&str, u64)> {
        self.0.damage.as_ref().map(|(file, offset)| (file.as_str(), *offset))
    }

    /// The host's failure behind this error, such as a full disk.
    pub fn io_kind(&self) -> Option<io::ErrorKind> {
        self.0.io
    }

    #[cold]
    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self(Arc::new(Details::new(kind, message)))
    }

    /// Records the cause of an error that has just been made, and so has no clones yet.
    #[cold]
    pub(crate) fn caused_by(
        mut self,
        cause: impl std::error::Error + Send + Sync + 'static,
    ) -> Self {
        if let Some(details) = Arc::get_mut(&mut self.0) {
            details.source = Some(AssertUnwindSafe(Box::new(cause)));
        }
        self
    }

    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::InvalidInput, message)
    }

    pub(crate) fn closed() -> Self {
        Self::new(ErrorKind::Closed, "the store is closed")
    }

    pub(crate) fn fenced() -> Self {
        Self::new(ErrorKind::Fenced, "fenced: another instance has taken the store over")
    }

    pub(crate) fn out_of_space() -> Self {
        let io = Some(io::ErrorKind::StorageFull);
        Self(Arc::new(Details { io, ..Details::new(ErrorKind::OutOfSpace, OUT_OF_SPACE) }))
    }

    /// Whether a full disk or quota is behind this.
    pub(crate) fn is_out_of_space(&self) -> bool {
        matches!(self.0.io, Some(io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded))
    }

    /// Turns an `Io` error into `OutOfSpace`, if a lack of space caused it.
    pub(crate) fn naming_lack_of_space(self) -> Self {
        if self.kind() == ErrorKind::Io && self.is_out_of_space() {
            return self.leading_to(ErrorKind::OutOfSpace, OUT_OF_SPACE);
        }
        self
    }

    pub(crate) fn unfinished_rotation() -> Self {
        Self::invalid("the last key rotation did not finish; run that again first")
    }

    pub(crate) fn member(label: &str) -> Self {
        Self::invalid(format!(
            "{label} belongs to a cluster's member; serve it with --peer-listen and use it through \
             --endpoint, or back it up and restore that as a store of its own"
        ))
    }

    pub(crate) fn witnessed_member() -> Self {
        Self::invalid(
            "a cluster's member cannot have witnesses; `witness set --none` takes a store from \
             its witnesses, and writes a key file without them",
        )
    }

    /// Whether this says that an intact store is not the one that a heartbeat came from.
    pub(crate) fn is_about_freshness(&self) -> bool {
        use ErrorKind::{Forked, HeartbeatTooOld, Restored, RolledBack};
        matches!(self.kind(), RolledBack | Forked | HeartbeatTooOld | Restored)
    }

    pub(crate) fn newer_format(what: impl Display) -> Self {
        Self::new(ErrorKind::NewerFormat, format!("{what} is in a newer format; upgrade Sealstone"))
    }

    #[cold]
    pub(crate) fn tampered(file: impl Display, offset: u64, reason: &str) -> Self {
        Self(Arc::new(Details::tampered(file, offset, reason)))
    }

    #[cold]
    pub(crate) fn missing(file: impl Display) -> Self {
        let details = Details::tampered(file, 0, "the file is missing");
        Self(Arc::new(Details { io: Some(io::ErrorKind::NotFound), ..details }))
    }

    /// Returns this error, unless it is about a missing file and the store has been taken over. A
    /// later owner may have removed the file, which is not tampering. `is_owner` asks the
    /// witnesses.
    pub(crate) fn unless_superseded(&self, is_owner: impl FnOnce() -> Result<()>) -> Self {
        let is_missing = self.kind() == ErrorKind::Tampered && self.0.io.is_some();
        match is_missing.then(is_owner) {
            Some(Err(error)) if error.kind() == ErrorKind::Fenced => error,
            Some(Err(error)) if error.kind() == ErrorKind::NoQuorum => {
                let what = "a file is missing, and whether a later owner removed it is unknown";
                error.leading_to(ErrorKind::NoQuorum, what)
            }
            _ => self.clone(),
        }
    }

    #[cold]
    pub(crate) fn io(action: &str, what: impl Display, cause: io::Error) -> Self {
        let message = format!("cannot {action} {what}: {cause}");
        let details = Details { io: Some(cause.kind()), ..Details::new(ErrorKind::Io, message) };
        Self(Arc::new(details)).caused_by(cause)
    }

    /// Wraps this error as the cause of one of another `kind`, whose message starts with `what`.
    #[cold]
    pub(crate) fn leading_to(&self, kind: ErrorKind, what: &str) -> Self {
        let message = format!("{what}: {self}");
        Self(Arc::new(Details { io: self.0.io, ..Details::new(kind, message) }))
            .caused_by(self.clone())
    }

    /// Names the log in which `cause` arose. For replication too; no part of the stable API.
    #[cold]
    #[doc(hidden)]
    pub fn in_log(file: impl Display, cause: hashchain::Error) -> Self {
        use hashchain::Error as Log;
        let error = match cause {
            Log::BadHeader => Self::tampered(file, 0, "the header is missing or damaged"),
            Log::WrongKey => Self::tampered(file, 0, "the file is sealed under another key"),
            Log::NewerFormat => Self::newer_format(file),
            Log::Unfinished { offset } => Self::tampered(file, offset, "damaged or cut short"),
            Log::Tampered { offset, reason } => Self::tampered(file, offset, reason),
            Log::Io(ref cause) if cause.kind() == io::ErrorKind::InvalidData => {
                Self::tampered(file, 0, "part of the file is missing")
            }
            Log::Io(cause) => return Self::io("read or write", file, cause),
            // An earlier write or sync of this log has failed. The caller that met that failure
            // reports its cause to the store.
            Log::Poisoned => Self::new(ErrorKind::WritesHalted, format!("{file}: {cause}")),
            Log::TooLong | Log::Crypto(_) => Self::new(ErrorKind::Io, format!("{file}: {cause}")),
        };
        error.caused_by(cause)
    }
}

/// Returns a `Tampered` error as a value, and any other error as a failure. It is for callers that
/// look for damage.
pub(crate) fn tampering(result: Result<()>) -> Result<Option<Error>> {
    match result {
        Err(error) if error.kind() == ErrorKind::Tampered => Ok(Some(error)),
        result => result.map(|()| None),
    }
}

impl From<authcrypto::CryptoError> for Error {
    fn from(cause: authcrypto::CryptoError) -> Self {
        Self::new(ErrorKind::Io, cause.to_string()).caused_by(cause)
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {self}", self.kind())
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        let cause = self.0.source.as_ref()?;
        Some(&*cause.0)
    }
}

#[cfg(test)]
mod tests {
    use std::error::Error as _;
    use std::panic::{RefUnwindSafe, UnwindSafe};

    use super::*;

    #[test]
    fn a_clone_keeps_the_whole_chain_of_causes() {
        let failure = Error::io("write", "a file", io::Error::other("no luck"));
        let error = failure.leading_to(ErrorKind::OutcomeUnknown, "in doubt").clone();
        assert_eq!(error.to_string(), "in doubt: cannot write a file: no luck");
        let cause = error.source().unwrap().downcast_ref::<Error>().unwrap();
        assert_eq!(cause.kind(), ErrorKind::Io);
        assert!(cause.source().unwrap().is::<io::Error>());
    }

    #[test]
    fn a_damaged_log_is_the_cause_of_its_error() {
        let error = Error::in_log("a log", hashchain::Error::BadHeader);
        assert_eq!(error.damage(), Some(("a log", 0)));
        assert!(error.source().unwrap().is::<hashchain::Error>());
    }

    #[test]
    fn an_error_may_cross_threads_and_unwinding() {
        fn check<T: Send + Sync + UnwindSafe + RefUnwindSafe>() {}
        check::<Error>();
    }
}
