//! What a member does by itself, and what the owner asks of all shards at once.

mod arranging;
mod gossip;
mod map;
mod mending;
mod placement;
mod recovery;
mod splitting;
mod sweeping;

pub(crate) use self::arranging::arrange;
pub(crate) use self::gossip::{Gossip, learn_from};
pub use self::map::{DEFAULT_COPIES, DEFAULT_SPLIT_BYTES};
pub(crate) use self::map::{change_map, configuration};
pub(crate) use self::recovery::recover;
pub(crate) use self::splitting::{split, split_when_large};
pub(crate) use self::sweeping::sweep;
