//! Quotes for tests. They have DCAP's real format and pass through the real verifier, under a root of
//! trust that the test has made.
//!
//! A process takes part only if it was built with the feature `simulated` and with debug assertions,
//! and [`VARIABLE`] names a file. So no release build makes or accepts such a quote.
#![allow(
    missing_docs,
    clippy::indexing_slicing,
    clippy::unwrap_used,
    reason = "only tests have this"
)]

mod intel;
mod world;

pub use self::intel::{DAY, Dates, Enclave, Intel};
pub use self::world::{VARIABLE, World};
