//! How many threads the server uses. An enclave has a fixed number, so every pool is bounded.

use std::{io, num::NonZero, thread};

use tokio::runtime::{Builder, Runtime};

/// A synced writer holds its thread while it waits, so this is the size of the largest group commit.
pub(crate) const WRITERS: usize = 64;
/// Readers have threads of their own, so that they never queue behind a slow disk's writers.
pub(crate) const READERS: usize = 16;
/// For a compaction or a verification that a client asked for.
pub(crate) const MAINTAINERS: usize = 1;
/// One for each pessimistic transaction, so that none that holds a lock queues behind its waiters.
pub(crate) const LOCKERS: usize = 32;
/// For decisions on prepared transactions, for whose locks all other threads may be waiting.
pub(crate) const DECIDERS: usize = 4;

const BLOCKING: usize = WRITERS + READERS + MAINTAINERS + LOCKERS + DECIDERS + etcd::READERS;
const MAX_NETWORK: usize = 8;

/// The most threads that [`runtime`] starts. The caller's and the engine's come on top.
pub const MAX_THREADS: usize = BLOCKING + MAX_NETWORK;

/// A runtime for [`Server::serve`](crate::Server::serve) that stays within [`MAX_THREADS`].
pub fn runtime() -> io::Result<Runtime> {
    let cores = thread::available_parallelism().map_or(1, NonZero::get);
    Builder::new_multi_thread()
        // The other half is for the threads that do the calls' work.
        .worker_threads(cores.div_ceil(2).min(MAX_NETWORK))
        .max_blocking_threads(BLOCKING)
        // An exiting thread holds its enclave slot for a moment after the pool has let it go.
        .thread_keep_alive(std::time::Duration::from_secs(24 * 60 * 60))
        .thread_stack_size(1 << 20)
        .thread_name("sealstone-server")
        .enable_all()
        .build()
}
