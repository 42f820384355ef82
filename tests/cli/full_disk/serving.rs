//! A server whose disk fills while it runs.

use sealstone_client::{Batch, KeyRange, Reason, Swap};
use tonic::transport::Channel;
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::{HealthCheckRequest, health_client::HealthClient};

use super::{FULL, Site, check, connect, eventually, fill, key};
use crate::support::{Server, Workload};

#[test]
fn a_server_whose_disk_fills_keeps_reading_and_loses_nothing() {
    let Some(site) = Site::new() else { return };
    let mut workload = Workload::new();

    // The space runs out in the log, in a flush or in a compaction, depending on how much is left.
    for free_kib in [0, 100, 1500, 3000, 5000] {
        let server = site.serve("");
        workload.check(&server);
        site.leave_free(free_kib << 10);
        let failures = workload.write(&server.url, 0, || {});
        assert!(!failures.is_empty(), "{free_kib} KiB did not fill");
        for failure in failures {
            assert_eq!(failure.reason(), Some(Reason::OutOfSpace), "{failure}");
        }
        workload.check_running(&server);
        server.kill();

        site.store().run("verify").ok();
        site.free_the_disk();
    }

    let server = site.serve("");
    workload.check(&server);
    let failures = workload.write(&server.url, 0, || {});
    assert!(failures.is_empty(), "{failures:?}");
    workload.check(&server);
}

#[tokio::test]
async fn a_full_server_refuses_new_data_by_name_and_does_all_else() {
    let Some(site) = Site::new() else { return };
    let server = site.serve("");
    let client = connect(&server).await;
    let remote = site.sandbox.remote(&server);
    let spare = client.create_keyspace("spare").await.unwrap();
    for key in ["a", "b", "c", "d", "e", "f"] {
        spare.put(key, "v").await.unwrap();
    }
    site.leave_free(8 << 20);
    let count = fill(&client, 0).await;

    remote.run("put k v").fails(6, FULL);
    let mut runs = 0;
    let refused = client.transact(|tx| {
        runs += 1;
        async move { tx.put("k", "v").await }
    });
    assert_eq!(refused.await.unwrap_err().reason(), Some(Reason::OutOfSpace));
    assert_eq!(runs, 1);

    spare.delete("a").await.unwrap();
    spare.delete_range(KeyRange::prefix("b")).await.unwrap();
    assert!(matches!(spare.compare_and_swap("c", Some(b"v"), None).await, Ok(Swap::Done(_))));
    let mut batch = Batch::new();
    batch.delete("d");
    spare.write_once(batch, "once").await.unwrap();
    spare.transact(|tx| async move { tx.get("e").await.and(tx.delete("e").await) }).await.unwrap();
    assert_eq!(remote.run("scan --keyspace spare").ok(), "f\tv\n");
    for command in
        ["keyspace drop spare", "heartbeat", "backup --to elsewhere", "compact", "verify"]
    {
        remote.run(command).ok();
    }
    check(&client, count).await;
    server.stop("TERM");

    let restored = "--dir restored --key-file key";
    site.sandbox.store(restored).run("restore --from elsewhere").ok();
    check(&connect(&site.sandbox.serve(restored)).await, count).await;
}

async fn serves(server: &Server, service: &str) -> bool {
    let channel = Channel::from_shared(server.url.clone()).unwrap().connect_lazy();
    let reply =
        HealthClient::new(channel).check(HealthCheckRequest { service: service.into() }).await;
    reply.unwrap().get_ref().status() == ServingStatus::Serving
}

#[tokio::test]
async fn health_and_metrics_show_a_full_disk_and_come_back_once_it_is_freed() {
    const SERVICE: &str = "sealstone.v1.Store";
    let Some(site) = Site::new() else { return };
    let server = site.serve("");
    let client = connect(&server).await;
    let stat = |name: &str| {
        let stats = site.sandbox.remote(&server).run("stats").ok();
        stats.lines().find_map(|line| Some(line.strip_prefix(name)?.trim().to_owned()))
    };
    let mut count = 0;
    for _ in 0..2 {
        assert_eq!([site.metric("healthy"), site.metric("out_of_space")], [1, 0]);
        assert!(site.metric("reserve_bytes") > 0 && stat("reserve_bytes").unwrap() != "0");
        assert_eq!((stat("out_of_space").unwrap().as_str(), stat("fault")), ("false", None));
        assert!(site.http("/healthz").ends_with("serving\n"));

        site.leave_free(1 << 20);
        count = fill(&client, count).await;
        assert_eq!([site.metric("healthy"), site.metric("out_of_space")], [0, 1]);
        assert_eq!(stat("out_of_space").unwrap(), "true");
        assert!(stat("fault").unwrap().contains(FULL));
        let liveness = site.http("/healthz");
        assert!(liveness.contains(" 200 OK") && liveness.ends_with("out of space\n"));
        assert!(serves(&server, "").await && !serves(&server, SERVICE).await);

        site.free_the_disk();
        eventually("the store serves", async || serves(&server, SERVICE).await).await;
    }
    check(&client, count).await;
    server.stop("TERM");
}

#[tokio::test]
async fn a_server_that_has_filled_its_disk_comes_back_by_deleting_and_by_dropping() {
    let Some(site) = Site::new() else { return };
    let server = site.serve("");
    let client = connect(&server).await;
    site.leave_free(24 << 20);
    let mut counts = Vec::new();
    for way in ["range", "keys", "drop"] {
        let big = client.create_keyspace("big").await.unwrap();
        let count = fill(&big, 0).await;
        check(&big, count).await;
        counts.push(count);
        match way {
            "range" => _ = big.delete_range(KeyRange::prefix("")).await.unwrap(),
            "drop" => _ = client.drop_keyspace("big").await.unwrap(),
            _ => {
                for first in (0..count).step_by(10) {
                    let mut batch = Batch::new();
                    (first..first + 10).for_each(|number| _ = batch.delete(key(number)));
                    big.write(batch).await.unwrap();
                }
                // The store may find room before the last deletes. Those then wait in the MemTable,
                // as they do in any store that has room.
                site.has_room_again().await;
                site.sandbox.remote(&server).run("compact").ok();
            }
        }
        let is_freed = async || site.metric("table_bytes") < 4 << 20;
        eventually(&format!("the disk is freed after: {way}"), is_freed).await;
        site.has_room_again().await;
    }
    assert!(counts.iter().all(|&count| count > 1500), "{counts:?}");
    client.put("k", "v").await.unwrap();
    server.stop("TERM");
}
