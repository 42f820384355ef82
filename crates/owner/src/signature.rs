//! Reading the signature of a build.

use attestation::{DEBUG, Measurement};

use crate::{Error, Result};

/// The length of SGX's SIGSTRUCT. The next three constants give its header and the offsets of two
/// fields.
const LEN: usize = 1808;
const HEADER: [u8; 8] = [0x06, 0, 0, 0, 0xe1, 0, 0, 0];
const ATTRIBUTES_AT: usize = 928;
const MEASUREMENT_AT: usize = 960;

/// What the `.sig` file of a signed build says.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct Signature {
    /// What a quote of this build will show.
    pub measurement: Measurement,
    /// Whether the host may read the enclave's memory. Such a build is never unsealed.
    pub is_debug: bool,
}

impl Signature {
    /// Reads the file that `gramine-sgx-sign` wrote.
    ///
    /// # Errors
    ///
    /// Returns [`Error::Invalid`] if `bytes` lack the length or the header of such a file.
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let fields = || {
            let measurement = Measurement(*bytes.get(MEASUREMENT_AT..)?.first_chunk()?);
            Some(Self { measurement, is_debug: bytes.get(ATTRIBUTES_AT)? & DEBUG != 0 })
        };
        let signature = fields().filter(|_| bytes.len() == LEN && bytes.starts_with(&HEADER));
        signature.ok_or_else(|| {
            Error::invalid("not an enclave's signature, as gramine-sgx-sign writes it")
        })
    }
}
