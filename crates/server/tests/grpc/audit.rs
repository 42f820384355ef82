//! What the audit trail records. A cluster passes the same scenarios.

use std::time::UNIX_EPOCH;

use etcd::wire::{self, auth_client::AuthClient};
use futures_util::future::join_all;
use owner::Identity;
use sealstone_client::{
    AuditEntry, AuditFilter, AuditKeys, AuditLevel, AuditResult, AuditRule, AuditTrail, Batch,
    Client, KeyRange, Reason, Right, Scan, TransactionOptions,
};
use simulator::Fault;

use crate::access::Site;
use crate::access::exact::grant;
use crate::etcd_api::Etcd;
use crate::etcd_auth;
use crate::fixture::{Fixture, eventually, refusal};
use crate::no_room::move_to_simulated_disk;

pub fn rule(level: AuditLevel, prefix: &str) -> AuditRule {
    AuditRule { level: level.into(), keyspace: None, prefix: prefix.into() }
}

pub async fn read_on(trail: &mut AuditTrail) -> Vec<AuditEntry> {
    let mut entries = Vec::new();
    while let page = trail.next_page().await.unwrap()
        && !page.is_empty()
    {
        entries.extend(page);
    }
    entries
}

/// The entries since the last call, each as who, result, action, keyspace, keys and detail.
pub async fn news(trail: &mut AuditTrail) -> Vec<String> {
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    let line = |entry: AuditEntry| {
        let (actor, event) = (entry.actor.unwrap(), entry.event.unwrap());
        let keys = match &event.keys {
            Some(AuditKeys::Key(key)) => text(key),
            Some(AuditKeys::Prefix(prefix)) => text(prefix) + "*",
            Some(AuditKeys::Range(it)) => text(&it.start) + ".." + &text(it.end()),
            None => String::new(),
        };
        let result = format!("{:?}", event.result()).replace("Done", "");
        let keyspace = event.keyspace().replace("default", "");
        let words = [actor.name, actor.user, result, event.action, keyspace, keys, event.detail];
        let is_id = |word: &&str| word.len() == 32;
        Vec::from_iter(words.join(" ").split_whitespace().filter(|it| !is_id(it))).join(" ")
    };
    read_on(trail).await.into_iter().map(line).collect()
}

/// Shards keep their own entries, so those of one call may come in any order.
pub async fn assert_news(trail: &mut AuditTrail, expected: &[&str]) {
    let (mut found, mut expected) = (news(trail).await, expected.to_vec());
    found.sort();
    expected.sort_unstable();
    assert_eq!(found, expected);
}

/// In a cluster, the keys under `r/` are in another shard than those under `w/`.
pub async fn native_calls(owner: &Client, who: &Identity, app: &Client) {
    let trail = &mut owner.audit_trail(AuditFilter::default());
    read_on(trail).await;
    owner.grant(&who.certificate, "", grant(Right::Write, "")).await.unwrap();
    owner.set_audit_rule(rule(AuditLevel::Writes, "w/")).await.unwrap();
    owner.set_audit_rule(rule(AuditLevel::ReadsAndWrites, "r/")).await.unwrap();
    owner.create_keyspace("extra").await.unwrap();
    owner.drop_keyspace("extra").await.unwrap();
    let expected = [
        "owner grant-access * write to app",
        "owner set-audit-rule w/* writes",
        "owner set-audit-rule r/* reads and writes",
        "owner create-keyspace extra",
        "owner drop-keyspace extra",
    ];
    assert_news(trail, &expected).await;

    let started = UNIX_EPOCH.elapsed().unwrap().as_micros() as u64;
    for key in ["free", "r/1", "w/1"] {
        app.put(key, "secret value").await.unwrap();
        app.get(key).await.unwrap();
        app.scan(Scan::prefix(key)).await.unwrap().collect().await.unwrap();
    }
    app.multi_get(["free", "r/2", "r/3", "w/2"]).await.unwrap();
    app.delete_range(KeyRange::new("w".."w/5")).await.unwrap();
    let expected = [
        "app put r/1",
        "app get r/1",
        "app scan r/1*",
        "app put w/1",
        "app get r/2",
        "app get r/3",
        "app delete-range w..w/5",
    ];
    assert_news(trail, &expected).await;

    // A repeat changes nothing, and so has no entry.
    for _ in 0..2 {
        let mut batch = Batch::new();
        batch.put("r/4", "secret value").put("free", "v").delete("w/4");
        app.write_once(batch, "id").await.unwrap();
    }
    assert_news(trail, &["app put r/4", "app delete w/4"]).await;
    for key in ["r/5", "w/5", "r/5", "w/5"] {
        drop(app.compare_and_swap(key, None, Some(b"secret value")).await.unwrap());
    }
    assert_news(trail, &["app get r/5", "app put r/5", "app put w/5", "app get r/5"]).await;

    for is_pessimistic in [false, true] {
        let begin = async || {
            let tx =
                app.begin(TransactionOptions::default().pessimistic(is_pessimistic)).await.unwrap();
            tx.get("r/6").await.unwrap();
            tx.put("r/7", "secret value").await.unwrap();
            tx.delete("w/7").await.unwrap();
            tx
        };
        let (read, written) = (["app get r/6"], ["app put r/7", "app delete w/7"]);
        let tx = begin().await;
        assert_news(trail, &read).await;
        tx.commit().await.unwrap();
        assert_news(trail, &written).await;
        begin().await.prepare("name").await.unwrap();
        app.rollback_prepared("name").await.unwrap();
        assert_news(trail, &read).await;
        begin().await.prepare("name").await.unwrap();
        assert_news(trail, &read).await;
        app.commit_prepared("name").await.unwrap();
        assert_news(trail, &written).await;
    }

    // The value is found too large only because the key is absent, as expected.
    let too_large = vec![0; lsm::MAX_VALUE_LEN + 1];
    let swap = owner.compare_and_swap("r/8", None, Some(&too_large)).await;
    assert_eq!(refusal(swap), Reason::LimitExceeded);
    let tx = app.begin(TransactionOptions::default()).await.unwrap();
    tx.put("r/8", "secret value").await.unwrap();
    tx.put("w/8", "secret value").await.unwrap();
    tx.prepare("name").await.unwrap();
    owner.commit_prepared(&owner.prepared().await.unwrap()[0]).await.unwrap();
    let expected = ["owner get r/8", "owner put r/8 prepared by", "owner put w/8 prepared by"];
    assert_news(trail, &expected).await;

    owner.grant(&who.certificate, "", grant(Right::Read, "w/")).await.unwrap();
    owner.revoke_grant(&who.certificate, grant(Right::Write, "")).await.unwrap();
    owner.export().await.unwrap();
    app.get("r/1").await.unwrap_err();
    app.put("w/1", "secret value").await.unwrap_err();
    app.access().await.unwrap_err();
    owner.revoke(&who.certificate).await.unwrap();
    let expected = [
        "owner grant-access w/* read to app",
        "owner revoke-grant * write from",
        "owner Begun backup",
        "app Refused get r/1",
        "app Refused batch",
        "app Refused list-access",
        "owner revoke-access all from",
    ];
    assert_news(trail, &expected).await;

    let matching = async |filter| read_on(&mut owner.audit_trail(filter)).await;
    let all = matching(AuditFilter::default()).await;
    assert!(
        !format!("{all:?}").contains(format!("{:?}", b"secret value").trim_matches(['[', ']']))
    );
    let is_recent = |it: &&AuditEntry| it.time_micros >= started;
    let of_app = all.iter().find(is_recent).unwrap().actor.clone().unwrap();
    let any = AuditFilter::default;
    let counts = [
        (AuditFilter { client: Some("app".into()), ..any() }, 30),
        (AuditFilter { client: Some(of_app.client), action: Some("delete".into()), ..any() }, 5),
        (AuditFilter { keyspace: Some("extra".into()), ..any() }, 2),
        (AuditFilter { prefix: Some("r/5".into()), client: Some("app".into()), ..any() }, 3),
        (AuditFilter { result: Some(AuditResult::Refused.into()), ..any() }, 3),
        (AuditFilter { since_micros: Some(started), ..any() }, 37),
        (AuditFilter { until_micros: Some(started), ..any() }, all.len() - 37),
    ];
    for (filter, count) in counts {
        assert_eq!(matching(filter.clone()).await.len(), count, "{filter:?}");
    }

    let last = all.last().unwrap().id;
    owner.trim_audit(last).await.unwrap();
    let mut left = news(&mut owner.audit_trail(any())).await;
    left.dedup();
    assert_eq!(
        left,
        ["owner revoke-access all from".into(), format!("owner trim-audit before {last}")]
    );
}

pub async fn etcd_calls(owner: &Client, mut etcd: Etcd) {
    let mut early = etcd.watch("r/", |_| {}).await;
    let on_etcd =
        |level, prefix| AuditRule { keyspace: Some(".etcd".into()), ..rule(level, prefix) };
    owner.set_audit_rule(on_etcd(AuditLevel::Writes, "w/")).await.unwrap();
    owner.set_audit_rule(on_etcd(AuditLevel::ReadsAndWrites, "r/")).await.unwrap();
    let trail = &mut owner.audit_trail(AuditFilter::default());
    read_on(trail).await;

    etcd.grant(1, 600).await;
    for key in ["free", "r/1", "w/1"] {
        etcd.put_with_lease(key, "v", 1).await;
        etcd.get(key, 0).await.unwrap();
    }
    early.next().await;
    let expected = [
        "owner put .etcd r/1",
        "owner get .etcd r/1",
        "owner put .etcd w/1",
        "owner watch .etcd r/..r/~",
    ];
    assert_news(trail, &expected).await;
    etcd.count("r/").await;
    etcd.watch("r/2", |_| {}).await;
    assert_news(trail, &["owner scan .etcd r/..r/~", "owner watch .etcd r/2..r/2~"]).await;

    // Its comparison fails, so this writes nothing, and yet tells of a key.
    let put = wire::request_op::Request::RequestPut(wire::PutRequest {
        key: "w/2".into(),
        ..Default::default()
    });
    let txn = wire::TxnRequest {
        compare: vec![wire::Compare { key: "r/1".into(), ..Default::default() }],
        success: vec![wire::RequestOp { request: Some(put) }],
        failure: Vec::new(),
    };
    assert!(!etcd.kv().txn(txn.clone()).await.unwrap().into_inner().succeeded);
    etcd.leases().lease_revoke(wire::LeaseRevokeRequest { id: 1 }).await.unwrap();
    early.next().await;
    let expected = ["owner get .etcd r/1", "owner delete .etcd r/1", "owner delete .etcd w/1"];
    assert_news(trail, &expected).await;

    // An error from one branch tells as much as an answer, whether or not the other would write.
    let future =
        wire::RangeRequest { key: "free".into(), revision: i64::MAX, ..Default::default() };
    let failure =
        vec![wire::RequestOp { request: Some(wire::request_op::Request::RequestRange(future)) }];
    let is_there = wire::Compare { result: 1, ..txn.compare[0].clone() };
    for success in [Vec::new(), txn.success] {
        let txn =
            wire::TxnRequest { compare: vec![is_there.clone()], success, failure: failure.clone() };
        assert_eq!(etcd.kv().txn(txn).await.unwrap_err().code(), tonic::Code::OutOfRange);
        assert_news(trail, &["owner get .etcd r/1"]).await;
    }

    etcd_auth::add_user(&etcd.0, "ada", &[("w/", "w0")]).await;
    let expected = [
        "owner user-add ada",
        "owner role-add ada",
        "owner user-grant-role ada to ada",
        "owner role-grant-permission .etcd w/* readwrite to ada",
    ];
    assert_news(trail, &expected).await;
    etcd_auth::enable(&etcd.0).await;
    assert_eq!(news(trail).await.last().unwrap(), "owner auth-enable");
    let token = etcd_auth::log_in(&etcd.0, "ada").await;
    for key in ["w/3", "r/3"] {
        etcd_auth::put(&etcd, &token, key, 0).await;
    }
    let guess = wire::AuthenticateRequest { name: "root".into(), password: "guess".into() };
    AuthClient::new(etcd.0.clone()).authenticate(guess).await.unwrap_err();
    let expected = [
        "owner ada put .etcd w/3",
        "owner Refused put .etcd r/3 user ada",
        "owner Refused authenticate user root",
    ];
    assert_news(trail, &expected).await;
    assert!(etcd.watch("w/", |_| {}).await.created.canceled);
    let is_recorded =
        async || news(trail).await == ["owner owner Refused watch .etcd w/..w/~ user owner"];
    eventually("the watch's refusal is recorded", is_recorded).await;
}

#[tokio::test]
async fn native_calls_have_their_entries() {
    let site = Site::new();
    let who = site.authority.issue_client("app").unwrap();
    native_calls(&site.owner().await, &who, &site.connect(&who).await).await;
}

#[tokio::test]
async fn etcds_calls_have_their_entries() {
    let mut site = Site::new();
    site.fixture.restart_with_etcd(Default::default()).await;
    let etcd = Etcd(site.channel(Some(&site.authority.owner)).await.unwrap());
    etcd_calls(&site.owner().await, etcd).await;
}

#[tokio::test]
async fn an_admin_may_have_more_recorded_and_not_less() {
    let site = Site::new();
    let admin = site.connect(&site.client_with(Right::Admin, None, "").await).await;
    for level in [AuditLevel::Writes, AuditLevel::ReadsAndWrites] {
        admin.set_audit_rule(rule(level, "p")).await.unwrap();
    }
    for level in [AuditLevel::Writes, AuditLevel::Off] {
        assert_eq!(refusal(admin.set_audit_rule(rule(level, "p")).await), Reason::PermissionDenied);
    }
    assert_eq!(admin.audit_rules().await.unwrap(), [rule(AuditLevel::ReadsAndWrites, "p")]);
    site.owner().await.set_audit_rule(rule(AuditLevel::Off, "p")).await.unwrap();
    assert_eq!(admin.audit_rules().await.unwrap(), []);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_follower_misses_no_entry_of_writers_that_overlap() {
    let fixture = Fixture::new();
    let client = fixture.client().await;
    client.set_audit_rule(rule(AuditLevel::Writes, "")).await.unwrap();
    let trail =
        &mut client.audit_trail(AuditFilter { action: Some("put".into()), ..Default::default() });
    let write = async |writer| {
        for number in 0..40 {
            client.put([writer, number], "v").await.unwrap();
        }
    };
    let (mut writers, mut seen) = (std::pin::pin!(join_all((0..16).map(write))), 0);
    loop {
        tokio::select! {
            _ = &mut writers => break,
            page = trail.next_page() => seen += page.unwrap().len(),
        }
    }
    assert_eq!(seen + read_on(trail).await.len(), 16 * 40);
}

#[tokio::test]
async fn a_rollback_of_an_entry_shows_to_whoever_has_read() {
    let mut fixture = Fixture::new();
    fixture.client().await.set_audit_rule(rule(AuditLevel::ReadsAndWrites, "")).await.unwrap();
    fixture.stop().await;
    fixture.copy("live", "before");
    fixture.start("live");
    let reader = fixture.client().await;
    reader.get("k").await.unwrap();
    fixture.stop().await;
    fixture.start("before");
    let is_refused = async || reader.get("k").await.is_err_and(|it| it.reason().is_some());
    eventually("the reader reaches the server", is_refused).await;
    assert!(matches!(refusal(reader.get("k").await), Reason::RolledBack | Reason::Forked));
}

#[tokio::test]
async fn with_witnesses_even_a_local_reads_entry_is_stable() {
    let mut fixture = Fixture::new();
    fixture.restart_with_witness().await;
    let client = fixture.client().await.freshness(sealstone_client::Freshness::Local);
    client.set_audit_rule(rule(AuditLevel::ReadsAndWrites, "r/")).await.unwrap();
    client.get("r/1").await.unwrap();
    let stats = fixture.db().stats();
    assert_eq!(stats.stable_sequence, stats.sequence);
    std::fs::rename(fixture.path("trusted"), fixture.path("away")).unwrap();
    assert_eq!(refusal(client.get("r/1").await), Reason::NoQuorum);
    client.get("free").await.unwrap();
}

#[tokio::test]
async fn what_cannot_be_recorded_is_not_read_and_refusals_and_backups_wait_for_their_entries() {
    let mut site = Site::new();
    let disk = move_to_simulated_disk(&mut site.fixture).await;
    let (owner, stranger) = (site.owner().await, site.authority.issue_client("stranger").unwrap());
    owner.set_audit_rule(rule(AuditLevel::ReadsAndWrites, "r/")).await.unwrap();
    let trail = &mut owner.audit_trail(AuditFilter::default());
    read_on(trail).await;
    site.fixture.db().flush().unwrap();

    disk.plan(Fault::Full, 0);
    owner.put("k", "v").await.unwrap_err();
    assert_eq!(refusal(owner.get("r/1").await), Reason::OutOfSpace);
    owner.get("free").await.unwrap();
    assert_eq!(refusal(site.connect(&stranger).await.get("r/1").await), Reason::PermissionDenied);
    for _ in 0..3 {
        owner.export().await.unwrap();
    }
    assert_news(trail, &[]).await;
    assert_eq!(site.fixture.metric("audit_backlog").await, 2);
    disk.mend();
    owner.put("k", "v").await.unwrap();
    let mut counts = Vec::new();
    let are_recorded = async || {
        counts.extend(
            read_on(trail)
                .await
                .into_iter()
                .flat_map(|it| it.event)
                .map(|it| (it.action, it.count)),
        );
        counts.len() == 2
    };
    eventually("both are recorded", are_recorded).await;
    assert_eq!(counts, [("backup".into(), 3), ("get".into(), 0)]);
}

#[tokio::test]
async fn the_bounds_of_a_scan_make_no_entry_larger_than_keys_can() {
    let fixture = Fixture::new();
    let client = fixture.client().await;
    client.set_audit_rule(rule(AuditLevel::ReadsAndWrites, "")).await.unwrap();
    let [start, end] = ["r/1", "r/2"].map(|it| it.to_owned() + &"k".repeat(1 << 20));
    client.scan(Scan::range(KeyRange::new(start..end))).await.unwrap();
    assert_eq!(news(&mut client.audit_trail(AuditFilter::default())).await[1], "scan r/*");
}

#[tokio::test]
async fn a_swap_that_matches_and_then_waits_in_vain_for_the_lock_is_a_read() {
    let site = Site::new();
    let owner = site.owner().await;
    owner.set_audit_rule(rule(AuditLevel::ReadsAndWrites, "r/")).await.unwrap();
    let tx = owner.begin(TransactionOptions::default().pessimistic(true)).await.unwrap();
    tx.put("r/1", "held").await.unwrap();
    let trail = &mut owner.audit_trail(AuditFilter::default());
    read_on(trail).await;
    assert_eq!(refusal(owner.compare_and_swap("r/1", None, Some(b"v")).await), Reason::LockTimeout);
    assert_news(trail, &["owner get r/1"]).await;
}
