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

pub(crate) use self::map::{change_map, try_change_map};
pub(crate) use self::recovery::recover;
pub(crate) use self::splitting::{split, split_when_large};
pub(crate) use self::sweeping::sweep;
