//! Keeping a reply within the memory that there is for it.

use prost::Message;
use sealstone_proto::etcd::request_op::Request;
use sealstone_proto::etcd::{KeyValue, RangeRequest, ResponseHeader, TxnRequest};

use crate::error::Result;
use crate::etcd::command::Action;

/// The size of a reply that is being built.
pub struct ReplySize<'a> {
    make_room: &'a dyn Fn(usize) -> Result<()>,
    bytes: usize,
}

impl<'a> ReplySize<'a> {
    /// `make_room` is told the whole size each time that it grows, and may refuse it.
    pub fn new(make_room: &'a dyn Fn(usize) -> Result<()>) -> Self {
        Self { make_room, bytes: 0 }
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(super) fn add(&mut self, bytes: usize) -> Result<()> {
        self.bytes += bytes;
        (self.make_room)(self.bytes)
    }

    /// Counts an entry that goes into the reply, and hands it back.
    pub(super) fn keep(&mut self, entry: KeyValue) -> Result<KeyValue> {
        self.add(ENTRY_BYTES + entry.key.len() + entry.value.len()).map(|()| entry)
    }
}

/// The memory of an entry beside its key and value. It is a constant and not the size of the type,
/// so that every build refuses the same commands.
const ENTRY_BYTES: usize = 80;

/// The header of a reply within a transaction, which holds only the revision.
pub(super) fn bare_header(revision: i64) -> Option<ResponseHeader> {
    Some(ResponseHeader { revision, ..ResponseHeader::default() })
}

/// The ranges whose keys and values the reply to `action` may hold, whichever branch it takes.
pub fn returned_ranges(action: &Action) -> Vec<RangeRequest> {
    let request = match action {
        Action::Put(put) => Request::RequestPut(put.clone()),
        Action::DeleteRange(delete) => Request::RequestDeleteRange(delete.clone()),
        Action::Txn(encoded) => {
            Request::RequestTxn(TxnRequest::decode(&**encoded).unwrap_or_default())
        }
        _ => return Vec::new(),
    };
    ranges_in(request)
}

fn ranges_in(request: Request) -> Vec<RangeRequest> {
    let range = |key, range_end| vec![RangeRequest { key, range_end, ..RangeRequest::default() }];
    match request {
        Request::RequestRange(range) => vec![range],
        Request::RequestPut(put) if put.prev_kv => range(put.key, Vec::new()),
        Request::RequestDeleteRange(delete) if delete.prev_kv => {
            range(delete.key, delete.range_end)
        }
        Request::RequestPut(_) | Request::RequestDeleteRange(_) => Vec::new(),
        Request::RequestTxn(txn) => {
            let operations = txn.success.into_iter().chain(txn.failure);
            operations.filter_map(|operation| operation.request).flat_map(ranges_in).collect()
        }
    }
}
