//! What identifies a build of the enclave.

use std::{fmt, str::FromStr};

use hex::FromHex;

use crate::{Error, Result};

/// The length of SGX's SIGSTRUCT. The next three constants give its header and the offsets of two
/// fields.
const LEN: usize = 1808;
const HEADER: [u8; 8] = [0x06, 0, 0, 0, 0xe1, 0, 0, 0];
const ATTRIBUTES_AT: usize = 928;
const MEASUREMENT_AT: usize = 960;
/// The debug flag, in the first byte of an enclave's attributes.
pub(crate) const DEBUG: u8 = 2;

/// MRENCLAVE: a hash of the program, its libraries and its manifest. Written as 64 hexadecimal digits.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Measurement(pub(crate) [u8; 32]);

impl FromStr for Measurement {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        FromHex::from_hex(text.trim()).map(Self).map_err(|cause| {
            Error::invalid_because("a measurement is 64 hexadecimal digits", cause)
        })
    }
}

impl fmt::Display for Measurement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
}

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
