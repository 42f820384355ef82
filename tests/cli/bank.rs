//! Transfers between accounts over gRPC, while the server is killed again and again.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::SeqCst};
use std::time::Duration;

use sealstone_client::{Client, ConnectOptions, Result, Scan, Transaction, TransactionOptions};

use crate::support::{LOCAL, Sandbox, Server, free_address};

const ACCOUNTS: u8 = 10;
const CLIENTS: u8 = 8;
const KILLS: i64 = 10;

#[test]
fn transfers_keep_their_total_and_apply_exactly_once_across_kills() {
    let sandbox = Sandbox::with_store("");
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let serve = format!("serve {LOCAL} --listen {} --insecure-no-tls", free_address());
    let mut server = Server::start(sandbox.command(&serve));
    let connect =
        || runtime.block_on(Client::connect(&server.url, ConnectOptions::default())).unwrap();
    let done = Arc::new(AtomicI64::new(0));
    let stop = Arc::new(AtomicBool::new(false));
    let start = |number| runtime.spawn(teller(connect(), number, done.clone(), stop.clone()));
    let tellers: Vec<_> = (0..CLIENTS).map(start).collect();
    let auditor = connect();
    let audit = |prefix: &'static str| {
        let entries = runtime
            .block_on(auditor.transact(|tx| async move { tx.scan(Scan::prefix(prefix)).await }));
        entries.unwrap().into_iter().map(|(_, value)| number(Some(value))).collect::<Vec<_>>()
    };

    for _ in 0..KILLS {
        let goal = done.load(SeqCst) + fastrand::i64(10..60);
        while done.load(SeqCst) < goal {
            assert!(!tellers.iter().any(|teller| teller.is_finished()), "a client gave up");
            std::thread::sleep(Duration::from_millis(1));
        }
        server.kill();
        server = Server::start(sandbox.command(&serve));
        assert_eq!(audit("account").iter().sum::<i64>(), 0);
    }
    stop.store(true, SeqCst);
    let acknowledged: Vec<_> =
        tellers.into_iter().map(|it| runtime.block_on(it).unwrap()).collect();
    let balances = audit("account");
    assert!(balances.iter().sum::<i64>() == 0 && balances.iter().any(|&balance| balance != 0));
    assert_eq!(audit("count"), acknowledged);
}

/// Returns how many transfers were acknowledged. Each also counts itself in the store.
async fn teller(client: Client, teller: u8, done: Arc<AtomicI64>, stop: Arc<AtomicBool>) -> i64 {
    let options = TransactionOptions::default().pessimistic(teller % 2 == 1);
    let mut count = 0;
    while count == 0 || !stop.load(SeqCst) {
        let from = fastrand::u8(..ACCOUNTS);
        let to = fastrand::u8(..ACCOUNTS);
        let amount = fastrand::i64(1..100);
        let transfer = |tx: Transaction| async move {
            add(&tx, format!("account{from}"), -amount).await?;
            add(&tx, format!("account{to}"), amount).await?;
            add(&tx, format!("count{teller}"), 1).await
        };
        client.transact_with(options, transfer).await.unwrap();
        count += 1;
        done.fetch_add(1, SeqCst);
    }
    count
}

async fn add(tx: &Transaction, key: String, amount: i64) -> Result<()> {
    let sum = number(tx.get(&key).await?) + amount;
    tx.put(key, sum.to_be_bytes()).await
}

fn number(value: Option<Vec<u8>>) -> i64 {
    value.map_or(0, |value| i64::from_be_bytes(value.try_into().unwrap()))
}
