//! A disk that takes nothing at all for a while, so that even the reserve is of no use.

use std::sync::Arc;

use etcd::wire::{DeleteRangeRequest, LeaseTimeToLiveRequest};
use lsm::{Db, Options};
use sealstone_client::{Grant, Reason, Right};
use server::EtcdSettings;
use simulator::{Disk, Fault, Files, Platform};
use tonic_health::pb::health_check_response::ServingStatus;

use crate::access::Site;
use crate::etcd_api::Etcd;
use crate::fixture::{Fixture, eventually, key, refusal};

pub async fn move_to_simulated_disk(fixture: &mut Fixture) -> Disk {
    let disk = Disk::new(Platform::Posix, 0, Files::new());
    let options = Options::default().memory_budget(8 << 20);
    fixture.stop().await;
    fixture.serve(Db::create_in(Arc::new(disk.clone()), &key(), options).unwrap());
    disk
}

#[tokio::test]
async fn a_grant_that_is_refused_leaves_the_rights_as_they_were() {
    let mut site = Site::new();
    let disk = move_to_simulated_disk(&mut site.fixture).await;
    let who = site.client_with(Right::Write, None, "").await;
    let owner = site.owner().await;
    let client = site.connect(&who).await;
    disk.plan(Fault::Full, 0);
    client.put("k", "v").await.unwrap_err();

    let grant = Grant { right: Right::Admin.into(), ..Grant::default() };
    assert_eq!(refusal(owner.grant(&who.certificate, "", grant).await), Reason::OutOfSpace);
    disk.mend();
    client.put("k", "v").await.unwrap();
    assert_eq!(refusal(client.create_keyspace("new").await), Reason::PermissionDenied);
}

#[tokio::test]
async fn a_large_delete_that_cannot_be_undone_yet_stays_unseen_and_stops_no_start() {
    let mut fixture = Fixture::new();
    fixture.etcd = Some(EtcdSettings::default());
    let disk = move_to_simulated_disk(&mut fixture).await;
    let mut etcd = Etcd(fixture.channel().await);
    let keys: Vec<_> = (0..3000).map(|number| format!("k{number:04}")).collect();
    etcd.grant(1, 600).await;
    etcd.put_all(&keys, b"v", 1).await;
    fixture.db().flush().and_then(|()| fixture.db().wait_for_compaction()).unwrap();

    // The delete is committed in pieces, each with one call to the disk, so this fails it midway.
    disk.plan(Fault::Full, 3);
    let before = fixture.db().stats().sequence;
    let all = DeleteRangeRequest { key: vec![0], range_end: vec![0], prev_kv: false };
    etcd.kv().delete_range(all).await.unwrap_err();
    assert!(fixture.db().stats().sequence > before, "no piece was committed");
    assert_eq!(etcd.count("k").await, 3000);

    drop(etcd);
    fixture.restart_without_closing().await;
    let mut etcd = Etcd(fixture.channel().await);
    assert_eq!(fixture.health("").await, ServingStatus::Serving);
    assert_eq!(etcd.count("k").await, 3000);
    assert_eq!(etcd.get("k0000", 0).await.unwrap().kvs[0].value, b"v");
    let mut watch = etcd.watch("k", |_| {}).await;
    let with_keys = LeaseTimeToLiveRequest { id: 1, keys: true };
    etcd.leases().lease_time_to_live(with_keys).await.unwrap_err();

    disk.mend();
    eventually("there is room", async || fixture.db().health().is_ok()).await;
    etcd.put("k-new", "v").await;
    assert_eq!(watch.next().await.events.len(), 1);
    assert_eq!(etcd.count("k").await, 3001);
    let lease = etcd.leases().lease_time_to_live(with_keys).await.unwrap();
    assert_eq!(lease.get_ref().keys.len(), 3000);
}
