//! Deciding whether a quote shows the expected enclave, at the other end of this connection, now.

use dcap_qvl::verify::QuoteVerifier;
use dcap_qvl::{QeIdentity, QuoteCollateralV3, TcbInfo};

use crate::measurement::DEBUG;
use crate::{Collateral, Error, Measurement, Result};

const UP_TO_DATE: &str = "UpToDate";
const ACCEPTABLE: [&str; 5] = [
    "SWHardeningNeeded",
    "ConfigurationNeeded",
    "ConfigurationAndSWHardeningNeeded",
    "OutOfDate",
    "OutOfDateConfigurationNeeded",
];

/// Why a server is not trusted with the key.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message says it")]
pub enum Refusal {
    #[error("the server has no quote: it is not in an SGX enclave")]
    NoQuote,
    #[error(
        "the quote is not from a genuine, unrevoked SGX platform that the collateral covers ({0})"
    )]
    NotGenuine(String),
    #[error(
        "the collateral has expired, or is not valid yet; get a new one, and check this machine's clock"
    )]
    Expired,
    #[error("the enclave runs in debug mode, in which the host can read its memory")]
    Debug,
    #[error("the enclave is another build: its measurement is {0}")]
    WrongMeasurement(Measurement),
    #[error(
        "the platform's TCB status is {status}, which is not accepted; its advisories are {advisories:?}"
    )]
    TcbStatus { status: String, advisories: Vec<String> },
    #[error(
        "the collateral is from Intel's TCB evaluation {found}, and the least that is accepted is {least}"
    )]
    OldEvaluation { found: u32, least: u32 },
    #[error(
        "the quote is for another TLS key: something stands between this machine and the enclave"
    )]
    WrongTlsKey,
    #[error("the quote answers another challenge: it is a replay")]
    Replayed,
}

/// Which enclaves the owner trusts.
#[derive(Clone)]
pub struct Policy {
    measurements: Vec<Measurement>,
    collateral: Collateral,
    statuses: Vec<String>,
    min_tcb_evaluation: u32,
}

/// What a quote says, under Intel's signature.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Attested {
    /// The measurement of the enclave.
    pub measurement: Measurement,
    /// Intel's verdict on the platform's microcode and firmware, such as `UpToDate`.
    pub tcb_status: String,
    /// Intel's advisories that apply to the platform.
    pub advisories: Vec<String>,
    /// The number of the evaluation by which Intel has given that status.
    pub tcb_evaluation: u32,
    is_debug: bool,
    report_data: [u8; 64],
}

impl Policy {
    /// Trusts these builds, not in debug mode, on a platform that is up to date.
    pub fn new(measurements: Vec<Measurement>, collateral: Collateral) -> Self {
        Self { measurements, collateral, statuses: vec![UP_TO_DATE.into()], min_tcb_evaluation: 0 }
    }

    /// Refuses collateral whose `tcbEvaluationDataNumber` is below `least`. Intel goes on signing
    /// old evaluations, which call a platform up to date even if it has flaws that were found
    /// later.
    #[must_use]
    pub fn min_tcb_evaluation(self, least: u32) -> Self {
        Self { min_tcb_evaluation: least, ..self }
    }

    /// Also trusts a platform with this TCB status, such as `SWHardeningNeeded`.
    ///
    /// # Errors
    ///
    /// Returns [`Error::Invalid`] for a status that is unknown or can never be accepted, such as
    /// `Revoked`.
    pub fn accept_tcb_status(mut self, status: &str) -> Result<Self> {
        if status != UP_TO_DATE && !ACCEPTABLE.contains(&status) {
            return Err(Error::invalid(format!(
                "the TCB statuses that can be accepted are {}",
                ACCEPTABLE.join(", ")
            )));
        }
        self.statuses.push(status.into());
        Ok(self)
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
        let attested = self.authenticate(quote, now).await?;
        self.check_claims(&attested, tls_key, challenge)?;
        Ok(attested)
    }

    async fn authenticate(&self, quote: &[u8], now: u64) -> Result<Attested> {
        if quote.is_empty() {
            return Err(Refusal::NoQuote.into());
        }
        let collateral = self.collateral.for_quote(quote).await?;
        // Debug mode is allowed here so that `check_claims` can refuse it with a clearer message.
        let verified = QuoteVerifier::new_prod().allow_debug(true).verify(quote, &collateral, now);
        let verified = verified.map_err(|cause| explain(&format!("{cause:#}")))?;
        let report = verified
            .report
            .as_sgx()
            .ok_or_else(|| Refusal::NotGenuine("it is a TDX quote".into()))?;
        Ok(Attested {
            measurement: Measurement(report.mr_enclave),
            is_debug: report.attributes.first().is_none_or(|flags| flags & DEBUG != 0),
            report_data: report.report_data,
            tcb_status: verified.status,
            advisories: verified.advisory_ids,
            tcb_evaluation: tcb_evaluation(&collateral)?,
        })
    }

    fn check_claims(
        &self,
        attested: &Attested,
        tls_key: &[u8],
        challenge: &[u8],
    ) -> std::result::Result<(), Refusal> {
        let (quoted_key, quoted_challenge) = attested.report_data.split_at(32);
        if attested.is_debug {
            Err(Refusal::Debug)
        } else if !self.measurements.contains(&attested.measurement) {
            Err(Refusal::WrongMeasurement(attested.measurement))
        } else if attested.tcb_evaluation < self.min_tcb_evaluation {
            let found = attested.tcb_evaluation;
            let least = self.min_tcb_evaluation;
            Err(Refusal::OldEvaluation { found, least })
        } else if !self.statuses.contains(&attested.tcb_status) {
            Err(Refusal::TcbStatus {
                status: attested.tcb_status.clone(),
                advisories: attested.advisories.clone(),
            })
        } else if quoted_key != tls_key {
            Err(Refusal::WrongTlsKey)
        } else if quoted_challenge != challenge {
            Err(Refusal::Replayed)
        } else {
            Ok(())
        }
    }
}

/// The older of the evaluations of the platform and of the quoting enclave, from verified collateral.
fn tcb_evaluation(collateral: &QuoteCollateralV3) -> std::result::Result<u32, Refusal> {
    let malformed = |cause: serde_json::Error| explain(&cause.to_string());
    let platform: TcbInfo = serde_json::from_str(&collateral.tcb_info).map_err(malformed)?;
    let enclave: QeIdentity = serde_json::from_str(&collateral.qe_identity).map_err(malformed)?;
    Ok(platform.tcb_evaluation_data_number.min(enclave.tcb_evaluation_data_number))
}

/// Turns the verifier's error into a refusal. The error is only text, and may hold bytes of the
/// untrusted quote, so control characters are removed.
fn explain(cause: &str) -> Refusal {
    let is_about_time =
        ["expired", "Expired", "in the future", "NotValidYet"].iter().any(|it| cause.contains(it));
    if is_about_time {
        Refusal::Expired
    } else {
        Refusal::NotGenuine(cause.replace(char::is_control, " "))
    }
}

#[cfg(test)]
mod tests;
