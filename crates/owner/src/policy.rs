//! What the owner demands of an enclave, and where the collateral for its quote comes from.

use attestation::{Attested, Measurement, Refusal};

use crate::{Collateral, Error, Result};

/// Which enclaves the owner trusts.
#[derive(Clone)]
pub struct Policy {
    demands: attestation::Policy,
    collateral: Collateral,
}

impl Policy {
    /// Trusts these builds, not in debug mode, on a platform that is up to date.
    pub fn new(measurements: Vec<Measurement>, collateral: Collateral) -> Self {
        Self { demands: attestation::Policy::new(measurements), collateral }
    }

    /// See [`attestation::Policy::min_tcb_evaluation`].
    #[must_use]
    pub fn min_tcb_evaluation(mut self, least: u32) -> Self {
        self.demands.min_tcb_evaluation = least;
        self
    }

    /// Also trusts a platform with this TCB status, such as `SWHardeningNeeded`.
    ///
    /// # Errors
    ///
    /// Returns [`Error::Invalid`] for a status that is unknown or can never be accepted, such as
    /// `Revoked`.
    pub fn accept_tcb_status(self, status: &str) -> Result<Self> {
        Ok(Self {
            demands: self.demands.accept_tcb_status(status).map_err(Error::from_library)?,
            ..self
        })
    }

    /// Checks a quote that should bind the TLS key with this fingerprint and `challenge`, at the Unix
    /// time `now`.
    pub(crate) async fn verify(
        &self,
        quote: &[u8],
        tls_key: &[u8],
        challenge: &[u8],
        now: u64,
    ) -> Result<Attested> {
        if quote.is_empty() {
            return Err(Refusal::NoQuote.into());
        }
        let attested =
            attestation::authenticate(quote, &self.collateral.for_quote(quote).await?, now)?;
        self.demands.check(&attested, tls_key, challenge)?;
        Ok(attested)
    }
}

#[cfg(test)]
mod tests;
