//! Getting an SGX quote, and deciding whether to trust one.
//!
//! The owner and the members of a cluster judge an enclave by the same code, which the feature
//! `verifier` adds. A quote's report data is the fingerprint of a TLS key, and then a challenge.

mod measurement;
#[cfg(feature = "verifier")]
mod pinned_key;
#[cfg(feature = "verifier")]
mod policy;
mod quote;
#[cfg(feature = "simulated")]
#[doc(hidden)]
pub mod simulated;
#[cfg(feature = "verifier")]
mod verifier;

pub use self::measurement::{DEBUG, InvalidMeasurement, Measurement};
pub use self::quote::{own_measurement, quote};
#[cfg(feature = "verifier")]
pub use self::{
    pinned_key::PinnedKeyVerifier,
    policy::{Attested, Policy, Refusal, UnknownStatus, date},
    verifier::{authenticate, authenticate_without_clock},
};
