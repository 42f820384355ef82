//! Witnesses: registers in another trust domain that keep a store's newest heartbeat.
//!
//! A [`KeyFile`](crate::KeyFile) names a set of [`Witnesses`], and
//! [`Options::connector`](crate::Options::connector) says how to reach each. The crate
//! `sealstone-witness` does that for etcd and for files.
//!
//! The protocol is Paxos on compare-and-swap registers. An opener claims a higher term at a quorum,
//! which fences every earlier one and shows the newest heartbeat that any of them could have
//! published. From then on, each round publishes a heartbeat and proves that the term still holds.

mod claim;
mod confirmation;
mod member;
mod quorum;
mod record;
mod rounds;
mod set;
mod survey;

use std::io;
use std::sync::Arc;
use std::time::Duration;

pub(crate) use self::claim::{Bid, Claim};
pub use self::confirmation::Confirmation;
pub(crate) use self::quorum::Quorum;
pub(crate) use self::record::Published;
pub(crate) use self::rounds::Rounds;
pub(crate) use self::set::RegisterId;
pub use self::set::{Address, Witnesses};
pub use self::survey::{Reading, Survey, survey};

/// A server of named registers. Each call is atomic, and what it reports is durable.
///
/// A call should give up after about `timeout`. One that fails may still take effect, even later.
pub trait Witness: Send {
    /// What the register holds.
    fn read(&mut self, register: &str, timeout: Duration) -> io::Result<Option<Vec<u8>>>;

    /// Stores `new` if the register holds `expected`. Returns what it holds afterwards.
    fn compare_and_swap(
        &mut self,
        register: &str,
        expected: Option<&[u8]>,
        new: &[u8],
        timeout: Duration,
    ) -> io::Result<Option<Vec<u8>>>;
}

type Connect = dyn Fn(&Address) -> io::Result<Box<dyn Witness>> + Send + Sync;

#[derive(Clone)]
pub(crate) struct Connector(pub(crate) Arc<Connect>);

impl std::fmt::Debug for Connector {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Connector")
    }
}
