//! Deciding whether a genuine quote shows an expected enclave, at the other end of this connection, now.

use std::time::{Duration, UNIX_EPOCH};

use crate::Measurement;

const UP_TO_DATE: &str = "UpToDate";
const ACCEPTABLE: [&str; 5] = [
    "SWHardeningNeeded",
    "ConfigurationNeeded",
    "ConfigurationAndSWHardeningNeeded",
    "OutOfDate",
    "OutOfDateConfigurationNeeded",
];

/// The last second of the year 9999, past which a date cannot be written.
const LAST_DATE: u64 = 253_402_300_799;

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
    #[error("its host has given it no collateral; `sealstone collateral` fetches that")]
    NoCollateral,
    #[error("the collateral is of {}, and the earliest that is accepted is of {}", date(*.found), date(*.least))]
    OldCollateral { found: u64, least: u64 },
    #[error(
        "the quote is for another TLS key: something stands between this machine and the enclave"
    )]
    WrongTlsKey,
    #[error("the quote answers another challenge: it is a replay")]
    Replayed,
}

/// A TCB status that is unknown or can never be accepted, such as `Revoked`.
#[derive(Debug, thiserror::Error)]
#[error("the TCB statuses that can be accepted are {}", ACCEPTABLE.join(", "))]
pub struct UnknownStatus;

/// Which enclaves are trusted.
#[derive(Clone)]
pub struct Policy {
    measurements: Vec<Measurement>,
    statuses: Vec<String>,
    /// Collateral whose `tcbEvaluationDataNumber` is below this is refused. Intel goes on signing old
    /// evaluations, which call a platform up to date even if it has flaws that were found later.
    pub min_tcb_evaluation: u32,
    /// Collateral that was issued before this Unix time is refused.
    pub min_collateral_date: u64,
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
    /// The Unix time at which the oldest part of the collateral was issued.
    pub collateral_date: u64,
    pub(crate) is_debug: bool,
    pub(crate) report_data: [u8; 64],
}

impl Policy {
    /// Trusts these builds, not in debug mode, on a platform that is up to date.
    pub fn new(measurements: Vec<Measurement>) -> Self {
        let statuses = vec![UP_TO_DATE.into()];
        Self { measurements, statuses, min_tcb_evaluation: 0, min_collateral_date: 0 }
    }

    /// Also trusts a platform with this TCB status, such as `SWHardeningNeeded`.
    ///
    /// # Errors
    ///
    /// Fails for a status that cannot be accepted.
    pub fn accept_tcb_status(mut self, status: &str) -> Result<Self, UnknownStatus> {
        if status != UP_TO_DATE && !ACCEPTABLE.contains(&status) {
            return Err(UnknownStatus);
        }
        self.statuses.push(status.into());
        Ok(self)
    }

    /// Checks a quote that should bind the TLS key with this `fingerprint`, and `challenge`.
    ///
    /// # Errors
    ///
    /// The first demand that it does not meet.
    pub fn check(
        &self,
        attested: &Attested,
        fingerprint: &[u8],
        challenge: &[u8],
    ) -> Result<(), Refusal> {
        let (quoted_key, quoted_challenge) = attested.report_data.split_at(32);
        if attested.is_debug {
            Err(Refusal::Debug)
        } else if !self.measurements.contains(&attested.measurement) {
            Err(Refusal::WrongMeasurement(attested.measurement))
        } else if attested.collateral_date < self.min_collateral_date {
            let (found, least) = (attested.collateral_date, self.min_collateral_date);
            Err(Refusal::OldCollateral { found, least })
        } else if attested.tcb_evaluation < self.min_tcb_evaluation {
            let (found, least) = (attested.tcb_evaluation, self.min_tcb_evaluation);
            Err(Refusal::OldEvaluation { found, least })
        } else if !self.statuses.contains(&attested.tcb_status) {
            Err(Refusal::TcbStatus {
                status: attested.tcb_status.clone(),
                advisories: attested.advisories.clone(),
            })
        } else if quoted_key != fingerprint {
            Err(Refusal::WrongTlsKey)
        } else if quoted_challenge != challenge {
            Err(Refusal::Replayed)
        } else {
            Ok(())
        }
    }
}

/// A Unix time, as RFC 3339 writes it.
pub fn date(unix_time: u64) -> humantime::Rfc3339Timestamp {
    humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_secs(unix_time.min(LAST_DATE)))
}
