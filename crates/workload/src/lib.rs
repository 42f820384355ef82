//! Benchmark workloads for Sealstone and the stores it is compared with.
//!
//! A [`Driver`] loads a [`Dataset`] into an [`Engine`], runs [`Workload`]s on it and checks every
//! answer. [`bench()`] does all of that on a throw-away store.

mod bench;
mod dataset;
mod driver;
mod engine;
mod latency;
mod random;
mod workloads;

pub use bench::{Bench, BenchOptions, bench};
pub use dataset::{Dataset, KEY_LEN};
pub use driver::{Driver, Outcome};
pub use engine::{Engine, Sealstone, directory_bytes};
pub use latency::Latencies;
pub use random::shuffled;
pub use workloads::Workload;

/// The result of a benchmark step.
pub type Result<T> = std::result::Result<T, Error>;

/// Why a benchmark stopped.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// Sealstone reported an error.
    #[error(transparent)]
    Store(#[from] lsm::Error),
    /// Another engine reported an error.
    #[error(transparent)]
    Peer(Box<dyn std::error::Error + Send + Sync>),
    /// The benchmark's own use of files or threads failed.
    #[error(transparent)]
    Io(#[from] std::io::Error),
    /// A setting is out of range.
    #[error("{0}")]
    InvalidSetting(String),
    /// The engine answered with something other than what was written.
    #[error("{operation} gave a wrong answer at record {record}")]
    WrongAnswer {
        /// The kind of read.
        operation: &'static str,
        /// The number of the generated record at which the read began.
        record: u64,
    },
}
