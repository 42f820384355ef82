//! Looking at the witnesses, for the store's owner.

use super::record::Request;
use super::{Quorum, Witnesses};
use crate::{Heartbeat, Options, Result};

/// What a store's witnesses hold.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Survey {
    /// What each witness holds, in the key file's order.
    pub readings: Vec<Reading>,
    /// The newest heartbeat that any of them holds.
    pub heartbeat: Option<Heartbeat>,
    /// Whether the store has moved on to another register.
    pub retired: bool,
    /// Whether enough of them answer, with the register, to make a quorum.
    pub has_quorum: bool,
}

/// What one witness holds.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub enum Reading {
    /// The witness holds the store's register.
    #[non_exhaustive]
    Register {
        /// The epoch of the last opener that claimed it.
        term: u64,
        /// The sequence number of its heartbeat.
        sequence: Option<u64>,
    },
    /// The witness has no register. Either the store was never enrolled, or the witness has lost
    /// its data.
    Empty,
    /// The witness gave no usable answer, for this reason.
    Failed(String),
}

/// Reads the register at every witness, and changes nothing.
///
/// # Errors
///
/// `InvalidInput` if `options` have no connector or a timeout that is out of range, or if the
/// connector refuses an address. `Io` if a thread cannot be started. A witness that does not answer
/// is not an error, but [`Reading::Failed`].
pub fn survey(witnesses: &Witnesses, options: &Options) -> Result<Survey> {
    let quorum = Quorum::connect(witnesses, options)?;
    let tally = quorum.ask(Request::Read, |_| false);
    let newest = tally.newest();
    let has_quorum = tally.is_granted();
    let readings = tally.replies.into_iter().map(|reply| match reply {
        Ok(Some(record)) => Reading::Register {
            term: record.ballot.term,
            sequence: record.published.map(|published| published.heartbeat.sequence()),
        },
        Ok(None) => Reading::Empty,
        Err(trouble) => Reading::Failed(trouble),
    });
    Ok(Survey {
        readings: readings.collect(),
        retired: newest.as_ref().is_some_and(|newest| newest.successor.is_some()),
        heartbeat: newest.map(|newest| newest.heartbeat),
        has_quorum,
    })
}
