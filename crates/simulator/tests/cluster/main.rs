//! Whole clusters from one seed: the real replication, state machine and engine, on simulated disks
//! and a simulated network. `docs/testing.md` says how to scale and replay.
#![allow(clippy::expect_used, clippy::indexing_slicing, clippy::panic, clippy::unwrap_used)]

#[allow(dead_code, reason = "the engine's simulation uses the rest")]
#[path = "../simulation/audit.rs"]
mod audit;
#[allow(dead_code, reason = "the engine's simulation uses the rest")]
#[path = "../simulation/seeds.rs"]
mod seeds;

mod clients;
mod contents;
mod data;
mod member;
mod nemesis;
mod network;
mod oracle;
mod owner;
mod safety;
mod world;

mod random;
mod schedules;
