//! Unicode's character database goes in, and comes out identical.

use std::{collections::BTreeMap, io::Write};

use lsm::{Options, Suite};
use sealstone_client::{Batch, Client, Scan};
use server::Transport;

use crate::fixture::{Fixture, reconnect};

const SOURCE: &str = "/usr/share/unicode/UnicodeData.txt";

async fn assert_holds(client: &Client, records: &[(Vec<u8>, Vec<u8>)]) {
    assert!(client.scan(Scan::all()).await.unwrap().collect().await.unwrap() == records);
    let backwards = client.scan(Scan::all().reverse()).await.unwrap().collect().await.unwrap();
    assert!(backwards.iter().rev().eq(records));
    let sample = records.iter().step_by(17);
    let values = client.multi_get(sample.clone().map(|(key, _)| key)).await.unwrap();
    assert!(values.iter().map(Option::as_ref).eq(sample.map(|(_, value)| Some(value))));
}

async fn round_trip(suite: Suite) {
    let Ok(text) = std::fs::read_to_string(SOURCE) else {
        assert!(std::env::var_os("SEALSTONE_REQUIRE_TOOLS").is_none(), "{SOURCE} is missing");
        // This writes to stderr directly, because the test harness would hide `eprintln!`.
        let notice = format!("SKIPPED: {SOURCE} is missing; install Debian's unicode-data\n");
        return std::io::stderr().write_all(notice.as_bytes()).unwrap();
    };
    let fields = text.lines().map(|line| line.split_once(';').unwrap());
    let records: BTreeMap<Vec<u8>, Vec<u8>> = fields.map(|(k, v)| (k.into(), v.into())).collect();
    let records = Vec::from_iter(records);
    assert!(records.len() > 30_000);

    let options = Options::default().suite(suite).memtable_size(512 << 10).table_size(256 << 10);
    let mut fixture = Fixture::with(options, Transport::insecure_plaintext());
    let client = fixture.client().await;
    for chunk in records.chunks(1_000) {
        let mut batch = Batch::new();
        for (key, value) in chunk {
            batch.put(key, value);
        }
        client.write(batch).await.unwrap();
    }
    assert_holds(&client, &records).await;

    fixture.stop().await;
    fixture.start("live");
    reconnect(&client).await;
    client.compact(|progress| assert!(progress.done <= progress.total)).await.unwrap();
    assert_holds(&client, &records).await;

    let mut reports = 0;
    let verified = client.verify(|_| reports += 1).await.unwrap();
    assert_eq!(verified.entries, records.len() as u64);
    assert!(reports > 0);
    let stats = client.status().await.unwrap().stats.unwrap();
    assert_eq!(stats.suite, suite.to_string());
    assert_eq!(stats.levels.iter().map(|level| level.entries).sum::<u64>(), verified.entries);
}

#[tokio::test]
async fn under_the_fast_suite() {
    round_trip(Suite::Fast).await;
}

#[tokio::test]
async fn under_the_tweezer_suite() {
    round_trip(Suite::Tweezer).await;
}
