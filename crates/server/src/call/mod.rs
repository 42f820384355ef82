//! What a handler works with: its [`Call`], and the [`Node`] that all calls share.

mod context;
mod heartbeats;
mod node;
mod prepared;
mod visitor;

pub(crate) use self::context::{Call, Change, Changed};
pub(crate) use self::node::{Lane, Lanes, Node};
pub(crate) use self::visitor::{Visitor, begun, note_end};
