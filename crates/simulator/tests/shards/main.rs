//! Clusters with shards, from one seed: the real routing, two-phase commit, splits and moves, on the
//! real replication and engine. `docs/testing.md` says how to scale and replay.
#![allow(clippy::expect_used, clippy::indexing_slicing, clippy::panic, clippy::unwrap_used)]

#[allow(dead_code, reason = "the engine's simulation uses the rest")]
#[path = "../simulation/audit.rs"]
mod audit;
#[path = "../cluster/contents.rs"]
mod contents;
#[path = "../cluster/network.rs"]
mod network;
#[allow(dead_code, reason = "the engine's simulation uses the rest")]
#[path = "../simulation/seeds.rs"]
mod seeds;

mod backups;
mod clients;
mod data;
mod executor;
mod member;
mod nemesis;
mod owner;
mod plans;
mod rest;
mod world;

mod costs;
mod random;
mod schedules;
