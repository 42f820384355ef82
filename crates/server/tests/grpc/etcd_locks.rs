//! Waiting in the Lock and Election services.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use etcd::wire::LeaseRevokeRequest;
use etcd::wire::election::{election_client::ElectionClient, *};
use etcd::wire::lock::{lock_client::LockClient, *};
use tokio::task::{JoinHandle, JoinSet};
use tonic::Status;

use crate::etcd_api::{Etcd, serve};
use crate::fixture::{eventually, soon};

/// Returns once the caller stands in the line.
async fn queue(etcd: &mut Etcd, lease: i64) -> JoinHandle<Result<Vec<u8>, Status>> {
    let before = etcd.count("m/").await;
    etcd.grant(lease, 600).await;
    let (mut locks, request) =
        (LockClient::new(etcd.0.clone()), LockRequest { name: "m".into(), lease });
    let waiter = tokio::spawn(async move { Ok(locks.lock(request).await?.into_inner().key) });
    eventually("it has a key", async || etcd.count("m/").await > before).await;
    waiter
}

/// Has each of `servers` take one lock twenty times.
pub async fn contend(servers: Vec<Etcd>) {
    let (is_held, mut holders) = (Arc::new(AtomicBool::new(false)), JoinSet::new());
    for (lease, mut etcd) in (1..).zip(servers) {
        let is_held = is_held.clone();
        holders.spawn(async move {
            etcd.grant(lease, 600).await;
            let mut locks = LockClient::new(etcd.0.clone());
            for _ in 0..20 {
                let key = locks
                    .lock(LockRequest { name: "m".into(), lease })
                    .await
                    .unwrap()
                    .into_inner()
                    .key;
                assert!(!is_held.swap(true, SeqCst));
                etcd.put("work", "").await;
                is_held.store(false, SeqCst);
                locks.unlock(UnlockRequest { key }).await.unwrap();
            }
        });
    }
    soon("all have had their turns", holders.join_all()).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_lock_has_one_holder_at_a_time() {
    let (_fixture, etcd) = serve(|it| it.keep_revisions = Some(0)).await;
    contend((0..8).map(|_| Etcd(etcd.0.clone())).collect()).await;
}

#[tokio::test]
async fn a_waiter_that_leaves_or_loses_its_lease_is_passed_over() {
    let (fixture, mut etcd) = serve(|_| {}).await;
    assert_eq!(queue(&mut etcd, 1).await.await.unwrap().unwrap(), b"m/1");
    let leaver = queue(&mut etcd, 2).await;
    let expired = queue(&mut etcd, 3).await;
    let last = queue(&mut etcd, 255).await;
    leaver.abort();
    eventually("its key is gone", async || etcd.count("m/").await == 3).await;
    etcd.leases().lease_revoke(LeaseRevokeRequest { id: 3 }).await.unwrap();
    assert!(!last.is_finished());
    etcd.leases().lease_revoke(LeaseRevokeRequest { id: 1 }).await.unwrap();
    assert_eq!(
        soon("an answer", expired).await.unwrap().unwrap_err().message(),
        "mutex: session is expired"
    );
    assert_eq!(soon("an answer", last).await.unwrap().unwrap(), b"m/ff");
    fixture.memory_falls_to(0).await;
}

#[tokio::test]
async fn an_observer_sees_each_leader_and_each_value() {
    let (_fixture, mut etcd) = serve(|_| {}).await;
    let mut election = ElectionClient::new(etcd.0.clone());
    let mut seen = election.observe(LeaderRequest { name: "e".into() }).await.unwrap().into_inner();
    let campaign = |lease, value: &str| {
        let (mut election, request) =
            (election.clone(), CampaignRequest { name: "e".into(), lease, value: value.into() });
        tokio::spawn(async move { election.campaign(request).await.unwrap().into_inner().leader })
    };
    etcd.grant(1, 600).await;
    etcd.grant(2, 600).await;
    let leader = campaign(1, "ada").await.unwrap();
    let second = campaign(2, "grace");
    eventually("both stand", async || etcd.count("e/").await == 2).await;
    for value in ["b", "c", "d"] {
        election
            .proclaim(ProclaimRequest { leader: leader.clone(), value: value.into() })
            .await
            .unwrap();
    }
    assert!(!second.is_finished());
    election.resign(ResignRequest { leader: leader.clone() }).await.unwrap();
    assert_eq!(soon("the second wins", second).await.unwrap().unwrap().key, b"e/2");
    for value in ["ada", "b", "c", "d", "grace"] {
        assert_eq!(
            soon(value, seen.message()).await.unwrap().unwrap().kv.unwrap().value,
            value.as_bytes()
        );
    }
    let late = election.proclaim(ProclaimRequest { leader, value: Vec::new() }).await;
    assert_eq!(late.unwrap_err().message(), "election: not leader");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_holder_that_asks_again_and_leaves_keeps_its_lock() {
    let (_fixture, mut etcd) = serve(|_| {}).await;
    queue(&mut etcd, 1).await.await.unwrap().unwrap();
    let mut locks = LockClient::new(etcd.0.clone());
    for micros in (0..400).map(|step| step * 10) {
        let again = locks.lock(LockRequest { name: "m".into(), lease: 1 });
        let leave = tokio::task::spawn_blocking(move || {
            std::thread::sleep(std::time::Duration::from_micros(micros))
        });
        tokio::select! {
            reply = again => drop(reply.unwrap()),
            _ = leave => {}
        }
    }
    assert_eq!(etcd.put("other", "").await, 3, "a key was deleted");
}
