//! The policy against a real SGX quote and its collateral, read from the `dcap-qvl` package.

use std::path::Path;
use std::process::Command;
use std::sync::LazyLock;

use dcap_qvl::{QuoteCollateralV3, quote::Quote};

use super::*;

mod pccs;

/// A Unix time at which the sample's collateral was valid.
const THEN: u64 = 1_751_328_000;
const STATUS: &str = "ConfigurationAndSWHardeningNeeded";

struct Sample {
    quote: Vec<u8>,
    collateral: Vec<u8>,
    measurement: Measurement,
    report_data: [u8; 64],
}

static SAMPLE: LazyLock<Sample> = LazyLock::new(|| {
    let metadata = "metadata --format-version 1 --offline --filter-platform host-tuple";
    let output = Command::new(env!("CARGO")).args(metadata.split(' ')).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let metadata: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
    let package = metadata["packages"]
        .as_array()
        .unwrap()
        .iter()
        .find(|it| it["name"] == "dcap-qvl")
        .unwrap();
    let dir = Path::new(package["manifest_path"].as_str().unwrap()).with_file_name("sample");
    let [quote, collateral] = ["sgx_quote", "sgx_quote_collateral.json"]
        .map(|name| std::fs::read(dir.join(name)).unwrap());
    let report = *Quote::parse(&quote).unwrap().report.as_sgx().unwrap();
    Sample {
        quote,
        collateral,
        measurement: Measurement(report.mr_enclave),
        report_data: report.report_data,
    }
});

fn strict() -> Policy {
    Policy::new(vec![SAMPLE.measurement], Collateral::from_json(&SAMPLE.collateral).unwrap())
}

fn lenient() -> Policy {
    strict().accept_tcb_status(STATUS).unwrap()
}

fn verify(policy: &Policy, quote: &[u8], now: u64) -> Result<Attested> {
    let (tls_key, challenge) = SAMPLE.report_data.split_at(32);
    wait(policy.verify(quote, tls_key, challenge, now))
}

fn wait<T>(work: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(work)
}

fn refusal(outcome: Result<Attested>) -> Refusal {
    let Err(Error::Attestation(refusal)) = outcome else { panic!("not refused: {outcome:?}") };
    refusal
}

#[test]
fn a_real_quote_is_accepted() {
    let attested = verify(&lenient(), &SAMPLE.quote, THEN).unwrap();
    assert_eq!((attested.tcb_status.as_str(), attested.advisories.len()), (STATUS, 2));
}

#[test]
fn another_build_is_refused() {
    let policy = Policy::new(vec![Measurement([7; 32])], lenient().collateral);
    assert_eq!(
        refusal(verify(&policy, &SAMPLE.quote, THEN)),
        Refusal::WrongMeasurement(SAMPLE.measurement)
    );
}

#[test]
fn a_changed_byte_is_refused() {
    // These offsets cover the header and the report, and then the signature and the attestation
    // key.
    for at in (0..432).step_by(7).chain((436..564).step_by(16)) {
        let mut quote = SAMPLE.quote.clone();
        quote[at] ^= 1;
        assert!(
            matches!(refusal(verify(&lenient(), &quote, THEN)), Refusal::NotGenuine(_)),
            "byte {at}"
        );
    }
    assert!(matches!(
        refusal(verify(&lenient(), &SAMPLE.quote[..500], THEN)),
        Refusal::NotGenuine(_)
    ));
    assert_eq!(refusal(verify(&lenient(), &[], THEN)), Refusal::NoQuote);
}

#[test]
fn collateral_is_refused_outside_its_time() {
    for now in [THEN + 60 * 86_400, THEN - 60 * 86_400] {
        assert_eq!(refusal(verify(&lenient(), &SAMPLE.quote, now)), Refusal::Expired);
    }
}

#[test]
fn a_tcb_status_must_be_accepted_by_name() {
    let other = strict().accept_tcb_status("SWHardeningNeeded").unwrap();
    for policy in [strict(), other] {
        let refusal = refusal(verify(&policy, &SAMPLE.quote, THEN));
        assert!(
            refusal.to_string().contains(STATUS) && refusal.to_string().contains("INTEL-SA-00615")
        );
    }
    assert!(strict().accept_tcb_status("Revoked").is_err());
}

#[test]
fn a_quote_for_another_key_or_challenge_is_refused() {
    let (tls_key, challenge) = SAMPLE.report_data.split_at(32);
    assert_eq!(
        refusal(wait(lenient().verify(&SAMPLE.quote, &[7; 32], challenge, THEN))),
        Refusal::WrongTlsKey
    );
    assert_eq!(
        refusal(wait(lenient().verify(&SAMPLE.quote, tls_key, &[7; 32], THEN))),
        Refusal::Replayed
    );
}

#[test]
fn collateral_of_an_older_evaluation_than_the_least_is_refused() {
    let demanding = |least| verify(&lenient().min_tcb_evaluation(least), &SAMPLE.quote, THEN);
    assert_eq!(demanding(17).unwrap().tcb_evaluation, 17);
    assert_eq!(refusal(demanding(18)), Refusal::OldEvaluation { found: 17, least: 18 });
}

#[test]
fn a_member_verifies_a_real_quote_without_a_clock() {
    let attested =
        attestation::authenticate_without_clock(&SAMPLE.quote, &SAMPLE.collateral).unwrap();
    assert_eq!(attested.measurement, SAMPLE.measurement);
    // The sample's parts were all issued on 19 June 2025.
    assert_eq!(attested.collateral_date / 86_400, 20_258);
}
