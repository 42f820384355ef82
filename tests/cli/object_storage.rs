//! Stores and backups in a real S3 server.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};
use std::{fs, thread};

use lsm::storage::Storage;
use lsm::{Db, KeyFile, Options};
use objects::ObjectStorage;

use crate::support::{Run, S3, Sandbox, Workload, shared_s3};

#[test]
fn another_machine_takes_over_with_every_synced_write() {
    let Some(s3) = &shared_s3() else { return };
    const STORE: &str =
        "--dir s3://bucket/taken --key-file key --cache-dir . --memory-budget 16MiB";
    let key = KeyFile::generate().unwrap();
    let mut workload = Workload::new().all_synced();
    for life in 0..4 {
        let machine = Sandbox::new().reaching(s3);
        key.save_new(machine.path("key")).unwrap();
        let server = machine.serve(&format!("{STORE} {}", if life == 0 { "--create" } else { "" }));
        workload.check(&server);
        workload.write(&server.url.clone(), 600, || server.kill());
        machine.store(STORE).run("verify").ok();
    }
    assert!(workload.batches() >= 1800);
}

#[test]
fn values_that_are_kept_apart_survive_kills_and_a_backup() {
    let Some(s3) = &shared_s3() else { return };
    const STORE: &str = "--dir s3://bucket/apart --key-file key --memory-budget 8MiB";
    let sandbox = Sandbox::new().reaching(s3);
    sandbox.run("keygen key").ok();
    let store = sandbox.store(STORE);
    store.run("init --separate-values 512").ok();
    let mut workload = Workload::new().all_synced();
    for _ in 0..2 {
        let server = sandbox.serve(STORE);
        workload.check(&server);
        workload.write(&server.url.clone(), 300, || server.kill());
    }
    store.run("compact --rekey").ok();
    assert!(store.run("stats").ok().contains("value_files"));
    store.run("backup --to s3://bucket/apart-backups").ok();
    let restored = sandbox.store("--dir restored --key-file key");
    restored.run("restore --from s3://bucket/apart-backups").ok();
    assert_eq!(restored.run("export").ok(), store.run("export").ok());
}

fn read(storage: &dyn Storage, name: &str) -> Vec<u8> {
    let file = storage.open(name).unwrap();
    let mut bytes = Vec::new();
    let mut buffer = [0; 1 << 16];
    while let count @ 1.. = file.read_at(bytes.len() as u64, &mut buffer).unwrap() {
        bytes.extend(&buffer[..count]);
    }
    bytes
}

fn write(storage: &dyn Storage, name: &str, bytes: &[u8]) -> io::Result<()> {
    let file = storage.create(name)?;
    file.append(bytes).and_then(|()| file.sync())
}

#[test]
fn a_rolled_back_bucket_is_refused() {
    let Some(s3) = &shared_s3() else { return };
    let sandbox = Sandbox::new().reaching(s3);
    fs::create_dir(sandbox.path("witness")).unwrap();
    sandbox.run(&format!("keygen key --witness file://{}", sandbox.path("witness").display())).ok();
    let store = sandbox.store("--dir s3://bucket/rolled --key-file key");
    store.run("init").ok();
    store.run("put k old").ok();
    let bucket = s3.storage("rolled", 0);
    let old: Vec<_> =
        bucket.list().unwrap().into_iter().map(|it| (read(&bucket, &it), it)).collect();
    store.run("put k new").ok();
    assert_eq!(store.run("get k").ok(), "new\n");

    let bucket = s3.storage("rolled", 0);
    bucket.list().unwrap().iter().for_each(|name| bucket.remove(name).unwrap());
    store.run("get k").fails(4, "holds no store");
    old.iter().for_each(|(bytes, name)| write(&bucket, name, bytes).unwrap());
    store.run("get k").fails(4, "rolled back");
}

#[test]
fn backups_go_there_and_come_back() {
    let Some(s3) = &shared_s3() else { return };
    let sandbox = Sandbox::with_store("").reaching(s3);
    sandbox.local().run("put k v").ok();
    sandbox.local().run("backup --to s3://bucket/backups").ok();
    let restored = sandbox.store("--dir s3://bucket/restored --key-file key");
    restored.run("restore --from s3://bucket/backups").ok();
    assert_eq!(restored.run("get k").ok(), "v\n");

    let mut stranger = restored.command("get k");
    Run::of(stranger.env("AWS_SECRET_ACCESS_KEY", "wrong"), b"").fails(6, "403");
    assert_eq!(
        Run::of(stranger.env("AWS_SECRET_ACCESS_KEY", S3::SECRET.to_owned() + "\n"), b"").ok(),
        "v\n"
    );
    Run::of(stranger.env_remove("AWS_ACCESS_KEY_ID"), b"").fails(2, "no other source");
}

#[test]
fn a_cold_get_fetches_two_ranges_at_most() {
    let Some(s3) = &shared_s3() else { return };
    let key = KeyFile::generate().unwrap();
    let name = |number: u32| format!("{number:06}");
    let db = Db::create_in(Arc::new(s3.storage("cold", 0)), &key, Options::default()).unwrap();
    (0..6000).for_each(|number| _ = db.put(name(number), [7; 1000]).unwrap());
    db.compact().and_then(|()| db.close()).unwrap();

    let storage = Arc::new(s3.storage("cold", 64 << 20));
    let db = Db::open_in(storage.clone(), &key, Options::default().read_only(true)).unwrap();
    // Keys that are not there bring in the index and the filters, and hardly anything else.
    (0..6000).step_by(100).for_each(|number| assert_eq!(db.get(name(number) + "?").unwrap(), None));
    let start = storage.traffic();
    for number in (0..6000).step_by(307) {
        let before = storage.traffic();
        assert_eq!(db.get(name(number)).unwrap().unwrap(), [7; 1000]);
        let after = storage.traffic();
        assert!(after.requests - before.requests <= 2);
        assert!(after.bytes_received - before.bytes_received <= 256 << 10);
    }
    assert!(storage.traffic().requests - start.requests > 10, "the gets were not cold");
}

#[test]
fn listings_are_paged() {
    let Some(s3) = &shared_s3() else { return };
    let file = s3.storage("paged", 0).create("file").unwrap();
    let bytes: Vec<_> = (0..1100).map(|at| at as u8).collect();
    bytes.iter().for_each(|&byte| file.append(&[byte]).and_then(|()| file.sync()).unwrap());
    let storage = s3.storage("paged", 0);
    assert_eq!(read(&storage, "file"), bytes);
    storage.remove("file").unwrap();
    assert!(storage.list().unwrap().is_empty());
}

#[test]
fn a_lost_reply_is_no_failure_and_a_taken_name_is() {
    let Some(s3) = &shared_s3() else { return };
    let proxy = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut bucket = s3.bucket("lossy");
    bucket.endpoint = Some(format!("http://{}", proxy.local_addr().unwrap()));
    let address = s3.address.clone();
    let has_lost = Arc::new(AtomicBool::new(false));
    let losing = has_lost.clone();
    thread::spawn(move || {
        for client in proxy.incoming() {
            let client = client.unwrap();
            let server = TcpStream::connect(&address).unwrap();
            let [mut from, mut to] = [&client, &server].map(|it| it.try_clone().unwrap());
            thread::spawn(move || io::copy(&mut from, &mut to));
            if losing.swap(true, SeqCst) {
                thread::spawn(move || io::copy(&mut &server, &mut &client));
            } else {
                (&server).read_exact(&mut [0]).unwrap();
                client.shutdown(Shutdown::Both).unwrap();
            }
        }
    });
    write(&ObjectStorage::new(&bucket, std::env::temp_dir(), 0).unwrap(), "file", b"ours").unwrap();
    assert!(has_lost.load(SeqCst));
    let taken = write(&s3.storage("lossy", 0), "file", b"them").unwrap_err();
    assert_eq!(taken.kind(), io::ErrorKind::AlreadyExists);
    assert_eq!(read(&s3.storage("lossy", 0), "file"), b"ours");
}

/// These outages are short. The tests in `crates/objects` cover a whole minute, on a simulated clock.
#[test]
fn a_store_writes_on_through_an_outage() {
    let Some(s3) = &shared_s3() else { return };
    let proxy = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut bucket = s3.bucket("outage");
    bucket.endpoint = Some(format!("http://{}", proxy.local_addr().unwrap()));
    let address = s3.address.clone();
    let faults_left = Arc::new(AtomicU32::new(0));
    let faults = faults_left.clone();
    thread::spawn(move || {
        for client in proxy.incoming() {
            let address = address.clone();
            let faults = faults.clone();
            thread::spawn(move || relay(client?, &address, &faults));
        }
    });
    let key = KeyFile::generate().unwrap();
    let storage = ObjectStorage::new(&bucket, std::env::temp_dir(), 0);
    let db = Db::create_in(Arc::new(storage.unwrap()), &key, Options::default()).unwrap();
    faults_left.store(8, SeqCst);
    for key in ["during", "after"] {
        db.put(key, "v").and_then(|_| db.sync()).unwrap();
    }
    db.close().unwrap();
    faults_left.store(3, SeqCst);
    let storage = Arc::new(ObjectStorage::new(&bucket, std::env::temp_dir(), 0).unwrap());
    let db = Db::open_in(storage, &key, Options::default().read_only(true)).unwrap();
    assert_eq!((db.iter().map(Result::unwrap).count(), faults_left.load(SeqCst)), (2, 0));
}

/// Passes every request on. While faults are left, it loses, replaces or cuts the reply, in turn.
fn relay(mut client: TcpStream, address: &str, faults_left: &AtomicU32) -> io::Result<()> {
    let mut server = TcpStream::connect(address)?;
    let mut from = client.try_clone()?;
    let mut to = server.try_clone()?;
    thread::spawn(move || io::copy(&mut from, &mut to));
    let mut reply = [0; 1 << 16];
    while let count @ 1.. = server.read(&mut reply)? {
        let Ok(left) = faults_left.fetch_update(SeqCst, SeqCst, |left| left.checked_sub(1)) else {
            client.write_all(&reply[..count])?;
            continue;
        };
        let faults = [
            "HTTP/1.1 200 OK\r\nContent-Length: 100\r\n\r\n<ListBucketResult>",
            "HTTP/1.1 503 Slow Down\r\nContent-Length: 0\r\nConnection: close\r\n\r\n",
            "",
        ];
        client.write_all(faults[left as usize % 3].as_bytes())?;
        break;
    }
    client.shutdown(Shutdown::Both)
}
