//! Stores under real witnesses: three etcd servers, or a directory.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::{fs, io, thread};

use lsm::storage::{AppendFile, LocalStorage, ReadFile, Storage};
use lsm::{Batch, Db, Durability, ErrorKind, KeyFile, Options};

use crate::serve::certify;
use crate::support::{Etcd, LOCAL, Sandbox, Workload, eventually, skip_without};

fn has_etcd() -> bool {
    Etcd::is_installed() || {
        skip_without("etcd-server");
        false
    }
}

fn flags<'a>(witnesses: impl IntoIterator<Item = &'a Etcd>) -> String {
    witnesses.into_iter().map(|etcd| format!(" --witness {}", etcd.url)).collect()
}

/// Starts three witnesses, and makes a store under them that holds `k = old`.
fn witnessed_store() -> Option<(Sandbox, [Etcd; 3])> {
    let witnesses = has_etcd().then(|| [(); 3].map(|()| Etcd::start("http", &[])))?;
    let sandbox = Sandbox::new();
    sandbox.run(&format!("keygen key{}", flags(&witnesses))).ok();
    sandbox.local().run("init").ok();
    sandbox.local().run("put k old").ok();
    Some((sandbox, witnesses))
}

#[test]
fn an_old_copy_a_wiped_directory_and_a_wiped_quorum_are_refused() {
    let Some((sandbox, mut witnesses)) = witnessed_store() else { return };
    sandbox.copy("store", "old");
    sandbox.local().run("put k new").ok();
    let old = sandbox.store("--dir old --key-file key");
    let before = sandbox.files("old");
    for command in ["get k", "put k v", "serve --listen 127.0.0.1:0 --insecure-no-tls"] {
        old.run(command).fails(4, "rolled back");
    }
    assert!(sandbox.files("old") == before);

    let wiped = sandbox.store("--dir wiped --key-file key");
    for command in
        ["get k", "init", "get k", "serve --listen 127.0.0.1:0 --insecure-no-tls --create"]
    {
        wiped.run(command).fails(4, "holds no store");
    }
    assert!(sandbox.files("wiped").is_empty());

    witnesses[0].wipe();
    assert_eq!(sandbox.local().run("get k").ok(), "new\n");
    witnesses[1].wipe();
    sandbox.local().run("get k").fails(4, "lost the store's register");
    wiped.run("init").fails(4, "lost the store's register");
    witnesses[2].wipe();
    sandbox.local().run("put k v").fails(4, "no heartbeat");
    old.run("get k").fails(4, "no heartbeat");

    let set = format!("witness set --new-key-file key2{}", flags(&witnesses));
    sandbox.local().run(&set).fails(4, "no heartbeat");
    sandbox.local().run(&format!("{set} --abandon-old")).ok();
    assert_eq!(sandbox.run("get k --dir store --key-file key2").ok(), "new\n");
}

#[test]
fn of_two_servers_on_copies_only_the_later_one_answers() {
    let Some((sandbox, _witnesses)) = witnessed_store() else { return };
    let first = sandbox.serve(LOCAL);
    sandbox.remote(&first).run("put k first").ok();
    sandbox.copy("store", "copy");
    let files = sandbox.files("store");
    let second = sandbox.serve("--dir copy --key-file key");
    sandbox.remote(&second).run("put k second").ok();

    let fenced = sandbox.remote(&first);
    for command in
        ["get k", "get missing", "get k --keyspace missing", "scan", "put k late", "keyspace list"]
    {
        fenced.run(command).fails(4, "fenced");
    }
    assert_eq!(fenced.run("get k --freshness local").ok(), "first\n");
    assert!(fenced.run("stats").ok().contains("fenced"));
    first.kill();
    assert!(sandbox.files("store") == files);
    sandbox.local().run("get k").fails(4, "witnesses refuse");
    assert_eq!(sandbox.remote(&second).run("get k").ok(), "second\n");
    second.stop("TERM");
}

/// A directory whose lock excludes nobody, as under Gramine.
struct Unlocked(LocalStorage);

impl Storage for Unlocked {
    fn lock(&self, _shared: bool) -> io::Result<Box<dyn Send + Sync>> {
        Ok(Box::new(()))
    }
    fn list(&self) -> io::Result<Vec<String>> {
        self.0.list()
    }
    fn create(&self, name: &str) -> io::Result<Box<dyn AppendFile>> {
        self.0.create(name)
    }
    fn open(&self, name: &str) -> io::Result<Box<dyn ReadFile>> {
        self.0.open(name)
    }
    fn remove(&self, name: &str) -> io::Result<()> {
        self.0.remove(name)
    }
    fn sync_names(&self) -> io::Result<()> {
        self.0.sync_names()
    }
}

#[test]
fn instances_on_one_directory_without_locks_take_over_and_damage_nothing() {
    let Some((sandbox, _witnesses)) = witnessed_store() else { return };
    let key = KeyFile::load(sandbox.path("key")).unwrap();
    let open = || {
        let storage = Arc::new(Unlocked(LocalStorage::new(sandbox.path("store")).unwrap()));
        let options = Options::default().memory_budget(8 << 20).memtable_size(8 << 10);
        Db::open_in(storage, &key, options.connector(witness::connect)).unwrap()
    };
    let acknowledged = AtomicU64::new(0);
    let newest_instance = AtomicU64::new(0);
    let count = |db: &Db| db.prefix("n").map(Result::unwrap).count() as u64;
    thread::scope(|scope| {
        for instance in 1..=6 {
            let db = open();
            let before = acknowledged.load(SeqCst);
            newest_instance.store(instance, SeqCst);
            assert!(count(&db) >= before);
            let acknowledged = &acknowledged;
            let newest_instance = &newest_instance;
            scope.spawn(move || {
                for n in count(&db).. {
                    let was_superseded = newest_instance.load(SeqCst) > instance;
                    let mut batch = Batch::new();
                    batch.put(format!("n{n:08}"), [instance as u8; 1000]);
                    if let Err(error) = db.write(batch, Durability::Stable) {
                        assert!(error.to_string().contains("fenced"), "{error}");
                        return assert_eq!(db.health().unwrap_err().kind(), ErrorKind::Fenced);
                    }
                    assert!(!was_superseded, "a fenced instance acknowledged a write");
                    acknowledged.fetch_max(n + 1, SeqCst);
                }
            });
            eventually("it flushed and compacted", || acknowledged.load(SeqCst) > before + 50);
        }
        open().close().unwrap();
    });
    let db = open();
    db.verify().unwrap();
    assert!(count(&db) >= acknowledged.load(SeqCst));
}

#[test]
fn a_witness_dies_and_returns_under_load_and_so_does_a_quorum() {
    let Some((sandbox, mut witnesses)) = witnessed_store() else { return };
    let server = sandbox.serve(LOCAL);
    let mut load = Workload::new();
    let failing = |load: &Workload| load.stats(&server).witnesses_failing;
    assert!(load.write(&server.url, 200, || witnesses[0].kill()).is_empty());
    eventually("the dead witness showed", || failing(&load) == 1);
    load.check(&server);
    assert!(load.write(&server.url, 200, || witnesses[0].restart()).is_empty());
    eventually("the witness came back", || failing(&load) == 0);
    let stats = load.stats(&server);
    assert!(stats.witness_rounds < load.batches(), "writers share rounds");

    witnesses[1].kill();
    witnesses[2].kill();
    let remote = sandbox.remote(&server);
    remote.run("put k unknown").fails(6, "too few witnesses");
    remote.run("get k").fails(6, &witnesses[2].url);
    remote.run("put k synced --durability synced").ok();
    assert!(!remote.run("stats").ok().contains("stable_lag               0"));
    witnesses[1].restart();
    eventually("work resumed", || remote.run("get k").0.stdout == b"synced\n");

    server.kill();
    load.check(&sandbox.serve(LOCAL));
}

#[test]
fn stable_values_that_are_kept_apart_survive_kills_and_collections() {
    let Some((sandbox, _witnesses)) = witnessed_store() else { return };
    let mut load = Workload::new();
    for _ in 0..3 {
        let server = sandbox.serve(&format!("{LOCAL} --separate-values 512 --memory-budget 8MiB"));
        load.check(&server);
        sandbox.remote(&server).run("compact").ok();
        load.write(&server.url.clone(), 300, || server.kill());
    }
    assert!(sandbox.local().run("stats").ok().contains("value_files"));
    sandbox.local().run("verify").ok();
}

#[test]
fn a_lost_witness_is_replaced() {
    let Some((sandbox, [a, b, lost])) = witnessed_store() else { return };
    drop(lost);
    sandbox.copy("store", "before");
    let spare = Etcd::start("http", &[]);
    let set = format!("witness set --new-key-file key2{}", flags([&a, &b, &spare]));
    sandbox.local().run(&set).ok();
    sandbox.local().run(&set).ok();
    sandbox.run("get k --dir before --key-file key").fails(5, "other witnesses");
    drop(a);
    assert_eq!(sandbox.run("get k --dir store --key-file key2").ok(), "old\n");
}

#[test]
fn a_witness_is_known_by_its_pinned_ca_and_may_demand_a_certificate() {
    if !has_etcd() {
        return;
    }
    let sandbox = Sandbox::new();
    ["etcd", "client", "other"].into_iter().for_each(|name| certify(&sandbox, name));
    let files = [("cert", "etcd.pem"), ("key", "etcd.key"), ("trusted-ca", "client-ca.pem")];
    let files = files.map(|(flag, file)| format!("--{flag}-file={}", sandbox.path(file).display()));
    let etcd = Etcd::start("https", &[&files[..], &["--client-cert-auth".into()]].concat());
    let keygen =
        |key: &str, tls: &str| sandbox.run(&format!("keygen {key} --witness {} {tls}", etcd.url));
    let identity = "--witness-cert client.pem --witness-key client.key";

    keygen("key", "").fails(2, "--witness-ca");
    keygen("impostor", &format!("--witness-ca other-ca.pem {identity}")).ok();
    keygen("anonymous", "--witness-ca etcd-ca.pem").ok();
    keygen("key", &format!("--witness-ca etcd-ca.pem {identity}")).ok();
    fs::remove_file(sandbox.path("client.key")).unwrap();
    sandbox.run("init --dir store --key-file impostor --witness-timeout 2").fails(6, "certificate");
    sandbox.run("init --dir store --key-file anonymous --witness-timeout 1").fails(6, "too few");
    sandbox.local().run("init").ok();
    sandbox.local().run("put k v --durability stable").ok();
}

#[test]
fn a_store_leaves_its_witnesses_and_no_earlier_copy_goes_on() {
    let sandbox = Sandbox::new();
    fs::create_dir(sandbox.path("trusted")).unwrap();
    sandbox.run("keygen key --witness file:trusted").ok();
    sandbox.local().run("init").ok();
    sandbox.copy("store", "old");
    sandbox.local().run("put k v").ok();
    let heartbeat = sandbox.local().run("heartbeat").ok();
    sandbox.copy("store", "copy");

    let leave = "witness set --none --new-key-file key2";
    sandbox.local().run("witness set --none --new-key-file key").fails(2, "exists");
    sandbox.local().run(&format!("{leave} --witness file:trusted")).fails(2, "cannot be used");
    sandbox.store("--dir old --key-file key").run(leave).fails(4, "rolled back");
    sandbox.local().run("get k").ok();
    sandbox.local().run(leave).ok();
    sandbox.local().run(leave).ok();

    sandbox.run("witness status --key-file key").fails(5, "moved on");
    for (dir, key) in [("store", "key"), ("copy", "key"), ("copy", "key2")] {
        sandbox.run(&format!("put k late --dir {dir} --key-file {key}")).fails(5, "newer");
    }
    fs::remove_dir_all(sandbox.path("trusted")).unwrap();
    let store = sandbox.store("--dir store --key-file key2");
    assert_eq!(store.run(&format!("get k --expect {heartbeat}")).ok(), "v\n");
    store.run("witness set --none --new-key-file key3").fails(2, "no witnesses");
}

#[test]
fn a_store_is_enrolled_with_a_file_witness_and_a_loss_is_accepted_once() {
    let sandbox = Sandbox::with_store("");
    sandbox.local().run("put k v --durability stable").fails(2, "need a witness");
    sandbox.local().run("put k old").ok();
    let set = "witness set --new-key-file key2 --witness file:trusted";
    sandbox.local().run(&format!("{set} --witness-timeout 0.2")).fails(6, "No such file");
    fs::create_dir(sandbox.path("trusted")).unwrap();
    sandbox.local().run("witness set --new-key-file key --witness file:trusted").fails(2, "exists");
    sandbox.local().run(set).ok();
    sandbox.local().run("get k").fails(5, "witnesses");

    sandbox.copy("store", "old");
    sandbox.copy("store", "older");
    let [store, old, older] =
        ["store", "old", "older"].map(|dir| sandbox.store(&format!("--dir {dir} --key-file key2")));
    store.run("put k new").ok();
    let status = sandbox.run("witness status --key-file key2").ok();
    let lost = status.lines().find_map(|line| line.strip_prefix("heartbeat")).unwrap().trim();
    store.run(&format!("accept-loss {lost}")).fails(2, "nothing is lost");
    old.run("get k").fails(4, "rolled back");
    old.run(&format!("accept-loss {lost}")).ok();
    assert_eq!(old.run("get k").ok(), "old\n");
    old.run(&format!("get k --expect {lost}")).fails(4, "restored");
    older.run(&format!("accept-loss {lost}")).fails(2, "another heartbeat");
    store.run("get k").fails(4, "witnesses refuse");
}
