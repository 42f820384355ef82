//! Fetching collateral from a PCCS, or from Intel's own service, which has nearly the same API.

mod tls;

use std::collections::HashMap;
use std::time::Duration;

use dcap_qvl::{QuoteCollateralV3, intel, quote::Quote};
use percent_encoding::percent_decode;
use reqwest::{Client, Url, redirect};
use serde_json::value::RawValue;

use crate::{Error, Refusal, Result};

const TIMEOUT: Duration = Duration::from_secs(30);
const MAX_REPLY: usize = 10 << 20;
const API: &str = "/sgx/certification/v4";
const INTEL: &str = "api.trustedservices.intel.com";
/// The URL of the revocation list that Intel's root certificate names. A URL from a reply is never
/// fetched.
const INTEL_ROOT_CRL: &str = "https://certificates.trustedservices.intel.com/IntelSGXRootCA.der";

#[derive(Clone)]
pub(crate) struct Pccs {
    base: String,
    root_crl: String,
    client: Client,
    pub is_early: bool,
}

struct Reply {
    body: Vec<u8>,
    issuer_chain: String,
}

impl Pccs {
    pub fn new(url: &str, ca: Option<&[u8]>) -> Result<Self> {
        let url = Url::parse(url).ok().filter(|url| ["https", "http"].contains(&url.scheme()));
        let url =
            url.ok_or_else(|| Error::invalid("a PCCS is https://HOST:PORT or http://HOST:PORT"))?;
        let base = url.as_str().trim_end_matches('/').trim_end_matches(API).to_owned() + API;
        let root_crl = match url.host_str() {
            Some(INTEL) => INTEL_ROOT_CRL.into(),
            _ => format!("{base}/rootcacrl"),
        };
        let client = Client::builder()
            .tls_backend_preconfigured(tls::config(ca)?)
            .timeout(TIMEOUT)
            .redirect(redirect::Policy::none())
            .no_proxy();
        let client = client.build().map_err(Error::from_library)?;
        Ok(Self { base, root_crl, client, is_early: false })
    }

    pub async fn collateral(&self, quote: &[u8]) -> Result<QuoteCollateralV3> {
        let platform = Quote::parse(quote)
            .and_then(|it| Ok((intel::quote_fmspc(&it)?, intel::quote_ca(&it)?)));
        let (fmspc, ca) = platform.map_err(|cause| Refusal::NotGenuine(format!("{cause:#}")))?;
        let base = &self.base;
        let mut tcb = format!("{base}/tcb?fmspc={}", hex::encode_upper(fmspc));
        let mut identity = format!("{base}/qe/identity");
        if self.is_early {
            tcb += "&update=early";
            identity += "?update=early";
        }

        let pck_crl = format!("{base}/pckcrl?ca={}&encoding=der", ca.as_id_str());
        let pck_crl = self.get("pckcrl", &pck_crl).await?;
        let tcb = self.get("tcb", &tcb).await?;
        let identity = self.get("qe/identity", &identity).await?;
        let root_crl = self.get("rootcacrl", &self.root_crl).await?;
        let (tcb_info, tcb_info_signature) = signed(&tcb.body, "tcbInfo")?;
        let (qe_identity, qe_identity_signature) = signed(&identity.body, "enclaveIdentity")?;
        Ok(QuoteCollateralV3 {
            pck_crl_issuer_chain: pck_crl.issuer_chain,
            root_ca_crl: der(root_crl.body),
            pck_crl: der(pck_crl.body),
            tcb_info_issuer_chain: tcb.issuer_chain,
            tcb_info,
            tcb_info_signature,
            qe_identity_issuer_chain: identity.issuer_chain,
            qe_identity,
            qe_identity_signature,
            pck_certificate_chain: None,
        })
    }

    async fn get(&self, what: &str, url: &str) -> Result<Reply> {
        let failed = |error: reqwest::Error| {
            Error::Pccs(format!("{what}: {}", explain(&error)), Some(error.into()))
        };
        let mut response = self.client.get(url).send().await.map_err(failed)?;
        if !response.status().is_success() {
            return Err(failure(what, format_args!("it answers {}", response.status())));
        }
        let chain =
            response.headers().iter().find(|(name, _)| name.as_str().ends_with("-issuer-chain"));
        let chain = chain.map(|(_, value)| percent_decode(value.as_bytes()).decode_utf8_lossy());
        let mut reply = Reply { body: Vec::new(), issuer_chain: chain.unwrap_or_default().into() };
        while let Some(chunk) = response.chunk().await.map_err(failed)? {
            if reply.body.len() + chunk.len() > MAX_REPLY {
                return Err(failure(what, "the reply is over 10 MiB"));
            }
            reply.body.extend_from_slice(&chunk);
        }
        Ok(reply)
    }
}

/// Returns a revocation list as DER. A PCCS sends the root's list in hexadecimal, and Intel sends
/// plain DER.
fn der(list: Vec<u8>) -> Vec<u8> {
    hex::decode(list.trim_ascii()).unwrap_or(list)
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

fn explain(error: &reqwest::Error) -> String {
    let cause = crate::describe(error);
    if cause.contains("certificate") {
        return format!("{cause}; give its CA, or a self-signed certificate itself, as --pccs-ca");
    }
    cause
}

fn failure(what: &str, cause: impl std::fmt::Display) -> Error {
    Error::Pccs(format!("{what}: {cause}"), None)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_intels_own_service_is_not_asked_for_the_root_list() {
        let root_crl = |url: &str| Pccs::new(url, None).unwrap().root_crl;
        assert_eq!(root_crl(&format!("https://{INTEL}{API}/")), INTEL_ROOT_CRL);
        assert_eq!(root_crl("https://[::1]:8081"), format!("https://[::1]:8081{API}/rootcacrl"));
    }
}
