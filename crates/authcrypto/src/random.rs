//! The one source of randomness.

use crate::CryptoError;

/// Returns `N` bytes from the system's secure generator (RDRAND inside an enclave).
///
/// # Errors
///
/// Returns [`CryptoError::NoRandomness`] if the generator fails.
pub fn random_bytes<const N: usize>() -> Result<[u8; N], CryptoError> {
    let mut bytes = [0; N];
    #[cfg(feature = "audit")]
    if crate::audit::fill_if_seeded(&mut bytes) {
        return Ok(bytes);
    }
    getrandom::fill(&mut bytes).map_err(|_| CryptoError::NoRandomness)?;
    Ok(bytes)
}
