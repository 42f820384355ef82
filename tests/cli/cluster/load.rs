//! Clients that write without a pause, and remember what was acknowledged.
//!
//! Each writes numbered keys. Every other one does so in a transaction that also raises a counter,
//! so a write that takes effect twice leaves the counter above the number of keys.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use sealstone_client::{Client, ConnectOptions, Result};
use tokio::runtime::Runtime;
use tokio::task::JoinHandle;

use super::fixture::Cluster;
use crate::support::eventually;

/// Each member is the first endpoint of one writer of either kind.
const WRITERS: usize = 6;

#[derive(Default)]
struct Progress {
    acknowledged: [AtomicUsize; WRITERS],
    is_ending: AtomicBool,
}

pub struct Load {
    runtime: Runtime,
    writers: Vec<JoinHandle<Result<()>>>,
    progress: Arc<Progress>,
}

/// How many writes each writer has had acknowledged.
pub struct Acknowledged([usize; WRITERS]);

impl Load {
    pub fn on(cluster: &Cluster) -> Self {
        let runtime = Runtime::new().unwrap();
        let progress = Arc::<Progress>::default();
        let start = |writer: usize| {
            let list = cluster.list((0..3).map(|index| (index + writer) % 3));
            runtime.spawn(write(list, cluster.connect_options(), writer, progress.clone()))
        };
        let writers = (0..WRITERS).map(start).collect();
        let mut load = Self { runtime, writers, progress };
        load.goes_on();
        load
    }

    /// Waits until each writer has had more writes acknowledged.
    pub fn goes_on(&mut self) {
        let before = self.progress.counts();
        eventually("every writer goes on", || {
            if let Some(ended) = self.writers.iter_mut().find(|it| it.is_finished()) {
                panic!("a writer has failed: {:?}", self.runtime.block_on(ended));
            }
            self.progress.counts().iter().zip(before).all(|(now, before)| *now >= before + 5)
        });
    }

    /// Ends the writers, none of whose calls may have failed.
    pub fn finish(self) -> Acknowledged {
        self.progress.is_ending.store(true, SeqCst);
        for writer in self.writers {
            self.runtime.block_on(writer).unwrap().unwrap();
        }
        Acknowledged(self.progress.counts())
    }

    /// Ends them in the middle of their calls.
    pub fn abandon(self) -> Acknowledged {
        drop(self.runtime);
        Acknowledged(self.progress.counts())
    }
}

impl Progress {
    fn counts(&self) -> [usize; WRITERS] {
        self.acknowledged.each_ref().map(|count| count.load(SeqCst))
    }
}

impl Acknowledged {
    /// Checks that the member has each of the writes, once.
    pub fn are_on(&self, cluster: &Cluster, member: usize) {
        let records = cluster.run_on([member], "scan").ok();
        for (writer, acknowledged) in self.0.into_iter().enumerate() {
            let prefix = format!("key/{writer}/");
            let numbers = records.lines().filter_map(|line| line.strip_prefix(&prefix));
            let numbers: Vec<usize> = numbers.map(|it| it[..8].parse().unwrap()).collect();
            assert_eq!(numbers, Vec::from_iter(0..numbers.len()));
            assert!((acknowledged..=acknowledged + 1).contains(&numbers.len()), "{writer}");
            let counter = format!("count/{writer}\t{}\n", numbers.len());
            assert!(!has_counter(writer) || records.contains(&counter), "no {counter}");
        }
    }
}

fn has_counter(writer: usize) -> bool {
    writer % 2 == 1
}

async fn write(
    list: String,
    options: ConnectOptions,
    writer: usize,
    progress: Arc<Progress>,
) -> Result<()> {
    let client = Client::connect(&list, options).await?;
    let acknowledged = &progress.acknowledged[writer];
    let counter = &format!("count/{writer}");
    while !progress.is_ending.load(SeqCst) {
        let key = &format!("key/{writer}/{:08}", acknowledged.load(SeqCst));
        if has_counter(writer) {
            let counted = client.transact(|tx| async move {
                let count = tx.get(counter).await?.unwrap_or(b"0".into());
                let count: usize = String::from_utf8(count).unwrap().parse().unwrap();
                tx.put(counter, (count + 1).to_string()).await?;
                tx.put(key, "value").await
            });
            counted.await?;
        } else {
            client.put(key, "value").await?;
        }
        acknowledged.fetch_add(1, SeqCst);
    }
    Ok(())
}
