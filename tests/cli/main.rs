//! Runs the built `sealstone` as a user would. The scenarios share one binary to save link time.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, clippy::indexing_slicing)]

mod support;

mod backups;
mod bank;
mod bench;
mod cluster;
mod development;
mod enclave;
mod endpoints;
mod etcd_api;
mod exit_status;
mod full_backup_disk;
mod full_disk;
mod helpers;
mod import;
mod killed_commands;
mod kills;
mod launchers;
mod object_storage;
mod pruning;
mod public_api;
mod readme;
mod real_data;
mod records;
mod released;
mod revisions;
mod s3_outages;
mod s3_settings;
mod serve;
mod witnesses;
