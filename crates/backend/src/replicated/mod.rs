//! The backend of a cluster's member, on its first group. The calls of `sealstone.v1.Store` read and
//! write through [`shards`] instead.
//!
//! A command's place in the order is that of its entry in the group's log. Every member applies it,
//! and the one that has proposed it answers.
//!
//! A member's store may be replaced while it runs, by a snapshot or after a fault. Each store has a
//! backend of its own, whose calls fail once that store is gone. So nothing that a call has seen of
//! a store, and no feed of etcd's history, ever goes back.

mod description;
mod follower;
mod member;
mod roster;
mod store;
mod upkeep;

pub use self::member::{MEMBER_THREADS, Member, MemberStore, Shares};
pub use self::roster::{Addresses, Roster};
