//! Many scans, and scans that nobody reads.

use sealstone_client::{Entries, Error, Reason, Scan};
use tokio::task::JoinSet;

use crate::fixture::{Fixture, eventually, fill, refusal};

/// At 4 KiB each, these records are several times what the buffers between server and reader can
/// hold.
const RECORDS: u32 = 1_500;

async fn count_in_order(entries: &mut Entries) -> Result<u32, Error> {
    let mut count = 0_u32;
    while let Some((key, value)) = entries.next().await? {
        assert_eq!((key, value.len()), (count.to_be_bytes().to_vec(), 4_096));
        count += 1;
    }
    Ok(count)
}

#[test]
fn a_hundred_full_scans_finish_beside_one_that_is_not_read() {
    server::runtime().unwrap().block_on(async {
        let fixture = Fixture::new();
        let client = fixture.client().await;
        fill(&client, RECORDS, 4_096).await;
        let mut unread = client.scan(Scan::all()).await.unwrap();

        // All scans are opened, and stall, before any is read. There are more of them than the
        // server has threads.
        let mut scans = Vec::new();
        for _ in 0..100 {
            scans.push(client.scan(Scan::all()).await.unwrap());
        }
        client.put("later", "write").await.unwrap();
        assert_eq!(client.get("later").await.unwrap().unwrap(), b"write");

        let readers: JoinSet<_> = scans
            .into_iter()
            .map(|mut entries| async move { count_in_order(&mut entries).await.unwrap() })
            .collect();
        assert_eq!(readers.join_all().await, [RECORDS; 100]);
        assert_eq!(count_in_order(&mut unread).await.unwrap(), RECORDS, "it kept its snapshot");
    });
}

#[tokio::test]
async fn scans_past_the_limit_are_refused_until_one_is_dropped() {
    let fixture = Fixture::new();
    let client = fixture.client().await;
    fill(&client, RECORDS, 4_096).await;
    let mut scans = Vec::new();
    for _ in 0..128 {
        scans.push(client.scan(Scan::all()).await.unwrap());
    }
    assert_eq!(refusal(client.scan(Scan::all()).await), Reason::Busy);

    scans.pop();
    // The cancellation and the new scan race to the server.
    for _ in 0..10_000 {
        if client.scan(Scan::all()).await.is_ok() {
            return;
        }
    }
    panic!("the dropped scan kept its slot");
}

#[tokio::test]
async fn shutdown_cuts_a_stalled_scan_and_its_reader_is_told() {
    let mut fixture = Fixture::new();
    let client = fixture.client().await;
    fill(&client, RECORDS, 4_096).await;
    let mut stalled = client.scan(Scan::all()).await.unwrap();
    let _silent = std::net::TcpStream::connect(fixture.address).unwrap();

    fixture.stop().await;
    assert!(matches!(count_in_order(&mut stalled).await, Err(Error::Connection(_))));
    assert!(stalled.next().await.is_err(), "a cut scan never looks complete");
    fixture.start("live");
    let mut again = fixture.client().await.scan(Scan::all()).await.unwrap();
    assert_eq!(count_in_order(&mut again).await.unwrap(), RECORDS);
}

#[tokio::test]
async fn an_abandoned_scan_ends_with_the_reason_and_later_gives_back_its_last_page() {
    let mut fixture = Fixture::new();
    fixture.limits.patience.reading = std::time::Duration::from_secs(2);
    fixture.stop().await;
    fixture.start("live");
    let client = fixture.client().await;
    fill(&client, RECORDS, 4_096).await;
    let mut abandoned = client.scan(Scan::all()).await.unwrap();
    // Once only one page is still charged, the call and its cursor are gone, so the scan has ended.
    tokio::time::sleep(fixture.limits.patience.reading / 2).await;
    fixture.memory_falls_to(72 << 10).await;
    assert_eq!(refusal(count_in_order(&mut abandoned).await), Reason::ScanStalled);

    let mut never_read = client.scan(Scan::all()).await.unwrap();
    fixture.memory_falls_to(0).await;
    assert!(count_in_order(&mut never_read).await.is_err());
}

#[tokio::test]
async fn unread_replies_are_given_up_early_when_another_client_needs_their_memory() {
    let mut fixture = Fixture::new();
    fixture.limits.memory = 48 << 20;
    fixture.limits.patience.crowded = std::time::Duration::from_millis(200);
    fixture.stop().await;
    fixture.start("live");
    let greedy = fixture.client().await;
    fill(&greedy, 2, 4 << 20).await;
    let mut unread = Vec::new();
    for _ in 0..8 {
        unread.push(greedy.scan(Scan::all()).await.unwrap());
    }
    tokio::time::sleep(3 * fixture.limits.patience.crowded).await;
    assert!(fixture.metric("traffic_bytes").await > 32 << 20, "no one has needed it yet");

    let other = fixture.client().await;
    let put = async || other.put("large", vec![0; 16 << 20]).await;
    assert_eq!(refusal(put().await), Reason::Busy);
    eventually("the put fits", async || put().await.is_ok()).await;
}
