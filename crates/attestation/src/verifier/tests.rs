//! What no real quote is at hand for. The owner's tests have a real one.

use super::*;
use crate::Policy;
use crate::simulated::{DAY, Dates, Enclave, Intel};

const BUILD: Measurement = Measurement([7; 32]);
const KEY: [u8; 32] = [1; 32];
const CHALLENGE: [u8; 32] = [2; 32];
/// No clock says this, and none is asked.
const THEN: u64 = 10_000 * DAY;

fn judge(
    intel: &Intel,
    enclave: Enclave,
    dates: Dates,
    policy: &Policy,
) -> Result<Attested, Refusal> {
    let world = intel.world(enclave);
    let quote = world.quote(&[KEY, CHALLENGE].concat());
    let attested = authenticate_by(world.verifier(), &quote, &intel.collateral(dates), None)?;
    policy.check(&attested, &KEY, &CHALLENGE).map(|()| attested)
}

fn since_then() -> Policy {
    let mut policy = Policy::new(vec![BUILD]);
    policy.min_collateral_date = THEN;
    policy
}

#[test]
fn a_simulated_quote_is_not_intels() {
    let intel = Intel::generate();
    let (enclave, dates) = (Enclave::of(BUILD), Dates::all(THEN));
    assert_eq!(judge(&intel, enclave, dates, &since_then()).unwrap().collateral_date, THEN);
    let quote = intel.world(enclave).quote(&[KEY, CHALLENGE].concat());
    let verdict = authenticate(&quote, &intel.collateral(dates), THEN);
    assert!(matches!(verdict, Err(Refusal::NotGenuine(_))));
}

#[test]
fn a_debug_enclave_is_refused() {
    let enclave = Enclave { is_debug: true, ..Enclave::of(BUILD) };
    let verdict = judge(&Intel::generate(), enclave, Dates::all(THEN), &since_then());
    assert_eq!(verdict.unwrap_err(), Refusal::Debug);
}

#[test]
fn each_part_of_the_collateral_is_held_to_the_least_date() {
    let (intel, new, found) = (Intel::generate(), Dates::all(THEN), THEN - 1);
    for dates in [
        Dates { platform: found, ..new },
        Dates { quoting_enclave: found, ..new },
        Dates { revocations: found, ..new },
    ] {
        let verdict = judge(&intel, Enclave::of(BUILD), dates, &since_then());
        assert_eq!(verdict.unwrap_err(), Refusal::OldCollateral { found, least: THEN });
    }
}

#[test]
fn the_parts_must_have_been_valid_together() {
    let (intel, new) = (Intel::generate(), Dates::all(THEN));
    let judge = |dates| judge(&intel, Enclave::of(BUILD), dates, &since_then()).err();
    assert_eq!(judge(Dates { root_revocations: THEN - 300 * DAY, ..new }), None);
    assert_eq!(judge(Dates { root_revocations: THEN - 400 * DAY, ..new }), Some(Refusal::Expired));
    assert_eq!(judge(Dates { platform: THEN + 40 * DAY, ..new }), Some(Refusal::Expired));
}

#[test]
fn a_date_that_the_host_has_moved_is_refused() {
    let intel = Intel::generate();
    let (old, new) = (intel.collateral(Dates::all(THEN - DAY)), intel.collateral(Dates::all(THEN)));
    let moved = QuoteCollateralV3 { tcb_info_signature: old.tcb_info_signature, ..new };
    let world = intel.world(Enclave::of(BUILD));
    let verdict = authenticate_by(world.verifier(), &world.quote(&[0; 64]), &moved, None);
    assert!(matches!(verdict, Err(Refusal::NotGenuine(_))));
}

#[test]
fn the_older_of_the_two_evaluations_counts() {
    let old = Intel::generate().collateral(Dates::all(THEN));
    let renew = |text: &str| text.replace("DataNumber\":17", "DataNumber\":20");
    let (tcb_info, qe_identity) = (renew(&old.tcb_info), renew(&old.qe_identity));
    let platform = QuoteCollateralV3 { tcb_info, ..old.clone() };
    let enclave = QuoteCollateralV3 { qe_identity: qe_identity.clone(), ..old };
    let both = QuoteCollateralV3 { qe_identity, ..platform.clone() };
    assert_eq!(
        [platform, enclave, both].map(|it| Edition::of(&it).unwrap().evaluation),
        [17, 17, 20]
    );
}

#[test]
fn what_is_missing_or_malformed_is_named() {
    let refusal = |quote, collateral| authenticate_without_clock(quote, collateral).unwrap_err();
    assert_eq!(refusal(b"", b"{}"), Refusal::NoQuote);
    assert_eq!(refusal(b"quote", b""), Refusal::NoCollateral);
    assert!(refusal(b"quote", b"{}").to_string().contains("the collateral is malformed"));
}
