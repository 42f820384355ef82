//! Clients that take all that they can get, each in its own way. Refusals do not stop them.

use std::any::Any;
use std::time::Duration;

use etcd::wire::{watch_client::WatchClient, watch_request::Request, *};
use owner::Identity;
use sealstone_client::{Client, Scan, TransactionOptions};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::access::Site;
use crate::etcd_api::Etcd;

#[derive(Clone, Copy)]
pub enum Greed {
    UnreadScans,
    Transactions,
    Watches,
    UnreadWatches,
    Leases,
    LargeValues,
    SlowReader,
    AbandonedCalls,
}

impl Greed {
    pub const ALL: [Self; 8] = [
        Self::UnreadScans,
        Self::Transactions,
        Self::Watches,
        Self::UnreadWatches,
        Self::Leases,
        Self::LargeValues,
        Self::SlowReader,
        Self::AbandonedCalls,
    ];
}

pub struct Greedy {
    client: Client,
    etcd: Etcd,
    random: fastrand::Rng,
    held: Vec<Box<dyn Any + Send + Sync>>,
    /// Tasks that go on reading scans and watches while the client is otherwise idle.
    readers: JoinSet<()>,
    watches: usize,
    watched: Vec<u8>,
    watched_puts: usize,
}

const MAX_WATCHES: usize = 40;
const MAX_WATCHED_PUTS: usize = 3;

impl Greedy {
    pub async fn new(site: &Site, who: &Identity, mut random: fastrand::Rng) -> Self {
        let client = site.connect(who).await;
        let etcd = Etcd(site.channel(Some(who)).await.unwrap());
        Self {
            client,
            etcd,
            watched: format!("watched {}", random.u64(..)).into(),
            random,
            held: Vec::new(),
            readers: JoinSet::new(),
            watches: 0,
            watched_puts: 0,
        }
    }

    /// Whether a client of this kind has yet to do its worst.
    fn has_more_to_do(&self, greed: Greed) -> bool {
        matches!(greed, Greed::Watches | Greed::UnreadWatches) && self.watched_puts == 0
    }

    pub fn open_watches(&self) -> usize {
        self.watches
    }

    pub async fn run(mut self, greed: Greed, stop: watch::Receiver<bool>) -> Self {
        while !*stop.borrow() || self.has_more_to_do(greed) {
            // Its own unread streams may block its connection.
            let step = timeout(Duration::from_secs(1), self.step(greed)).await;
            if !matches!(step, Ok(Some(()))) {
                sleep(Duration::from_millis(20)).await;
            }
        }
        self
    }

    /// Makes one greedy request. Returns `None` if it is refused, or if there is nothing more to
    /// ask for.
    async fn step(&mut self, greed: Greed) -> Option<()> {
        let size = self.random.usize(..1 << 20);
        match greed {
            Greed::UnreadScans => {
                let scan = if self.random.bool() { Scan::all() } else { Scan::prefix("large") };
                let unread = self.client.scan(scan).await.ok()?;
                self.held.push(Box::new(std::sync::Mutex::new(unread)));
            }
            Greed::Transactions => {
                let options = TransactionOptions::default()
                    .pessimistic(self.random.bool())
                    .idle_timeout(Duration::from_secs(3));
                let tx = self.client.begin(options).await.ok()?;
                tx.put(format!("greedy {}", self.random.u64(..)), vec![0; size]).await.ok()?;
                tx.scan(Scan::prefix([0, 0]).limit(10)).await.ok()?;
                self.held.push(Box::new(tx));
            }
            Greed::Watches | Greed::UnreadWatches if self.watches < MAX_WATCHES => {
                self.watch(greed).await?
            }
            Greed::Watches | Greed::UnreadWatches => {
                // Only a few puts are made, so that the watchers can catch up in the end.
                (self.watched_puts < MAX_WATCHED_PUTS).then_some(())?;
                let put = PutRequest {
                    key: self.watched.clone(),
                    value: vec![0; size],
                    ..Default::default()
                };
                self.watched_puts += 1;
                self.etcd.kv().put(put).await.ok()?;
            }
            Greed::Leases => {
                let lease = LeaseGrantRequest { id: 0, ttl: 2 };
                let lease = self.etcd.leases().lease_grant(lease).await.ok()?.into_inner().id;
                let key = format!("lease {lease}{}", "k".repeat(size / 64)).into();
                self.etcd.kv().put(PutRequest { key, lease, ..Default::default() }).await.ok()?;
            }
            Greed::LargeValues => {
                let mut puts = JoinSet::new();
                for _ in 0..4 {
                    let client = self.client.clone();
                    puts.spawn(async move { drop(client.put("greedy", vec![0; 4 * size]).await) });
                }
                let put =
                    PutRequest { key: "greedy".into(), value: vec![0; size], ..Default::default() };
                drop(self.etcd.kv().put(put).await);
                puts.join_all().await;
            }
            Greed::SlowReader => {
                (self.readers.len() < 20).then_some(())?;
                let mut scan = self.client.scan(Scan::prefix([0, 0]).limit(300)).await.ok()?;
                self.readers.spawn(async move {
                    while let Ok(Some(_)) = scan.next().await {
                        sleep(Duration::from_millis(10)).await;
                    }
                });
            }
            Greed::AbandonedCalls => {
                let mut calls = JoinSet::new();
                for _ in 0..20 {
                    let client = self.client.clone();
                    let mut kv = self.etcd.kv();
                    let all =
                        RangeRequest { key: vec![0], range_end: vec![0], ..Default::default() };
                    calls.spawn(async move { drop(client.get("large").await) });
                    calls.spawn(async move { drop(kv.range(all).await) });
                }
                sleep(Duration::from_millis(self.random.u64(..30))).await;
                return None;
            }
        }
        Some(())
    }

    async fn watch(&mut self, greed: Greed) -> Option<()> {
        let create =
            WatchCreateRequest { key: self.watched.clone(), prev_kv: true, ..Default::default() };
        let create = WatchRequest { request: Some(Request::CreateRequest(create)) };
        let requests = tokio_stream::once(create);
        let mut replies =
            WatchClient::new(self.etcd.0.clone()).watch(requests).await.ok()?.into_inner();
        self.watches += 1;
        if matches!(greed, Greed::UnreadWatches) {
            self.held.push(Box::new(std::sync::Mutex::new(replies)));
        } else {
            self.readers.spawn(async move { while let Ok(Some(_)) = replies.message().await {} });
        }
        Some(())
    }
}
