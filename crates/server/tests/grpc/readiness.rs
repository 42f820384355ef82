//! `/readyz` fails whenever a write with the default settings would.

use lsm::Options;
use simulator::Fault;

use crate::fixture::{Fixture, eventually};
use crate::http::Http;
use crate::no_room::move_to_simulated_disk;

/// The checks that fail. There must be some just if a write does.
async fn failures(fixture: &Fixture) -> Vec<String> {
    let is_written = fixture.client().await.put("k", "v").await.is_ok();
    let (status, text) = Http::plain(fixture.address, 1).await.get("/readyz").await;
    assert_eq!(status, if is_written { 200 } else { 503 }, "{text}");
    text.lines().filter_map(|line| line.strip_prefix("[-]")).map(String::from).collect()
}

#[tokio::test]
async fn a_full_disk_fails_it_until_there_is_room() {
    let mut fixture = Fixture::new();
    let disk = move_to_simulated_disk(&mut fixture).await;
    assert!(failures(&fixture).await.is_empty());
    disk.plan(Fault::Full, 0);
    assert!(failures(&fixture).await[0].starts_with("writable failed"));
    assert_eq!(Http::plain(fixture.address, 1).await.get("/healthz").await.0, 200);
    disk.mend();
    // No write need come, as a load balancer sends none to a server that is not ready.
    let is_ready = async || Http::plain(fixture.address, 1).await.get("/readyz").await.0 == 200;
    eventually("the server is ready", is_ready).await;
    assert!(failures(&fixture).await.is_empty());
}

#[tokio::test]
async fn halted_writes_and_a_read_only_store_fail_it() {
    let mut fixture = Fixture::new();
    fixture.stop().await;
    fixture.serve(fixture.open("live", Options::default().read_only(true)));
    assert_eq!(failures(&fixture).await, ["writable failed: read-only"]);
    move_to_simulated_disk(&mut fixture).await.plan(Fault::WriteError, 0);
    assert!(failures(&fixture).await.contains(&"writable failed: failed".into()));
}

#[tokio::test]
async fn witnesses_that_are_out_of_reach_fail_it() {
    let mut fixture = Fixture::new();
    fixture.restart_with_witness().await;
    assert!(failures(&fixture).await.is_empty());
    std::fs::rename(fixture.path("trusted"), fixture.path("away")).unwrap();
    assert!(failures(&fixture).await[0].starts_with("linearizable_read failed"));
}
