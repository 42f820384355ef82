//! Intel's signed statements about a platform. They are verified, so their source need not be trusted.

use std::collections::HashMap;
use std::time::Duration;

use dcap_qvl::{QuoteCollateralV3, intel, quote::Quote};
use percent_encoding::percent_decode;
use serde_json::value::RawValue;
use ureq::tls::{Certificate, RootCerts, TlsConfig};

use crate::{Error, Refusal, Result};

const TIMEOUT: Duration = Duration::from_secs(30);
const API: &str = "/sgx/certification/v4";

/// Where collateral comes from. There is no default.
#[derive(Clone)]
pub struct Collateral(Source);

#[derive(Clone)]
enum Source {
    Given(Box<QuoteCollateralV3>),
    Pccs { base: String, agent: ureq::Agent },
}

impl Collateral {
    /// From JSON, as the `dcap-qvl` tools write it.
    pub fn from_json(json: &[u8]) -> Result<Self> {
        let parsed = serde_json::from_slice(json);
        Ok(Self(Source::Given(
            parsed.map_err(|cause| Error::invalid(format!("not DCAP collateral: {cause}")))?,
        )))
    }

    /// From the PCCS at `url`. For `https://`, `ca` is its PEM CA, if that is not a public one.
    pub fn from_pccs(url: &str, ca: Option<&[u8]>) -> Result<Self> {
        if !url.starts_with("https://") && !url.starts_with("http://") {
            return Err(Error::invalid("a PCCS is https://HOST:PORT or http://HOST:PORT"));
        }
        let ca = ca.map(Certificate::from_pem).transpose();
        let ca = ca.map_err(|_| Error::invalid("the PCCS's CA is not a PEM certificate"))?;
        let roots = ca.map_or(RootCerts::WebPki, |ca| RootCerts::new_with_certs(&[ca]));
        let config = ureq::Agent::config_builder()
            .tls_config(
                TlsConfig::builder()
                    .unversioned_rustls_crypto_provider(crate::provider().into())
                    .root_certs(roots)
                    .build(),
            )
            .timeout_global(Some(TIMEOUT))
            .max_redirects(0)
            .proxy(None);
        let base = url.trim_end_matches('/').trim_end_matches(API).to_owned() + API;
        Ok(Self(Source::Pccs { base, agent: config.build().into() }))
    }

    /// The collateral for the platform that `quote` claims to be from. Blocks.
    pub(crate) fn for_quote(&self, quote: &[u8]) -> Result<QuoteCollateralV3> {
        let (base, agent) = match &self.0 {
            Source::Given(collateral) => return Ok(QuoteCollateralV3::clone(collateral)),
            Source::Pccs { base, agent } => (base, agent),
        };
        let platform = Quote::parse(quote)
            .and_then(|it| Ok((intel::quote_fmspc(&it)?, intel::quote_ca(&it)?)));
        let (fmspc, ca) = platform.map_err(|cause| Refusal::NotGenuine(format!("{cause:#}")))?;
        let get = |path: &str| {
            fetch(agent, &format!("{base}/{path}")).map_err(|cause| failure(path, cause))
        };

        let (pck_crl, pck_crl_issuer_chain) =
            get(&format!("pckcrl?ca={}&encoding=der", ca.as_id_str()))?;
        let (tcb, tcb_info_issuer_chain) = get(&format!("tcb?fmspc={}", hex::encode_upper(fmspc)))?;
        let (identity, qe_identity_issuer_chain) = get("qe/identity")?;
        let (root_ca_crl, _) = get("rootcacrl")?;
        let (tcb_info, tcb_info_signature) = signed(&tcb, "tcbInfo")?;
        let (qe_identity, qe_identity_signature) = signed(&identity, "enclaveIdentity")?;
        // Some servers send a list in hexadecimal, and others as it is.
        let [root_ca_crl, pck_crl] =
            [root_ca_crl, pck_crl].map(|list| hex::decode(&list).unwrap_or(list));
        Ok(QuoteCollateralV3 {
            pck_crl_issuer_chain,
            root_ca_crl,
            pck_crl,
            tcb_info_issuer_chain,
            tcb_info,
            tcb_info_signature,
            qe_identity_issuer_chain,
            qe_identity,
            qe_identity_signature,
            pck_certificate_chain: None,
        })
    }
}

/// The body, and the chain of its issuer from the headers.
fn fetch(agent: &ureq::Agent, url: &str) -> std::result::Result<(Vec<u8>, String), ureq::Error> {
    let mut response = agent.get(url).call()?;
    let chain =
        response.headers().iter().find(|(name, _)| name.as_str().ends_with("-issuer-chain"));
    let chain =
        chain.map(|(_, value)| percent_decode(value.as_bytes()).decode_utf8_lossy().into_owned());
    Ok((response.body_mut().read_to_vec()?, chain.unwrap_or_default()))
}

/// The exact text of a document's `field`, and the signature over it.
fn signed(json: &[u8], field: &str) -> Result<(String, Vec<u8>)> {
    let parts = || {
        let fields: HashMap<&str, &RawValue> = serde_json::from_slice(json).ok()?;
        let signature = hex::decode(fields.get("signature")?.get().trim_matches('"')).ok()?;
        Some((fields.get(field)?.get().to_owned(), signature))
    };
    parts().ok_or_else(|| failure(field, "the reply is not signed JSON"))
}

fn failure(what: &str, cause: impl std::fmt::Display) -> Error {
    Error::Pccs(format!("{what}: {cause}"))
}
