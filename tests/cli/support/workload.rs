//! Concurrent gRPC writers that know exactly what the store must hold.
//!
//! A writer's batch `n` puts its key `n` and deletes its key `n - WINDOW`. So its whole state
//! follows from a count of batches, and a lost, torn or resurrected batch shows. No writer gets a
//! full window ahead of the last check, so every put is checked before it is deleted.

use std::ops::Range;
use std::sync::mpsc;

use sealstone_client::{Batch, Client, ConnectOptions, Durability, Error, Reason, Scan, Stats};
use tokio::runtime::Runtime;

use super::Server;

const WRITERS: u64 = 16;
const WINDOW: u64 = 400;

pub struct Workload {
    runtime: Runtime,
    writers: Vec<Writer>,
}

impl Workload {
    pub fn new() -> Self {
        // Buffered writes must outlive the process too.
        let level =
            |id| if id < WRITERS / 4 { Durability::Buffered } else { Durability::Unspecified };
        let writer =
            |id| Writer { id, durability: level(id), batches: 0, in_doubt: false, heartbeat: None };
        Self { runtime: Runtime::new().unwrap(), writers: (0..WRITERS).map(writer).collect() }
    }

    pub fn all_synced(mut self) -> Self {
        self.writers.iter_mut().for_each(|writer| writer.durability = Durability::Synced);
        self
    }

    /// Writes until each writer has failed or filled its window, and returns the failures.
    /// Calls `interrupt` under full load, once `count` batches are acknowledged.
    pub fn write(&mut self, url: &str, count: usize, interrupt: impl FnOnce()) -> Vec<Error> {
        let connect = |writer: &Writer| self.runtime.block_on(writer.connect(url));
        let clients: Vec<_> = self.writers.iter().map(connect).collect();
        let (acknowledge, acknowledged) = mpsc::channel();
        let tasks: Vec<_> = (self.writers.drain(..).zip(clients))
            .map(|(writer, client)| self.runtime.spawn(writer.write(client, acknowledge.clone())))
            .collect();
        drop(acknowledge);
        acknowledged.iter().take(count).for_each(drop);
        interrupt();

        let mut failures = Vec::new();
        for task in tasks {
            let (writer, failure) = self.runtime.block_on(task).unwrap();
            self.writers.push(writer);
            failures.extend(failure);
        }
        failures
    }

    /// Requires a restarted server to satisfy every heartbeat and hold exactly what was written.
    pub fn check(&mut self, server: &Server) {
        for writer in &mut self.writers {
            writer.batches = self.runtime.block_on(writer.check(&server.url));
            writer.in_doubt = false;
        }
    }

    /// Checks the contents of a server that has not restarted, whose failed writes are still undecided.
    pub fn check_running(&self, server: &Server) {
        for writer in &self.writers {
            self.runtime.block_on(writer.check(&server.url));
        }
    }

    pub fn stats(&self, server: &Server) -> Stats {
        self.runtime.block_on(async {
            self.writers[0].connect(&server.url).await.status().await.unwrap().stats.unwrap()
        })
    }

    pub fn batches(&self) -> u64 {
        self.writers.iter().map(|writer| writer.batches).sum()
    }
}

struct Writer {
    id: u64,
    durability: Durability,
    /// How many batches were acknowledged, or have been read back since.
    batches: u64,
    /// The next batch was sent and failed, so it may or may not be there.
    in_doubt: bool,
    heartbeat: Option<String>,
}

impl Writer {
    async fn connect(&self, url: &str) -> Client {
        let options = self.heartbeat.iter().fold(ConnectOptions::default(), ConnectOptions::expect);
        Client::connect(url, options).await.unwrap().durability(self.durability)
    }

    async fn write(
        mut self,
        client: Client,
        acknowledge: mpsc::Sender<()>,
    ) -> (Self, Option<Error>) {
        let end = self.batches + WINDOW;
        while self.batches < end {
            let mut batch = Batch::new();
            batch.put(self.key(self.batches), self.value(self.batches));
            if let Some(oldest) = self.batches.checked_sub(WINDOW) {
                batch.delete(self.key(oldest));
            }
            match client.write(batch).await {
                Ok(_) => self.batches += 1,
                Err(error) if error.reason() == Some(Reason::Busy) => continue,
                Err(error) => return (Self { in_doubt: true, ..self }, Some(error)),
            }
            self.heartbeat = client.last_heartbeat();
            acknowledge.send(()).unwrap();
        }
        (self, None)
    }

    /// Returns how many batches the store holds.
    async fn check(&self, url: &str) -> u64 {
        let client = self.connect(url).await;
        let scan = client.scan(Scan::prefix(format!("{:02}/", self.id))).await.unwrap();
        let found = scan.collect().await.unwrap();
        let next_landed = found.last().is_some_and(|(key, _)| *key == self.key(self.batches));
        let batches = self.batches + u64::from(self.in_doubt && next_landed);

        let live: Range<u64> = batches.saturating_sub(WINDOW)..batches;
        assert_eq!(found.len(), live.clone().count(), "writer {}, keys {live:?}", self.id);
        for (n, (key, value)) in live.zip(found) {
            assert_eq!(str::from_utf8(&key), str::from_utf8(&self.key(n)));
            assert!(value == self.value(n), "writer {}, key {n}: wrong value", self.id);
        }
        batches
    }

    fn key(&self, n: u64) -> Vec<u8> {
        format!("{:02}/{n:010}", self.id).into_bytes()
    }

    /// Makes a value of up to 4 KiB, which is sometimes empty.
    fn value(&self, n: u64) -> Vec<u8> {
        let mut random = fastrand::Rng::with_seed(n * WRITERS + self.id);
        random.u64(..).to_le_bytes().repeat(random.usize(..512))
    }
}
