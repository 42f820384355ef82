//! Collateral is Intel's signed statements about a platform, against which a quote is checked. The
//! signatures are verified, so the source need not be trusted.

use dcap_qvl::QuoteCollateralV3;

use crate::pccs::Pccs;
use crate::sealed::SealedServer;
use crate::{Error, Refusal, Result};

/// Where collateral comes from. There is no default.
#[derive(Clone)]
pub struct Collateral(Source);

#[derive(Clone)]
enum Source {
    Given(Box<QuoteCollateralV3>),
    Pccs(Pccs),
}

impl Collateral {
    /// Uses the collateral in `json`, as the `dcap-qvl` tools write it.
    ///
    /// # Errors
    ///
    /// Returns [`Error::Invalid`] if `json` is not such collateral.
    pub fn from_json(json: &[u8]) -> Result<Self> {
        let parsed = serde_json::from_slice(json);
        Ok(Self(Source::Given(parsed.map_err(|cause| {
            Error::invalid_because(format!("not DCAP collateral: {cause}"), cause)
        })?)))
    }

    /// Fetches collateral, when it is needed, from the PCCS (Intel's caching service) at `url` or
    /// from Intel's own service. If the service's TLS certificate is not from a public CA, `ca` is
    /// its CA or the certificate itself, as PEM.
    ///
    /// # Errors
    ///
    /// Returns [`Error::Invalid`] if `url` is not an `https://` or `http://` URL, or if `ca` holds
    /// no PEM certificate.
    pub fn from_pccs(url: &str, ca: Option<&[u8]>) -> Result<Self> {
        Ok(Self(Source::Pccs(Pccs::new(url, ca)?)))
    }

    /// Asks a PCCS for Intel's early TCB evaluation. The standard one reflects a new flaw much
    /// later.
    #[must_use]
    pub fn early(mut self) -> Self {
        if let Source::Pccs(pccs) = &mut self.0 {
            pccs.is_early = true;
        }
        self
    }

    /// The collateral for the platform of the sealed server at `https://HOST:PORT`, as JSON.
    ///
    /// # Errors
    ///
    /// Fails as [`unseal`](crate::unseal()) does, though it does not verify the quote.
    pub async fn for_server(&self, endpoint: &str) -> Result<String> {
        let quote = SealedServer::challenge(endpoint).await?.quote;
        if quote.is_empty() {
            return Err(Refusal::NoQuote.into());
        }
        serde_json::to_string(&self.for_quote(&quote).await?).map_err(Error::from_library)
    }

    /// The collateral for the platform that `quote` claims to be from.
    pub(crate) async fn for_quote(&self, quote: &[u8]) -> Result<QuoteCollateralV3> {
        match &self.0 {
            Source::Given(collateral) => Ok(QuoteCollateralV3::clone(collateral)),
            Source::Pccs(pccs) => pccs.collateral(quote).await,
        }
    }
}
