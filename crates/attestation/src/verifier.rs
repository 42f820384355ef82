//! Checking Intel's signatures on a quote, and on the collateral that vouches for its platform.

use std::fmt::Display;
use std::time::UNIX_EPOCH;

use dcap_qvl::verify::QuoteVerifier;
use dcap_qvl::{QeIdentity, QuoteCollateralV3, TcbInfo};
use x509_cert::certificate::Rfc5280;
use x509_cert::crl::CertificateList;
use x509_cert::der::Decode;

use crate::measurement::{DEBUG, Measurement};
use crate::policy::{Attested, Refusal};

/// What a refusal repeats of the verifier's error, at most.
const MAX_CAUSE_CHARS: usize = 200;

/// What `quote` says, if Intel's signatures on it and on `collateral` hold at the Unix time `now`.
///
/// # Errors
///
/// [`Refusal::NotGenuine`] or [`Refusal::Expired`].
pub fn authenticate(
    quote: &[u8],
    collateral: &QuoteCollateralV3,
    now: u64,
) -> Result<Attested, Refusal> {
    authenticate_by(intel(), quote, collateral, Some(now))
}

/// Does the same in an enclave, whose clock is its host's. The `collateral` is JSON, and must have been
/// valid as a whole at some moment. Only a [least date](crate::Policy::min_collateral_date) refuses an
/// old one.
///
/// # Errors
///
/// Those of [`authenticate`], or that there is no quote or no collateral.
pub fn authenticate_without_clock(quote: &[u8], collateral: &[u8]) -> Result<Attested, Refusal> {
    match (quote, collateral) {
        ([], _) => Err(Refusal::NoQuote),
        (_, []) => Err(Refusal::NoCollateral),
        _ => authenticate_by(
            intel(),
            quote,
            &serde_json::from_slice(collateral).map_err(malformed)?,
            None,
        ),
    }
}

fn intel() -> QuoteVerifier {
    #[cfg(all(feature = "simulated", debug_assertions))]
    if let Some(world) = crate::simulated::World::of_process() {
        return world.verifier();
    }
    QuoteVerifier::new_prod()
}

fn authenticate_by(
    verifier: QuoteVerifier,
    quote: &[u8],
    collateral: &QuoteCollateralV3,
    now: Option<u64>,
) -> Result<Attested, Refusal> {
    let edition = Edition::of(collateral)?;
    // A platform's certificate may be newer than the collateral, so the last moment is the one to try.
    let now = now.unwrap_or(edition.expiry.saturating_sub(1));
    // Debug mode is allowed here so that the policy can refuse it with a clearer message.
    let verified = verifier.allow_debug(true).verify(quote, collateral, now);
    let verified = verified.map_err(|cause| explain(&format!("{cause:#}")))?;
    let report =
        verified.report.as_sgx().ok_or_else(|| Refusal::NotGenuine("it is a TDX quote".into()))?;
    Ok(Attested {
        measurement: Measurement(report.mr_enclave),
        is_debug: report.attributes.first().is_none_or(|flags| flags & DEBUG != 0),
        report_data: report.report_data,
        tcb_status: verified.status,
        advisories: verified.advisory_ids,
        tcb_evaluation: edition.evaluation,
        collateral_date: edition.date,
    })
}

/// What collateral says of its own age. It counts only once the signatures have been verified.
struct Edition {
    /// The older of the evaluations of the platform and of the quoting enclave.
    evaluation: u32,
    /// When its oldest part was issued. The root's revocation list is left out, as it lasts a year.
    date: u64,
    /// When the first of its parts expires.
    expiry: u64,
}

impl Edition {
    fn of(collateral: &QuoteCollateralV3) -> Result<Self, Refusal> {
        let platform: TcbInfo = serde_json::from_str(&collateral.tcb_info).map_err(malformed)?;
        let enclave: QeIdentity =
            serde_json::from_str(&collateral.qe_identity).map_err(malformed)?;
        let (list_date, list_expiry) = validity_of_list(&collateral.pck_crl)?;
        let (_, root_expiry) = validity_of_list(&collateral.root_ca_crl)?;
        let expiry = unix_time(&platform.next_update)?.min(unix_time(&enclave.next_update)?);
        Ok(Self {
            evaluation: platform.tcb_evaluation_data_number.min(enclave.tcb_evaluation_data_number),
            date: unix_time(&platform.issue_date)?
                .min(unix_time(&enclave.issue_date)?)
                .min(list_date),
            expiry: expiry.min(list_expiry).min(root_expiry),
        })
    }
}

fn validity_of_list(der: &[u8]) -> Result<(u64, u64), Refusal> {
    let list = CertificateList::<Rfc5280>::from_der(der).map_err(malformed)?.tbs_cert_list;
    let expiry = list.next_update.map_or(u64::MAX, |time| time.to_unix_duration().as_secs());
    Ok((list.this_update.to_unix_duration().as_secs(), expiry))
}

fn unix_time(text: &str) -> Result<u64, Refusal> {
    let time = humantime::parse_rfc3339(text).map_err(malformed)?;
    Ok(time.duration_since(UNIX_EPOCH).map_err(malformed)?.as_secs())
}

fn malformed(cause: impl Display) -> Refusal {
    explain(&format!("the collateral is malformed: {cause}"))
}

/// Turns the verifier's error into a refusal. The error is only text, and may hold bytes of the
/// untrusted quote, so control characters are removed.
fn explain(cause: &str) -> Refusal {
    let is_about_time =
        ["expired", "Expired", "in the future", "NotValidYet"].iter().any(|it| cause.contains(it));
    if is_about_time {
        Refusal::Expired
    } else {
        let cause = String::from_iter(cause.chars().take(MAX_CAUSE_CHARS));
        Refusal::NotGenuine(cause.replace(char::is_control, " "))
    }
}

#[cfg(test)]
mod tests;
