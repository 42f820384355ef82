//! Outages of S3 that outlast the retries, which are turned off here.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use etcd::wire::{
    PutRequest, WatchCreateRequest, WatchRequest, kv_client::KvClient, watch_client::WatchClient,
    watch_request::Request,
};
use lsm::storage::Storage;
use lsm::{Db, ErrorKind, KeyFile, Options};
use objects::ObjectStorage;
use server::{EtcdSettings, Server, Transport};
use tonic::transport::Channel;

use crate::support::{Run, S3, Sandbox, eventually, shared_s3};

/// What becomes of a request.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Fate {
    Served,
    Refused,
    /// The request is carried out, and reported as failed.
    Unanswered,
    /// The request is reported as failed, and carried out when the test says so.
    Late,
    /// The request is told that its object does not exist.
    Gone,
}

type Rule = Box<dyn FnMut(&str) -> Fate + Send>;

/// A proxy in front of S3. A rule decides the fate of each request, from its first line.
struct Proxy {
    address: String,
    /// Where the proxy itself listens.
    url: String,
    rule: Mutex<Rule>,
    late: Mutex<Vec<Vec<u8>>>,
}

impl Proxy {
    fn start(s3: &S3, prefix: &str) -> (Arc<Self>, Arc<ObjectStorage>) {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let mut bucket = s3.bucket(prefix);
        let url = format!("http://{}", listener.local_addr().unwrap());
        bucket.endpoint = Some(url.clone());
        bucket.retry_for(Duration::ZERO);
        let rule = Mutex::new(Box::new(|_: &str| Fate::Served) as Rule);
        let proxy =
            Arc::new(Self { address: s3.address.clone(), url, rule, late: Mutex::default() });
        let shared = proxy.clone();
        thread::spawn(move || {
            for client in listener.incoming() {
                let proxy = shared.clone();
                thread::spawn(move || proxy.relay(client?));
            }
        });
        (proxy, Arc::new(ObjectStorage::new(&bucket, std::env::temp_dir(), 0).unwrap()))
    }

    fn follow(&self, rule: impl FnMut(&str) -> Fate + Send + 'static) {
        *self.rule.lock().unwrap() = Box::new(rule);
    }

    fn set(&self, fate: Fate) {
        self.follow(move |_| fate);
    }

    fn relay(&self, mut client: TcpStream) -> io::Result<()> {
        let mut reader = BufReader::new(&client);
        let lines = reader.by_ref().lines().map_while(Result::ok);
        let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
        let Some(first) = head.first() else { return Ok(()) };
        let len = head.iter().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
        let mut request = (head.join("\r\n") + "\r\nConnection: close\r\n\r\n").into_bytes();
        reader.take(len.unwrap_or(0)).read_to_end(&mut request)?;
        let fate = self.rule.lock().unwrap()(first);
        match fate {
            Fate::Served => return client.write_all(&self.send(&request)?),
            Fate::Gone => {
                let reply = b"HTTP/1.1 404 Gone\r\nContent-Length: 0\r\nConnection: close\r\n\r\n";
                return client.write_all(reply);
            }
            Fate::Refused => {}
            Fate::Unanswered => _ = self.send(&request)?,
            Fate::Late => self.late.lock().unwrap().push(request),
        }
        client.write_all(b"HTTP/1.1 503 Down\r\nContent-Length: 0\r\nConnection: close\r\n\r\n")
    }

    /// SeaweedFS now and then fails a request of its own accord, or never ends its reply. The store
    /// here makes no second try, so the proxy does, and only its rule causes outages.
    fn send(&self, request: &[u8]) -> io::Result<Vec<u8>> {
        let start = Instant::now();
        loop {
            let mut server = TcpStream::connect(&self.address)?;
            let mut reply = Vec::new();
            server.set_read_timeout(Some(Duration::from_secs(4)))?;
            server.write_all(request)?;
            let ended = server.read_to_end(&mut reply);
            let is_sound = ended.is_ok() && !reply.starts_with(b"HTTP/1.1 500");
            if is_sound || start.elapsed() > Duration::from_secs(25) {
                return ended.map(|_| reply);
            }
            eprintln!("trying again after {ended:?}: {}", String::from_utf8_lossy(&reply));
            thread::sleep(Duration::from_millis(100));
        }
    }

    fn land_late_requests(&self) {
        self.late.lock().unwrap().drain(..).for_each(|request| _ = self.send(&request).unwrap());
    }

    /// Keeps the outage up until the store has tried to leave it, which begins with a listing.
    fn refuse_a_listing(&self) {
        let (refused, has_refused) = std::sync::mpsc::channel();
        self.follow(move |line| {
            if line.contains("list-type") {
                let _ = refused.send(());
            }
            Fate::Refused
        });
        has_refused.recv_timeout(Duration::from_secs(60)).unwrap();
    }
}

fn put(db: &Db, key: &str) -> lsm::Result<()> {
    db.put(key, "v").and_then(|_| db.sync())
}

fn keys(db: &Db) -> Vec<String> {
    db.iter().map(|entry| String::from_utf8(entry.unwrap().0).unwrap()).collect()
}

#[test]
fn every_failure_is_known_as_an_outage() {
    let Some(s3) = &shared_s3() else { return };
    let (proxy, storage) = Proxy::start(s3, "kinds");
    let file = storage.create("file").unwrap();
    file.append(b"first").and_then(|()| file.sync()).unwrap();
    proxy.set(Fate::Refused);
    file.append(b"second").unwrap();
    let failures = [
        ("upload", file.sync().err()),
        ("upload after a failed one", file.sync().err()),
        ("list", storage.list().err()),
        ("open", storage.open("other").err()),
        ("read", storage.open("file").unwrap().read_at(0, &mut [0]).err()),
        ("remove", storage.remove("file").err()),
    ];
    for (what, failure) in failures {
        assert_eq!(failure.unwrap().kind(), io::ErrorKind::TimedOut, "{what}");
    }
}

#[test]
fn what_an_outage_has_left_is_removed() {
    let Some(s3) = &shared_s3() else { return };
    let (proxy, storage) = Proxy::start(s3, "left");
    let write = |name| storage.create(name).and_then(|it| it.append(b"x").and(it.sync()));
    write("unremoved").and(write("later")).unwrap();
    proxy.set(Fate::Unanswered);
    write("unanswered").unwrap_err();
    proxy.set(Fate::Refused);
    storage.remove("unremoved").unwrap_err();
    proxy.set(Fate::Served);
    storage.remove("unanswered").and(storage.remove("later")).unwrap();
    assert_eq!(s3.storage("left", 0).list().unwrap(), [""; 0]);
}

#[test]
fn a_backup_begins_again_when_a_file_is_gone_and_still_listed() {
    let Some(s3) = &shared_s3() else { return };
    let (proxy, storage) = Proxy::start(s3, "half-removed");
    let sandbox = Sandbox::new().reaching(s3);
    sandbox.run("keygen key").ok();
    let key = KeyFile::load(sandbox.path("key")).unwrap();
    let db = Db::create_in(storage, &key, Options::default()).unwrap();
    put(&db, "k").unwrap();
    let back_up = |mut misses: u32| {
        proxy.follow(move |line| {
            let is_missed = misses > 0 && line.starts_with("GET") && line.contains(".wal/");
            misses -= u32::from(is_missed);
            if is_missed { Fate::Gone } else { Fate::Served }
        });
        let arguments = "backup --to backups --dir s3://bucket/half-removed --key-file key";
        Run::of(sandbox.command(arguments).env("AWS_ENDPOINT_URL_S3", &proxy.url), b"")
    };
    back_up(1).ok();
    // A log that stays away is lost, and the error names it.
    back_up(u32::MAX).fails(6, ".wal");
}

#[test]
fn a_store_comes_back_by_itself() {
    let Some(s3) = &shared_s3() else { return };
    for fate in [Fate::Refused, Fate::Unanswered, Fate::Late] {
        come_back_after(s3, fate);
    }
}

fn come_back_after(s3: &S3, fate: Fate) {
    let prefix = format!("back-{fate:?}");
    let key = KeyFile::generate().unwrap();
    let (proxy, storage) = Proxy::start(s3, &prefix);
    let db = Db::create_in(storage, &key, Options::default()).unwrap();
    let mut written = Vec::new();
    // The outage begins at an upload to the log, of a table, and to the MANIFEST.
    for kind in ["manifest", "sst", "wal"] {
        written.extend([format!("{kind} before"), format!("{kind} later")]);
        put(&db, &format!("{kind} before")).unwrap();
        let mut has_begun = false;
        proxy.follow(move |line| {
            has_begun |= line.starts_with("PUT") && line.contains(&format!(".{kind}/"));
            if has_begun { fate } else { Fate::Served }
        });
        if kind == "wal" {
            let mut batch = lsm::Batch::new();
            batch.put("in doubt", "v");
            let failure = db.write(batch, lsm::Durability::Synced).unwrap_err();
            assert_eq!(failure.kind(), ErrorKind::OutcomeUnknown);
        } else {
            db.flush().unwrap_err();
        }
        assert!(db.health().is_err(), "{kind}");
        if kind != "sst" {
            proxy.refuse_a_listing();
            assert_eq!(put(&db, "refused").unwrap_err().kind(), ErrorKind::WritesHalted);
        }

        proxy.set(Fate::Served);
        eventually(&format!("back from {fate:?} at {kind}"), || db.health().is_ok());
        put(&db, &format!("{kind} later")).unwrap();
        proxy.land_late_requests();
        assert_eq!(keys(&db), written);
    }
    // A read-only open sees what a crash would leave now.
    let options = Options::default().read_only(true).expect(db.heartbeat().unwrap());
    db.wait_for_compaction().unwrap();
    let reader = Db::open_in(Arc::new(s3.storage(&prefix, 0)), &key, options).unwrap();
    reader.verify().unwrap();
    assert_eq!(keys(&reader), written);
    db.close().unwrap();
}

#[test]
fn a_takeover_stops_the_store() {
    let Some(s3) = &shared_s3() else { return };
    for is_during_the_move in [false, true] {
        take_over(s3, is_during_the_move);
    }
}

fn take_over(s3: &S3, is_during_the_move: bool) {
    let prefix = format!("taken-{is_during_the_move}");
    let key = KeyFile::generate().unwrap();
    let (proxy, storage) = Proxy::start(s3, &prefix);
    let old = Db::create_in(storage, &key, Options::default()).unwrap();
    put(&old, "before").unwrap();
    proxy.set(Fate::Refused);
    put(&old, "lost").unwrap_err();

    let storage = s3.storage(&prefix, 0);
    let (opened, has_opened) = std::sync::mpsc::channel();
    let mut takeover = Some(move || {
        opened.send(Db::open_in(Arc::new(storage), &key, Options::default()).unwrap()).unwrap();
    });
    // The old store lists the bucket, and then uploads its new files.
    proxy.follow(move |line| {
        let is_time = !is_during_the_move || line.starts_with("PUT");
        takeover.take_if(|_| is_time).into_iter().for_each(|takeover| takeover());
        Fate::Served
    });
    let new = has_opened.recv_timeout(Duration::from_secs(60)).unwrap();
    let fault = || old.health().err().map(|fault| fault.kind());
    eventually("the outage ends", || fault() != Some(ErrorKind::WritesHalted));
    assert_eq!(fault(), Some(ErrorKind::Fenced));
    assert_eq!(put(&old, "refused").unwrap_err().kind(), ErrorKind::Fenced);
    put(&new, "later").unwrap();
    new.verify().unwrap();
    assert_eq!(keys(&new), ["before", "later"]);
}

#[test]
fn etcds_clients_go_on_afterwards() {
    let Some(s3) = &shared_s3() else { return };
    let (proxy, storage) = Proxy::start(s3, "served");
    let db = Db::create_in(storage, KeyFile::generate().unwrap(), Options::default()).unwrap();
    let db = Arc::new(db);
    let server = Server::bind(([127, 0, 0, 1], 0).into()).unwrap();
    let url = format!("http://{}", server.local_addr());
    let server = server.etcd_api(Some(EtcdSettings::default()));
    let runtime = server::runtime().unwrap();
    runtime.spawn(server.serve(
        db.clone(),
        Transport::insecure_plaintext(),
        std::future::pending(),
    ));
    runtime.block_on(async {
        let channel = Channel::from_shared(url).unwrap().connect_lazy();
        let put = async |key: &str| {
            let request = PutRequest { key: key.into(), ..Default::default() };
            KvClient::new(channel.clone()).put(request).await
        };
        let all = WatchCreateRequest { key: vec![0], range_end: vec![0], ..Default::default() };
        let request =
            tokio_stream::once(WatchRequest { request: Some(Request::CreateRequest(all)) });
        let watch = WatchClient::new(channel.clone()).watch(request).await;
        let mut watch = watch.unwrap().into_inner();
        assert!(watch.message().await.unwrap().unwrap().created);

        proxy.set(Fate::Refused);
        assert_eq!(put("in doubt").await.unwrap_err().message(), "etcdserver: request timed out");
        proxy.refuse_a_listing();
        assert_eq!(put("refused").await.unwrap_err().message(), "etcdserver: no leader");
        proxy.set(Fate::Served);
        eventually("the outage ends", || db.health().is_ok());
        put("later").await.unwrap();

        let mut keys = Vec::new();
        while keys.len() < 2 {
            let events = watch.message().await.unwrap().unwrap().events;
            keys.extend(events.into_iter().map(|event| event.kv.unwrap().key));
        }
        assert_eq!(keys, [&b"in doubt"[..], b"later"]);
    });
}
