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
mod survey;

pub(crate) use self::claim::{Claim, ClaimOutcome};
pub use self::confirmation::Confirmation;
pub(crate) use self::confirmation::Outcome;
pub(crate) use self::member::PAUSE;
pub(crate) use self::quorum::Quorum;
pub use self::survey::{Reading, Survey, survey};
pub use crate::config::{Address, Witness, Witnesses};
