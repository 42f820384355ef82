//! No client can stop the others, the owner or the store's own work.

mod greed;

use std::time::Duration;

use sealstone_client::{Client, Reason, Right, Scan, Transaction, TransactionOptions};
use tokio::task::JoinSet;

use self::greed::{Greed, Greedy};
use crate::access::Site;
use crate::etcd_api::Etcd;
use crate::fixture::{eventually, fill, refusal, soon};

const MEMORY: usize = 48 << 20;

/// Stalled calls end within seconds here, and a client may hold [`MEMORY`].
async fn site() -> Site {
    let mut site = Site::new();
    let limits = &mut site.fixture.limits;
    limits.memory = MEMORY;
    limits.leases = 500;
    limits.patience.reading = Duration::from_secs(4);
    limits.patience.crowded = Duration::from_secs(1);
    site.fixture.restart_with_etcd(Default::default()).await;
    site
}

/// One round of an ordinary application's calls, none of which may be refused.
async fn work_modestly(client: &Client, etcd: &mut Etcd, round: u32) {
    let value = vec![round as u8; 50_000];
    client.put("modest", &value).await.unwrap();
    assert!(client.get("modest").await.unwrap().unwrap() == value);
    let scanned = client.scan(Scan::prefix([0, 0]).limit(30)).await.unwrap().collect().await;
    assert_eq!(scanned.unwrap().len(), 30);
    for pessimistic in [false, true] {
        let tx =
            client.begin(TransactionOptions::default().pessimistic(pessimistic)).await.unwrap();
        tx.put("copy", tx.get("modest").await.unwrap().unwrap()).await.unwrap();
        tx.commit().await.unwrap();
    }
    let mut watch = etcd.watch("modest", |_| {}).await;
    let revision = etcd.put("modest", value).await;
    assert_eq!(watch.next().await.events[0].kv.as_ref().unwrap().mod_revision, revision);
}

#[test]
fn beside_greedy_clients_of_every_kind_a_modest_one_and_the_owner_are_served() {
    let first = std::env::var("FAIRNESS_SEED").map_or(0, |seed| seed.parse().unwrap());
    for seed in first..first + 2 {
        eprintln!("FAIRNESS_SEED={seed}");
        server::runtime().unwrap().block_on(run_beside_greed(seed));
    }
}

async fn run_beside_greed(seed: u64) {
    let mut random = fastrand::Rng::with_seed(seed);
    let site = site().await;
    let owner = site.owner().await;
    fill(&owner, 600, 10_000).await;
    owner.put("large", vec![0; 3 << 20]).await.unwrap();
    let modest = site.client_with(Right::Write, None, "").await;
    let client = site.connect(&modest).await;
    let mut etcd = Etcd(site.channel(Some(&modest)).await.unwrap());

    let mut kinds = Greed::ALL;
    random.shuffle(&mut kinds);
    let (stop, stopped) = tokio::sync::watch::channel(false);
    let mut running = JoinSet::new();
    let mut identities = Vec::new();
    for kind in kinds {
        let who = site.client_with(Right::Write, None, "").await;
        let greedy = Greedy::new(&site, &who, random.fork()).await;
        running.spawn(greedy.run(kind, stopped.clone()));
        identities.push(who);
        soon("the modest client is served", work_modestly(&client, &mut etcd, 0)).await;
    }

    etcd.grant(1, 3).await;
    etcd.put_with_lease("leased", "", 1).await;
    let mut round = 0;
    eventually("memory runs short, and the lease expires", async || {
        round += 1;
        work_modestly(&client, &mut etcd, round).await;
        site.client_with(Right::Read, None, "").await;
        assert!(site.fixture.metric("traffic_bytes").await < 2 * MEMORY);
        site.fixture.metric("memory_shortages_total").await > 50 && etcd.count("leased").await == 0
    })
    .await;

    // The greedy clients keep their connections and all that they have opened, and do nothing more.
    stop.send(true).unwrap();
    let idle = soon("the greedy go idle", running.join_all()).await;
    let streams: usize = idle.iter().map(Greedy::open_watches).sum();
    site.fixture.memory_falls_to(streams * (16 << 10) + (1 << 20)).await;
    client.put("largest", vec![0; lsm::MAX_VALUE_LEN]).await.unwrap();
    for who in &identities {
        owner.revoke(&who.certificate).await.unwrap();
    }
    let leases = async || etcd.leases().lease_leases(etcd::wire::LeaseLeasesRequest {}).await;
    eventually("all leases expire", async || leases().await.unwrap().get_ref().leases.is_empty())
        .await;
    assert_eq!(site.fixture.metric("chore_failures_total").await, 0);
    drop(idle);
    site.fixture.memory_falls_to(0).await;
}

/// Opens transactions that each `hold` something, until one is refused.
async fn open_all(
    client: &Client,
    pessimistic: bool,
    hold: impl AsyncFn(&Transaction, usize) -> sealstone_client::Result<()>,
) -> (Vec<Transaction>, String) {
    let options = TransactionOptions::default().pessimistic(pessimistic);
    let mut open = Vec::new();
    loop {
        let opened = async {
            let tx = client.begin(options.idle_timeout(Duration::from_secs(300))).await?;
            hold(&tx, open.len()).await.map(|()| tx)
        };
        match opened.await {
            Ok(tx) => open.push(tx),
            Err(error) => {
                assert_eq!(error.reason(), Some(Reason::Busy), "{error}");
                return (open, error.to_string());
            }
        }
    }
}

#[tokio::test]
async fn a_reader_that_takes_all_it_can_does_not_keep_the_owner_from_revoking_it() {
    let site = site().await;
    let who = site.client_with(Right::Read, None, "r").await;
    let reader = site.connect(&who).await;
    let (large, refused) = open_all(&reader, false, async |tx, _| {
        for key in 0..50 {
            tx.get(format!("r{key}{}", "k".repeat(60_000))).await?;
        }
        Ok(())
    })
    .await;
    assert!(large.len() > 10 && refused.contains("too many bytes"), "{refused}");
    let _small = open_all(&reader, false, async |_, _| Ok(())).await;

    site.owner().await.revoke(&who.certificate).await.unwrap();
    drop(large);
    eventually("it is told", async || refusal(reader.get("r").await) == Reason::PermissionDenied)
        .await;
}

#[tokio::test]
async fn a_client_that_has_all_its_slots_leaves_some_for_the_next() {
    let site = Site::new();
    let greedy = site.connect(&site.client_with(Right::Write, None, "").await).await;
    let next = site.connect(&site.client_with(Right::Write, None, "").await).await;
    for (pessimistic, most, what) in [(true, 32, "pessimistic"), (false, 1024, "open")] {
        let (open, refused) = open_all(&greedy, pessimistic, async |_, _| Ok(())).await;
        // The pessimistic transactions of the first round may not all have ended yet.
        assert!((most - 33..=most).contains(&(open.len() as i32)), "{}", open.len());
        assert!(refused.contains(&format!("too many {what} transactions")), "{refused}");
        next.begin(TransactionOptions::default().pessimistic(pessimistic)).await.unwrap();
    }
}

#[tokio::test]
async fn prepared_transactions_are_shared_out_across_a_restart_too() {
    let mut site = Site::new();
    let restart = async |site: &mut Site| {
        site.fixture.stop().await;
        let db = site.fixture.open("live", lsm::Options::default().memory_budget(8 << 20));
        site.fixture.serve(db);
    };
    restart(&mut site).await;
    let greedy = site.client_with(Right::Write, None, "").await;
    let next = site.client_with(Right::Write, None, "").await;
    let prepare = async |client: &Client, name: &str| {
        let tx = client.begin(TransactionOptions::default()).await?;
        tx.put(format!("{name}{}", "k".repeat(60_000)), "").await?;
        tx.prepare(name).await
    };
    let client = site.connect(&greedy).await;
    let mut count = 0;
    while prepare(&client, &count.to_string()).await.is_ok() {
        count += 1;
    }
    assert!((20..30).contains(&count), "{count}");

    restart(&mut site).await;
    let client = site.connect(&greedy).await;
    let refused = prepare(&client, "more").await.unwrap_err().to_string();
    assert!(refused.contains("too many bytes in prepared transactions"), "{refused}");
    client.rollback_prepared("0").await.unwrap();
    prepare(&client, "more").await.unwrap();
    let tx = site.connect(&next).await.begin(TransactionOptions::default()).await.unwrap();
    tx.prepare("small").await.unwrap();
}

/// A write waits for a lock here for longer than any test runs.
async fn patient_site() -> Site {
    let mut site = Site::new();
    site.fixture.stop().await;
    let patient = lsm::Options::default().lock_timeout(Duration::from_secs(600));
    site.fixture.serve(site.fixture.open("live", patient));
    site
}

/// Sends more puts of a locked `key` than the server has threads, and waits until all arrive.
async fn queue_puts(
    site: &Site,
    client: &Client,
    key: &'static str,
) -> JoinSet<sealstone_client::Result<()>> {
    let mut waiting = JoinSet::new();
    for _ in 0..200 {
        let client = client.clone();
        waiting.spawn(async move { client.put(key, "").await.map(drop) });
    }
    let have_arrived = async || site.fixture.metric("traffic_bytes").await >= 200 * (12 << 10);
    eventually("all have arrived", have_arrived).await;
    waiting
}

#[tokio::test]
async fn writes_that_wait_for_a_lock_leave_threads_for_other_clients() {
    let site = patient_site().await;
    let greedy = site.connect(&site.client_with(Right::Write, None, "").await).await;
    let next = site.connect(&site.client_with(Right::Write, None, "").await).await;
    let options = TransactionOptions::default().pessimistic(true);
    let lock = greedy.begin(options.idle_timeout(Duration::from_secs(300))).await.unwrap();
    lock.get("locked").await.unwrap();

    let waiting = queue_puts(&site, &greedy, "locked").await;
    soon("another client writes", next.put("free", "")).await.unwrap();
    soon("the owner grants", site.client_with(Right::Read, None, "")).await;
    lock.rollback().await;
    assert!(waiting.join_all().await.iter().all(Result::is_ok));
}

#[tokio::test]
async fn a_prepare_that_holds_its_locks_does_not_queue_behind_the_writes_that_wait_for_them() {
    let site = patient_site().await;
    let client = site.connect(&site.client_with(Right::Write, None, "").await).await;
    let locking = TransactionOptions::default().pessimistic(true);
    let obstacle = client.begin(locking.idle_timeout(Duration::from_secs(300))).await.unwrap();
    obstacle.get("b").await.unwrap();

    // The prepare locks "a", and then waits for "b" until writes to "a" have asked for all threads.
    let options = TransactionOptions::default().lock_timeout(Duration::from_secs(60));
    let tx = client.begin(options).await.unwrap();
    tx.put("a", "").await.unwrap();
    tx.put("b", "").await.unwrap();
    let prepared = tokio::spawn(tx.prepare("name"));
    eventually("the prepare has its first lock", async || {
        let probe = client.begin(locking.lock_timeout(Duration::ZERO)).await.unwrap();
        let is_locked = probe.get("a").await.is_err();
        probe.rollback().await;
        is_locked
    })
    .await;
    let waiting = queue_puts(&site, &client, "a").await;

    obstacle.rollback().await;
    soon("the prepare ends", prepared).await.unwrap().unwrap();
    client.commit_prepared("name").await.unwrap();
    assert!(waiting.join_all().await.iter().all(Result::is_ok));
}

#[tokio::test]
async fn peers_that_never_finish_their_handshake_give_way_to_the_owner() {
    let mut site = Site::new();
    site.fixture.limits.open_files = 240;
    site.fixture.restart_with_etcd(Default::default()).await;
    let mut silent = Vec::new();
    for _ in 0..100 {
        silent.push(tokio::net::TcpStream::connect(site.fixture.address).await.unwrap());
    }
    site.owner().await.put("k", "v").await.unwrap();
    // The owner got in by displacing the oldest silent peer. Had it waited for their timeouts, the
    // sixtieth would be closed too.
    let is_open = |at: usize| silent[at].try_read(&mut [0]).is_err();
    assert!(!is_open(0) && is_open(59));
}
