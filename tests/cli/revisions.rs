//! etcd's revisions after a restore, an accepted loss or a salvage.

use std::process::Stdio;
use std::time::{Duration, Instant};
use std::{fs, io, thread};

use etcd::wire::kv_client::KvClient;
use etcd::wire::{PutRequest, RangeRequest};
use tonic::transport::Endpoint;

use crate::support::{LOCAL, Process, Sandbox};

/// Serves the store in `dir` for one put. Returns its revision, and checks that an `earlier` one,
/// of another history, reads as compacted.
fn put(sandbox: &Sandbox, dir: &str, earlier: Option<i64>) -> i64 {
    let server = sandbox.serve(&format!("--dir {dir} --key-file key --etcd-api"));
    let revision = tokio::runtime::Runtime::new().unwrap().block_on(async {
        let channel = Endpoint::from_shared(server.url.clone()).unwrap().connect_lazy();
        let mut kv = KvClient::new(channel);
        let request = PutRequest { key: b"k".into(), ..Default::default() };
        let reply = kv.put(request).await.unwrap().into_inner();
        if let Some(revision) = earlier {
            let request = RangeRequest { key: b"k".into(), revision, ..Default::default() };
            let refusal = kv.range(request).await.expect_err("a revision is used twice");
            assert!(refusal.message().contains("compacted"), "in {dir}: {refusal}");
        }
        reply.header.unwrap().revision
    });
    server.stop("TERM");
    revision
}

#[test]
fn each_way_back_to_one_state_goes_on_from_a_higher_revision() {
    let sandbox = Sandbox::with_store("");
    put(&sandbox, "store", None);
    sandbox.local().run("backup --to backups").ok();
    ["old", "older"].iter().for_each(|dir| sandbox.copy("store", dir));
    let mut revision = put(&sandbox, "store", None);
    let lost = sandbox.local().run("heartbeat").ok();
    for (dir, command) in [
        ("first", "restore --from backups --dir first"),
        ("second", "restore --from backups --dir second"),
        ("new", "restore --from backups --dir new --as-new"),
        ("store", "restore --from backups --dir store --replace"),
        ("saved", "salvage --dir old --to saved"),
        ("again", "salvage --dir old --to again"),
        ("old", &format!("accept-loss {lost} --dir old")),
        ("older", &format!("accept-loss {lost} --dir older")),
    ] {
        sandbox.run(&format!("{command} --key-file key")).ok();
        revision = put(&sandbox, dir, Some(revision));
    }

    // The same holds for a backup of what has only just been restored.
    sandbox.run("backup --dir older --key-file key --to later").ok();
    for dir in ["third", "fourth"] {
        sandbox.run(&format!("restore --from later --dir {dir} --key-file key")).ok();
        revision = put(&sandbox, dir, Some(revision));
    }
}

#[test]
fn a_salvage_that_has_lost_its_revision_is_not_served() {
    let sandbox = Sandbox::with_store("");
    put(&sandbox, "store", None);
    // This puts the revision into a table of its own.
    let key = lsm::KeyFile::load(sandbox.path("key")).unwrap();
    let db = lsm::Db::open(sandbox.path("store"), &key, lsm::Options::default()).unwrap();
    let state = db.keyspace(".etcd.state").unwrap();
    state.put("", state.get("").unwrap().unwrap()).unwrap();
    db.close().unwrap();
    let table = sandbox.files("store").into_keys().rfind(|name| name.ends_with(".sst")).unwrap();
    fs::remove_file(sandbox.path("store").join(table)).unwrap();

    sandbox.run(&format!("salvage {LOCAL} --to saved")).fails(3, "keys may be missing");
    let serve = "serve --dir saved --key-file key --listen 127.0.0.1:0 --insecure-no-tls";
    let mut command = sandbox.command(&format!("{serve} --etcd-api"));
    let mut server = Process(command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap());
    let start = Instant::now();
    while server.0.try_wait().unwrap().is_none() {
        assert!(start.elapsed() < Duration::from_secs(60), "the server has started");
        thread::sleep(Duration::from_millis(20));
    }
    let message = io::read_to_string(server.0.stderr.take().unwrap()).unwrap();
    assert!(message.contains("its revision is lost"), "{message}");
    assert!(!server.0.wait().unwrap().success());
}
