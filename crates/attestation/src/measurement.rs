//! What identifies a build of the enclave.

use std::{fmt, str::FromStr};

use hex::FromHex;

/// The debug flag, in the first byte of an enclave's attributes.
pub const DEBUG: u8 = 2;

/// MRENCLAVE: a hash of the program, its libraries and its manifest. Written as 64 hexadecimal digits.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Measurement(pub [u8; 32]);

/// A text that is no [`Measurement`].
#[derive(Debug, thiserror::Error)]
#[error("a measurement is 64 hexadecimal digits")]
pub struct InvalidMeasurement(#[from] hex::FromHexError);

impl FromStr for Measurement {
    type Err = InvalidMeasurement;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Ok(Self(FromHex::from_hex(text.trim())?))
    }
}

impl fmt::Display for Measurement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
}
