//! The engine through its public API, on real files.
#![allow(clippy::unwrap_used, clippy::indexing_slicing, clippy::panic)]

mod compaction;
mod concurrency;
mod freshness;
mod key_file;
mod keyspaces;
mod limits;
mod member;
mod memory;
mod model;
mod opening;
mod support;
mod transactions;
