//! Intel's signed statements about a platform. They are verified, so their source need not be trusted.

use dcap_qvl::QuoteCollateralV3;

use crate::pccs::Pccs;
use crate::{Error, Result};

/// Where collateral comes from. There is no default.
#[derive(Clone)]
pub struct Collateral(Source);

#[derive(Clone)]
enum Source {
    Given(Box<QuoteCollateralV3>),
    Pccs(Pccs),
}

impl Collateral {
    /// From JSON, as the `dcap-qvl` tools write it.
    pub fn from_json(json: &[u8]) -> Result<Self> {
        let parsed = serde_json::from_slice(json);
        Ok(Self(Source::Given(
            parsed.map_err(|cause| Error::invalid(format!("not DCAP collateral: {cause}")))?,
        )))
    }

    /// From the PCCS at `url`, or from Intel's own service. For `https://`, `ca` is the PEM CA of its
    /// certificate if that is not a public one, or else that very certificate.
    pub fn from_pccs(url: &str, ca: Option<&[u8]>) -> Result<Self> {
        Ok(Self(Source::Pccs(Pccs::new(url, ca)?)))
    }

    /// Asks a PCCS for Intel's early TCB evaluation, which the standard one follows much later.
    #[must_use]
    pub fn early(mut self) -> Self {
        if let Source::Pccs(pccs) = &mut self.0 {
            pccs.is_early = true;
        }
        self
    }

    /// The collateral for the platform that `quote` claims to be from.
    pub(crate) async fn for_quote(&self, quote: &[u8]) -> Result<QuoteCollateralV3> {
        match &self.0 {
            Source::Given(collateral) => Ok(QuoteCollateralV3::clone(collateral)),
            Source::Pccs(pccs) => pccs.collateral(quote).await,
        }
    }
}
