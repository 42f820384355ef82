//! Moving in by a snapshot of etcd, and the sealed snapshots of a Sealstone server.

use std::fs;

use etcd::wire::{kv_client::KvClient, lease_client::LeaseClient, watch_client::WatchClient};
use etcd::wire::{maintenance_client::MaintenanceClient, watch_request::Request, *};
use fastrand::Rng;

use super::etcdctl::{ETCDCTL, etcdctl};
use super::{Site, channel, requests::Random};
use crate::cluster::Cluster;
use crate::support::{Etcd, Sandbox, has};

/// Makes a history with leases, large values, many pages and a compaction. Returns the compacted
/// revision and the newest.
async fn fill(url: &str, seed: u64) -> (i64, i64) {
    let (mut kv, mut leases) = (KvClient::new(channel(url)), LeaseClient::new(channel(url)));
    let mut random = Random { rng: Rng::with_seed(seed), revision: 1 };
    let mut compacted = 0;
    for step in 0..900 {
        let id = random.lease();
        let header = match random.rng.u8(..20) {
            0 => leases
                .lease_revoke(LeaseRevokeRequest { id })
                .await
                .map(|it| it.into_inner().header),
            1..4 => leases
                .lease_grant(LeaseGrantRequest { id, ttl: 3600 })
                .await
                .map(|it| it.into_inner().header),
            4..6 => kv.delete_range(random.delete()).await.map(|it| it.into_inner().header),
            6..10 => kv.txn(several_writes(&mut random)).await.map(|it| it.into_inner().header),
            _ => {
                let len = if random.one_in(40) { 30_000 } else { 900 };
                let value = vec![random.rng.u8(..); random.rng.usize(..len)];
                kv.put(PutRequest { value, ignore_value: false, ..random.put() })
                    .await
                    .map(|it| it.into_inner().header)
            }
        };
        assert!(header.as_ref().err().is_none_or(|it| it.message().starts_with("etcdserver: ")));
        random.revision = header.map_or(random.revision, |it| it.unwrap().revision);
        if step == 300 {
            compacted = random.revision;
            kv.compact(CompactionRequest { revision: compacted, physical: true }).await.unwrap();
        }
    }
    (compacted, random.revision)
}

/// Some of the other random transactions make etcd 3.4 panic.
fn several_writes(random: &mut Random) -> TxnRequest {
    let write = |_| match random.rng.bool() {
        true => request_op::Request::RequestPut(PutRequest {
            key: random.put().key,
            ..Default::default()
        }),
        false => request_op::Request::RequestDeleteRange(DeleteRangeRequest {
            range_end: vec![],
            ..random.delete()
        }),
    };
    let success = (0..3).map(write).map(|it| RequestOp { request: Some(it) }).collect();
    TxnRequest { success, ..Default::default() }
}

/// All that a client can learn of the history: each revision, the events, the leases and the hash.
async fn history(url: &str, (compacted, newest): (i64, i64), with_hash: bool) -> Vec<String> {
    let (mut kv, mut leases) = (KvClient::new(channel(url)), LeaseClient::new(channel(url)));
    let mut found = Vec::new();
    for revision in compacted - 1..=newest + 1 {
        let all = RangeRequest { key: vec![0], range_end: vec![0], revision, ..Default::default() };
        let reply =
            kv.range(all).await.map(|it| it.into_inner()).map_err(|it| it.message().to_owned());
        found.push(format!(
            "{revision}: {:?}",
            reply.map(|it| (it.header.unwrap().revision, it.kvs))
        ));
    }
    let create = WatchCreateRequest {
        key: vec![0],
        range_end: vec![0],
        start_revision: compacted + 1,
        prev_kv: true,
        ..Default::default()
    };
    let request =
        tokio_stream::once(WatchRequest { request: Some(Request::CreateRequest(create)) });
    let mut replies = WatchClient::new(channel(url)).watch(request).await.unwrap().into_inner();
    let mut reached = 0;
    while reached < newest {
        for event in replies.message().await.unwrap().unwrap().events {
            reached = event.kv.as_ref().unwrap().mod_revision;
            found.push(format!("{event:?}"));
        }
    }
    for id in [-1, 1, 2, 3] {
        let reply = leases.lease_time_to_live(LeaseTimeToLiveRequest { id, keys: true }).await;
        let LeaseTimeToLiveResponse { granted_ttl, mut keys, .. } = reply.unwrap().into_inner();
        keys.sort();
        found.push(format!("lease {id}: {granted_ttl} {keys:?}"));
    }
    if with_hash {
        let hash = MaintenanceClient::new(channel(url)).hash_kv(HashKvRequest::default()).await;
        found.push(hash.unwrap().into_inner().hash.to_string());
    }
    found
}

fn save(sandbox: &Sandbox, url: &str, options: &str) -> Vec<u8> {
    etcdctl(url, format!("snapshot save {} {options}", sandbox.path("snapshot").display()).trim())
        .ok();
    fs::read(sandbox.path("snapshot")).unwrap()
}

fn assert_same(found: &[String], expected: &[String]) {
    assert_eq!(found.len(), expected.len());
    found
        .iter()
        .zip(expected)
        .for_each(|(ours, theirs)| assert!(ours == theirs, "{ours:.900}\n{theirs:.900}"));
}

/// `ETCD_PROGRAMS` names further versions of etcd.
#[tokio::test]
async fn after_an_import_every_past_revision_reads_as_on_etcd() {
    let more = std::env::var("ETCD_PROGRAMS").unwrap_or_default().leak();
    for (seed, program) in
        (0..).zip(["etcd", "etcd-3.7"].into_iter().chain(more.split_whitespace()))
    {
        if !has(program) || !has(ETCDCTL) {
            continue;
        }
        let etcd = Etcd::start_program(program, "http", &["--unsafe-no-fsync".into()]);
        let revisions = fill(&etcd.url, seed).await;
        let expected = history(&etcd.url, revisions, true).await;
        let site = Site::new();
        save(&site.sandbox, &etcd.url, "");
        let report = site.sandbox.local().run("import --etcd-snapshot snapshot").ok();
        assert!(
            report.starts_with(&format!("Imported up to revision {}.", revisions.1)),
            "{report}"
        );
        site.sandbox
            .local()
            .run("import --etcd-snapshot snapshot")
            .fails(2, "already has revisions");
        let other = site.sandbox.store("--dir other --key-file key");
        other.run("init").ok();
        let report = other.run("import --etcd-snapshot snapshot --json").json();
        assert_eq!(report["revision"], revisions.1);
        let server = site.start();
        assert_same(&history(&server.url, revisions, true).await, &expected);

        // Both go on alike, also through a compaction of what was imported.
        let later = fill(&etcd.url, seed + 100).await;
        assert_eq!(fill(&server.url, seed + 100).await, later);
        assert_same(
            &history(&server.url, later, false).await,
            &history(&etcd.url, later, false).await,
        );
    }
}

#[tokio::test]
async fn a_damaged_snapshot_imports_nothing() {
    if !has("etcd-3.7") || !has(ETCDCTL) {
        return;
    }
    let (etcd, site) = (super::oracle(), Site::new());
    let (sandbox, revisions) = (&site.sandbox, fill(&etcd.url, 0).await);
    let whole = save(sandbox, &etcd.url, "");
    let contents = &whole[..whole.len() - 32];
    let import = |bytes: &[u8]| {
        sandbox.write("file", bytes);
        sandbox.local().run("import --etcd-snapshot file")
    };
    let mut flipped = whole.clone();
    flipped[whole.len() / 2] ^= 1;
    import(&flipped).fails(2, "hash does not match");
    import(contents).fails(2, "has no hash");
    import(&whole[..whole.len() / 2 + 1]).fails(2, "cut short");
    import(b"").fails(2, "not a snapshot of etcd");
    sandbox.local().run("import --etcd-snapshot -").fails(2, "plain file");
    sandbox
        .run("restore --from snapshot --dir other --key-file key")
        .fails(2, "`import --etcd-snapshot` takes it");

    // The hash is right, and the damage shows only once most of the history has been written.
    let newest = [&revisions.1.to_be_bytes()[..], b"_"].concat();
    let mut edited = contents.to_vec();
    (0..contents.len())
        .filter(|&at| contents[at..].starts_with(&newest))
        .for_each(|at| edited[at + 8] = b'!');
    let hash = ring::digest::digest(&ring::digest::SHA256, &edited);
    import(&[&edited, hash.as_ref()].concat()).fails(2, "is malformed");
    let server = site.start();
    assert!(etcdctl(&server.url, "get --from-key a -w fields").ok().contains("\"Revision\" : 1\n"));
    assert_eq!(etcdctl(&server.url, "lease list").ok(), "found 0 leases\n");
    server.kill();
    import(&whole).ok();
}

#[test]
fn users_and_their_passwords_move_in_too() {
    if !has("etcd-3.7") || !has(ETCDCTL) {
        return;
    }
    let (etcd, site) = (super::oracle(), Site::new());
    let commands = "put k v, user add root:r, user add ada:a, role add reader, \
        role grant-permission reader read k, user grant-role ada reader, auth enable";
    commands.split(", ").for_each(|it| drop(etcdctl(&etcd.url, it).ok()));
    save(&site.sandbox, &etcd.url, "--user root:r");
    site.sandbox.local().run("import --etcd-snapshot snapshot").ok();
    let server = site.start();
    assert_eq!(etcdctl(&server.url, "get k --user ada:a").ok(), "k\nv\n");
    etcdctl(&server.url, "put k w --user ada:a").fails(1, "permission denied");
    etcdctl(&server.url, "get k --user ada:b").fails(2, "authentication failed");
    etcdctl(&server.url, "get k").fails(1, "user name is empty");
}

#[test]
fn a_history_whose_revision_was_bumped_moves_into_a_cluster() {
    if !["etcd-3.7", "etcdutl-3.7", ETCDCTL].into_iter().all(has) {
        return;
    }
    let (mut etcd, mut cluster) = (super::oracle(), Cluster::planned());
    etcdctl(&etcd.url, "put k v").ok();
    save(&cluster.sandbox, &etcd.url, "");
    etcd.restore(&cluster.sandbox.path("snapshot"), 1 << 40);
    save(&cluster.sandbox, &etcd.url, "");
    let store = cluster.sandbox.store("--dir member0 --key-file key");
    for command in ["init", "import --etcd-snapshot snapshot"] {
        store.run(command).ok();
    }
    cluster.start_all();
    cluster.run("cluster init").ok();
    let [theirs, ours] = [&etcd.url, &cluster.members[2].url].map(|url| {
        etcdctl(url, "put later v").ok();
        let fields = etcdctl(url, "get --from-key a -w fields").ok();
        Vec::from_iter(fields.lines().filter(|it| it.contains("Revision")).map(String::from))
    });
    assert!(theirs == ours && ours[0].ends_with("1099511627779"), "{theirs:?} {ours:?}");
}

fn restore_and_read(sandbox: &Sandbox) {
    assert!(sandbox.run("verify-backup --from snapshot --key-file key").ok().contains("is intact"));
    sandbox.run("restore --from snapshot --dir restored --key-file key").ok();
    assert_eq!(sandbox.run("get native --dir restored --key-file key").ok(), "too\n");
    let server = sandbox.serve("--dir restored --key-file key");
    assert_eq!(etcdctl(&server.url, "get marker").ok(), "marker\nhunter2\n");
}

#[test]
fn a_servers_snapshot_is_sealed_and_restores() {
    if !has(ETCDCTL) {
        return;
    }
    let site = Site::new();
    let (server, sandbox) = (site.start(), &site.sandbox);
    etcdctl(&server.url, "put marker hunter2").ok();
    sandbox.write("large", Vec::from_iter((0..5_000_000).map(|_| fastrand::u8(..))));
    for command in ["put native too", "put large --value-file large"] {
        sandbox.remote(&server).run(command).ok();
    }
    let whole = save(sandbox, &server.url, "");
    assert!(
        !["marker", "hunter2", "native"]
            .iter()
            .any(|it| String::from_utf8_lossy(&whole).contains(it))
    );
    restore_and_read(sandbox);
    server.kill();
    sandbox.local().run("import --etcd-snapshot snapshot").fails(2, "`restore --from` takes it");
    sandbox.run("keygen other").ok();
    sandbox.run("restore --from snapshot --dir none --key-file other").fails(5, "needs the key");

    // Whoever edits the file can mend its hash, but not its seals.
    let mut edited = whole[..whole.len() - 32].to_vec();
    edited[whole.len() / 2] ^= 1;
    let mended = ring::digest::digest(&ring::digest::SHA256, &edited);
    for (hash, words) in [
        (&whole[edited.len()..], "hash does not match"),
        (mended.as_ref(), ".table"),
        (&[], "no hash"),
    ] {
        sandbox.write("edited", [&edited, hash].concat());
        sandbox.run("restore --from edited --dir none --key-file key").fails(3, words);
    }
}

#[test]
fn a_followers_snapshot_holds_all_shards() {
    if !has(ETCDCTL) {
        return;
    }
    let cluster = Cluster::running();
    let url = &cluster.members[(cluster.leader() + 1) % 3].url;
    etcdctl(url, "put marker hunter2").ok();
    for command in ["cluster split m", "put native too"] {
        cluster.run(command).ok();
    }
    save(&cluster.sandbox, url, "");
    restore_and_read(&cluster.sandbox);
}
