//! Every crate in the enclave is trusted code, so their number has a limit.
#![allow(clippy::unwrap_used, reason = "a test may panic")]

use std::collections::BTreeSet;
use std::process::Command;

/// The name and version of each crate that the program is built from, procedural macros included.
/// Those of this workspace are printed with a path, and are left out of the first set.
fn dependencies(options: &[&str]) -> (BTreeSet<String>, BTreeSet<String>) {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["tree", "--locked", "-p", "sealstone-enclave", "-e", "normal", "--prefix", "none"]);
    let output = cargo.args(["--color", "never"]).args(options).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let tree = String::from_utf8(output.stdout).unwrap();
    let (own, outside): (Vec<_>, Vec<_>) = tree.lines().partition(|line| line.contains(" (/"));
    let name_and_version = |line: &str| line.split(' ').take(2).collect::<Vec<_>>().join(" ");
    let distinct = |lines: Vec<&str>| lines.into_iter().map(name_and_version).collect();
    (distinct(outside), distinct(own))
}

fn has(crates: &BTreeSet<String>, name: &str) -> bool {
    crates.iter().any(|it| it.split(' ').next() == Some(name))
}

#[test]
fn with_s3_there_are_at_most_185_outside_crates_and_none_of_the_owners_tools() {
    let (outside, own) = dependencies(&[]);
    assert!(has(&outside, "object_store"));
    assert!(outside.len() <= 185, "{} crates: {outside:#?}", outside.len());
    for name in ["client", "etcd-snapshot", "interchange", "owner", "simulator", "workload"] {
        assert!(!has(&own, &format!("sealstone-{name}")), "{name} is in the enclave");
    }
}

#[test]
fn without_s3_there_are_at_most_148_outside_crates() {
    let (outside, own) = dependencies(&["--no-default-features"]);
    assert!(has(&outside, "rustls") && !has(&own, "sealstone-objects"));
    assert!(outside.len() <= 148, "{} crates: {outside:#?}", outside.len());
}

#[test]
fn admission_adds_at_most_45_outside_crates() {
    let (without, _) = dependencies(&["--no-default-features"]);
    let (with, own) = dependencies(&["--no-default-features", "--features", "admission"]);
    assert!(has(&with, "dcap-qvl") && !has(&without, "dcap-qvl") && !has(&own, "sealstone-owner"));
    assert!(with.len() - without.len() <= 45, "{:#?}", with.difference(&without));
}

#[test]
fn no_program_is_built_with_simulated_quotes() {
    let features_along = |edges| {
        let tree = "tree --locked --workspace --all-features --exclude sealstone-attestation --prefix none -f {p}:{f} -e";
        let output = Command::new(env!("CARGO")).args(tree.split(' ')).arg(edges).output().unwrap();
        let tree = String::from_utf8(output.stdout).unwrap();
        tree.lines().find(|line| line.starts_with("sealstone-attestation ")).unwrap().to_owned()
    };
    assert!(features_along("normal,dev").contains("simulated"));
    assert!(!features_along("normal").contains("simulated"));
}
