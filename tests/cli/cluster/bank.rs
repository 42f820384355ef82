//! Clients that move money between accounts, and others that check its total.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};

use sealstone_client::{
    Batch, Client, ConnectOptions, Error, Reason, Result, Scan, TransactionOptions,
};
use tokio::runtime::Runtime;
use tokio::task::JoinHandle;

use super::fixture::Cluster;
use crate::support::eventually;

pub const ACCOUNTS: u64 = 40;
const DEPOSIT: i64 = 100;
const TELLERS: usize = 4;

#[derive(Default)]
struct Progress {
    /// Each teller's transfers, and last the audits.
    counts: [AtomicU64; TELLERS + 1],
    is_ending: AtomicBool,
}

pub struct Bank {
    runtime: Runtime,
    tasks: Vec<JoinHandle<Result<()>>>,
    progress: Arc<Progress>,
}

pub fn account(number: u64) -> String {
    format!("account/{number:02}")
}

fn amount(value: Option<Vec<u8>>) -> i64 {
    value.map_or(0, |value| String::from_utf8(value).unwrap().parse().unwrap())
}

impl Bank {
    pub fn open(cluster: &Cluster) -> Self {
        let (runtime, progress) = (Runtime::new().unwrap(), Arc::<Progress>::default());
        let count = cluster.members.len();
        let connect = |first: usize| {
            let list = cluster.list((0..count).map(|index| (index + first) % count));
            runtime.block_on(Client::connect(&list, ConnectOptions::default())).unwrap()
        };
        let mut deposits = Batch::new();
        (0..ACCOUNTS).for_each(|number| _ = deposits.put(account(number), DEPOSIT.to_string()));
        runtime.block_on(connect(0).write(deposits)).unwrap();
        let tellers = (0..TELLERS)
            .map(|teller| runtime.spawn(transfer(connect(teller), teller, progress.clone())));
        let tasks =
            tellers.chain([runtime.spawn(audit(connect(TELLERS), progress.clone()))]).collect();
        Self { runtime, tasks, progress }
    }

    /// Waits until each client has got further.
    pub fn goes_on(&mut self) {
        let counts =
            |progress: &Progress| progress.counts.each_ref().map(|count| count.load(SeqCst));
        let before = counts(&self.progress);
        eventually("every client goes on", || {
            if let Some(ended) = self.tasks.iter_mut().find(|it| it.is_finished()) {
                panic!("a client has failed: {:?}", self.runtime.block_on(ended));
            }
            counts(&self.progress).iter().zip(before).all(|(now, before)| *now >= before + 3)
        });
    }

    /// Ends the clients, and returns how many transfers each teller has had acknowledged.
    pub fn close(self) -> Vec<u64> {
        self.progress.is_ending.store(true, SeqCst);
        self.tasks.into_iter().for_each(|task| self.runtime.block_on(task).unwrap().unwrap());
        self.progress.counts.iter().take(TELLERS).map(|count| count.load(SeqCst)).collect()
    }
}

/// Checks the total in the output of `scan`, and returns how many transfers each teller has made.
pub fn check_records(records: &str) -> Vec<u64> {
    let values = |prefix: &str| {
        let lines = records.lines().filter(|line| line.starts_with(prefix));
        Vec::from_iter(lines.map(|line| line.split_once('\t').unwrap().1.parse::<i64>().unwrap()))
    };
    assert_eq!(values("account/").iter().sum::<i64>(), ACCOUNTS as i64 * DEPOSIT);
    values("transfers/").into_iter().map(i64::cast_unsigned).collect()
}

async fn transfer(client: Client, teller: usize, progress: Arc<Progress>) -> Result<()> {
    let mut rng = fastrand::Rng::with_seed(teller as u64);
    let options = TransactionOptions::default().pessimistic(teller % 2 == 1);
    while !progress.is_ending.load(SeqCst) {
        let from = rng.u64(..ACCOUNTS);
        let to = (from + rng.u64(1..ACCOUNTS)) % ACCOUNTS;
        let changes = &[(account(from), -7), (account(to), 7), (format!("transfers/{teller}"), 1)];
        let moved = client.transact_with(options, |tx| async move {
            for (key, change) in changes {
                let old = amount(tx.get_for_update(key).await?);
                tx.put(key, (old + change).to_string()).await?;
            }
            Ok::<_, Error>(())
        });
        match moved.await {
            Ok(()) => _ = progress.counts[teller].fetch_add(1, SeqCst),
            Err(error) if error.reason() == Some(Reason::LockTimeout) => {}
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

async fn audit(client: Client, progress: Arc<Progress>) -> Result<()> {
    while !progress.is_ending.load(SeqCst) {
        match async { client.scan(Scan::prefix("account/")).await?.collect().await }.await {
            Ok(entries) => {
                let total: i64 = entries.into_iter().map(|(_, value)| amount(Some(value))).sum();
                assert_eq!(total, ACCOUNTS as i64 * DEPOSIT);
                progress.counts[TELLERS].fetch_add(1, SeqCst);
            }
            // A scan ends with the member that it is reading from.
            Err(error)
                if matches!(
                    error.reason(),
                    None | Some(Reason::NoQuorum | Reason::Closed | Reason::LockTimeout)
                ) => {}
            Err(error) => return Err(error),
        }
        tokio::time::sleep(std::time::Duration::from_millis(20)).await;
    }
    Ok(())
}
