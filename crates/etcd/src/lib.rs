//! etcd's v3 API, as a single node, on keyspaces of a Sealstone store.
//!
//! `history` is the revisions in the tree. One thread in `store` makes all changes, and publishes a
//! snapshot once they are durable; every read and watch is served from that. `kv` gives requests
//! etcd's meaning, and `service` speaks gRPC.

mod error;
mod history;
mod kv;
mod service;
mod span;
mod store;
mod watch;
#[doc(hidden)]
pub mod wire;

use std::sync::Arc;
use std::time::Duration;

use rpc::Share;
use tonic::Status;

pub use error::permission_denied;
pub use service::Etcd;
pub use span::Span;

/// The most threads of the runtime's blocking pool that are used. One of its own comes on top.
pub const READERS: usize = store::KEY_READERS.most() + store::RANGE_READERS.most();

/// What can be set.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Settings {
    /// Compacts all but about this many of the newest revisions. Default: only clients compact.
    pub keep_revisions: Option<u64>,
    /// How often an idle watch that asked for it is told of progress. Default: ten minutes.
    pub progress_interval: Duration,
}

impl Default for Settings {
    fn default() -> Self {
        Self { keep_revisions: None, progress_interval: Duration::from_secs(600) }
    }
}

/// What a call may need to be allowed.
#[derive(Clone, Copy)]
#[allow(missing_docs, reason = "each includes those before it")]
pub enum Right {
    Read,
    Write,
    Admin,
}

/// Who makes a call.
pub trait Caller: Send + Sync {
    /// Whether it now has `right` on all of `span`, or with no span, on any key.
    fn may(&self, right: Right, span: Option<&Span>) -> bool;

    /// To be kept from before a write's rights are checked until it is published. A change of the
    /// caller's rights waits for it.
    fn begin_write(&self) -> Option<Arc<()>>;

    /// The call's memory.
    fn share(&self) -> &Share;

    /// The URL at which it reached the server.
    fn url(&self) -> String;
}

impl dyn Caller {
    fn require(&self, right: Right, span: Option<&Span>) -> Result<(), Status> {
        self.may(right, span).then_some(()).ok_or_else(permission_denied)
    }

    fn reserve(&self, bytes: usize) -> Result<(), Status> {
        self.share().reserve_reply(bytes).map_err(error::from_share)
    }
}
