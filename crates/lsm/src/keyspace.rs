//! What the engine knows of a keyspace, and the records that it keeps in the system keyspace.

use std::sync::atomic::{AtomicBool, Ordering};

use crate::key::{KeyspaceId, Sequence};
use crate::{Error, ErrorKind, Result};

const MAX_NAME_LEN: usize = 255;
/// In the system keyspace, this prefix and a keyspace's name are the key of that keyspace's id.
pub(crate) const NAME_PREFIX: &str = "keyspace/";
/// In the system keyspace, this is the key of the last id that was given out.
pub(crate) const LAST_KEYSPACE: &str = "last keyspace";
/// In the system keyspace, the keys that record request ids start with this.
pub(crate) const REQUEST_PREFIX: &[u8] = b"request/";
/// In the system keyspace, this is the key of the last position that a replicated log has applied.
pub(crate) const LOG_POSITION: &[u8] = b"log position";

/// The state that all handles to one keyspace share.
pub(crate) struct KeyspaceState {
    id: KeyspaceId,
    name: String,
    /// The open store that the keyspace belongs to.
    instance: u64,
    /// The keyspace is known to have had its name from this sequence number on.
    named_since: Sequence,
    dropped: AtomicBool,
}

impl KeyspaceState {
    pub(crate) fn new(id: KeyspaceId, name: &str, instance: u64, named_since: Sequence) -> Self {
        Self { id, name: name.to_owned(), instance, named_since, dropped: false.into() }
    }

    #[inline]
    pub(crate) fn id(&self) -> KeyspaceId {
        self.id
    }

    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    pub(crate) fn named_since(&self) -> Sequence {
        self.named_since
    }

    /// Fails if the keyspace has been dropped, or is not one of the open store `instance`.
    #[inline]
    pub(crate) fn check(&self, instance: u64) -> Result<()> {
        if self.instance != instance {
            return Err(Error::invalid(
                "the keyspace's handle is from another store, or an earlier open",
            ));
        }
        if self.dropped.load(Ordering::Acquire) { Err(no_such_keyspace()) } else { Ok(()) }
    }

    pub(crate) fn mark_dropped(&self) {
        self.dropped.store(true, Ordering::Release);
    }
}

/// Whether a key of the tree records a request id or the log position, and so is no new data.
pub(crate) fn is_bookkeeping(key: &[u8]) -> bool {
    let rest = key.strip_prefix(&KeyspaceId::SYSTEM.prefix());
    rest.is_some_and(|rest| rest.starts_with(REQUEST_PREFIX) || rest == LOG_POSITION)
}

/// Reads the value of [`LOG_POSITION`].
pub(crate) fn decode_log_position(stored: Vec<u8>) -> Result<u64> {
    stored.try_into().map(u64::from_be_bytes).map_err(|_| Error::newer_format("the log position"))
}

/// The key in the system keyspace under which the keyspace `name` is listed.
pub(crate) fn catalog_key(name: &str) -> Result<String> {
    check_name("a keyspace", name).map(|()| format!("{NAME_PREFIX}{name}"))
}

/// Checks the name `of` a keyspace or a transaction. Names are printed as they are, so they may
/// hold no control characters.
pub(crate) fn check_name(of: &str, name: &str) -> Result<()> {
    if name.len() > MAX_NAME_LEN {
        let message = format!("{of}'s name may be at most {MAX_NAME_LEN} bytes long");
        return Err(Error::new(ErrorKind::LimitExceeded, message));
    }
    if name.is_empty() || name.contains(char::is_control) {
        return Err(Error::invalid(format!(
            "{of}'s name may not be empty or hold control characters"
        )));
    }
    Ok(())
}

pub(crate) fn no_such_keyspace() -> Error {
    Error::new(ErrorKind::NoSuchKeyspace, "no such keyspace; it was dropped, or never created")
}
