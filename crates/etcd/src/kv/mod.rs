//! What the requests of the KV service mean.

mod check;
mod range;
mod write;

pub(crate) use self::check::{Checked, check_size, count_operations};
pub(crate) use self::range::{PAGE_BYTES, is_in_key_order, page, range};
pub(crate) use self::write::{Operations, is_read_only, may_put, read_only_txn};
use crate::Caller;
use crate::error::Result;
use crate::wire::{KeyValue, ResponseHeader};

/// The size of a reply that is being built, for which the caller must have room.
pub(crate) struct Tally<'a> {
    caller: &'a (dyn Caller + 'static),
    bytes: usize,
}

impl<'a> Tally<'a> {
    pub fn new(caller: &'a (dyn Caller + 'static)) -> Self {
        Self { caller, bytes: 0 }
    }

    fn add(&mut self, bytes: usize) -> Result<()> {
        self.bytes += bytes;
        self.caller.reserve(self.bytes)
    }

    fn keep(&mut self, entry: KeyValue) -> Result<KeyValue> {
        self.add(size_of::<KeyValue>() + entry.key.len() + entry.value.len()).map(|()| entry)
    }
}

/// The header of a reply within a transaction.
fn bare_header(revision: i64) -> Option<ResponseHeader> {
    Some(ResponseHeader { revision, ..ResponseHeader::default() })
}
