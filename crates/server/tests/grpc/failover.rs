//! A client with several endpoints, which are proxies to one server.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use sealstone_client::{
    Batch, Client, ConnectOptions, Error, KeyRange, Reason, Scan, Swap, TransactionOptions,
};
use tokio::{join, net::TcpListener, task::JoinSet};

use crate::fixture::{Fixture, eventually, fill, refusal, soon};
use crate::proxy::{Mode, Proxy};

async fn connect(urls: &[&str]) -> Result<Client, Error> {
    soon("connecting", Client::connect(&urls.join(","), ConnectOptions::default())).await
}

/// Three endpoints, and a client that uses the first.
async fn three(fixture: &Fixture) -> ([Proxy; 3], Client) {
    loop {
        let to = || Proxy::to(fixture.address);
        let proxies = [to().await, to().await, to().await];
        let client = connect(&proxies.each_ref().map(|it| it.url.as_str())).await.unwrap();
        // On a busy machine the first endpoint may use up its head start.
        if proxies[1].connections() == 0 {
            return (proxies, client);
        }
    }
}

async fn becomes(client: &Client, key: &str, value: Option<&str>) {
    let holds = async || client.get(key).await.unwrap().as_deref() == value.map(str::as_bytes);
    eventually("the write is applied", holds).await;
}

/// Makes `call` lose its reply: `proxy` is killed once `applied` has returned.
async fn losing_reply<T>(
    proxy: &Proxy,
    call: impl Future<Output = T>,
    applied: impl Future<Output = ()>,
) -> T {
    proxy.set(Mode::DropReplies);
    let kill = async {
        applied.await;
        proxy.kill();
    };
    soon("the call ends", async { join!(call, kill).0 }).await
}

/// An endpoint that answers every call with `reason`, and its count of calls.
async fn refusing(reason: Reason) -> (String, Arc<AtomicUsize>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let calls = Arc::new(AtomicUsize::new(0));
    let count = calls.clone();
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            socket.set_nodelay(true).unwrap();
            let count = count.clone();
            tokio::spawn(async move {
                let Ok(mut connection) = h2::server::handshake(socket).await else { return };
                while let Some(Ok((_, mut reply))) = connection.accept().await {
                    count.fetch_add(1, SeqCst);
                    let response = reason.status("refused").into_http::<()>();
                    let _ = reply.send_response(response, true);
                }
            });
        }
    });
    (url, calls)
}

#[tokio::test]
async fn a_bad_list_is_refused_with_the_entry_at_fault() {
    for (list, words) in [
        ("", "no endpoint"),
        (" , ", "no endpoint"),
        ("http://127.0.0.1:1,,http://127.0.0.1:2", "entry 2"),
        ("http://127.0.0.1:1, 127.0.0.1:2", "\"127.0.0.1:2\" is not"),
        ("http://127.0.0.1:1,http://127.0.0.1:99999", "\"http://127.0.0.1:99999\" is not"),
        ("http://127.0.0.1:1,https://127.0.0.1:2", "\"https://127.0.0.1:2\" mix"),
    ] {
        let error = connect(&[list]).await.err().unwrap();
        assert!(matches!(&error, Error::Config(text) if text.contains(words)), "{list}: {error}");
    }
}

#[tokio::test]
async fn connecting_passes_over_dead_and_silent_endpoints() {
    let fixture = Fixture::new();
    let ([dead, also_dead, silent], _) = three(&fixture).await;
    dead.kill();
    also_dead.kill();
    silent.set(Mode::Silent);
    let list = format!(" {} , {},{}, ", dead.url, silent.url, fixture.url());
    let client = connect(&[&list]).await.unwrap();
    // A swap would be in doubt if it had been sent to the silent endpoint.
    assert!(matches!(client.compare_and_swap("k", None, Some(b"v")).await, Ok(Swap::Done(_))));

    let error = connect(&[&dead.url, &also_dead.url]).await.err().unwrap();
    let Error::Connection(text) = error else { panic!("{error}") };
    assert!(text.contains(&dead.url) && text.contains(&also_dead.url), "{text}");
}

#[tokio::test]
async fn calls_leave_an_endpoint_that_goes_silent() {
    let fixture = Fixture::new();
    let ([first, ..], client) = three(&fixture).await;
    client.put("old", "v").await.unwrap();
    first.set(Mode::Silent);
    let swap = client.compare_and_swap("swapped", None, Some(b"v"));
    let calls = async { join!(client.get("old"), client.put("new", "v"), swap) };
    let (read, written, swapped) = soon("the calls end", calls).await;
    assert_eq!(read.unwrap().unwrap(), b"v");
    written.unwrap();
    assert_eq!(refusal(swapped), Reason::OutcomeUnknown);
    assert_eq!(client.multi_get(["new", "swapped"]).await.unwrap(), [Some(b"v".into()), None]);
}

#[tokio::test]
async fn calls_that_fail_together_move_on_once() {
    let fixture = Fixture::new();
    let ([first, second, third], client) = three(&fixture).await;
    first.set(Mode::Silent);
    let mut calls = JoinSet::new();
    for key in 0..20 {
        let client = client.clone();
        calls.spawn(async move { client.put([key], "marker").await.unwrap() });
    }
    soon("the calls are sent", first.receives("marker", 20)).await;
    first.kill();
    calls.join_all().await;
    assert_eq!(second.connections(), 1);
    // The third is chosen only if the second uses up its head start.
    let all_at_one = async {
        tokio::select! {
            () = second.receives("marker", 20) => {}
            () = third.receives("marker", 20) => {}
        }
    };
    soon("one endpoint gets them all", all_at_one).await;
}

#[tokio::test]
async fn a_write_whose_reply_is_lost_takes_effect_once() {
    let fixture = Fixture::new();
    let other = fixture.client().await;
    for kind in ["put", "delete", "range", "batch"] {
        other.put("k", "before").await.unwrap();
        let ([first, ..], client) = three(&fixture).await;
        let write = async {
            match kind {
                "put" => client.put("k", "put").await,
                "delete" => client.delete("k").await,
                "range" => client.delete_range(KeyRange::new("a".."z")).await,
                _ => client.write(Batch::new().delete("j").delete("k").clone()).await,
            }
        };
        // A second effect would undo the other client's write.
        let overwrite = async {
            becomes(&other, "k", (kind == "put").then_some("put")).await;
            other.put("k", "after").await.unwrap();
        };
        losing_reply(&first, write, overwrite).await.unwrap();
        assert_eq!(client.get("k").await.unwrap().unwrap(), b"after", "{kind}");
    }
}

#[tokio::test]
async fn a_write_without_an_id_is_sent_again_only_if_it_never_left() {
    let fixture = Fixture::new();
    let other = fixture.client().await;
    let ([first, second, _third], client) = three(&fixture).await;
    let undo = async {
        becomes(&other, "k", Some("v")).await;
        other.delete("k").await.unwrap();
    };
    let swap = || client.compare_and_swap("k", None, Some(b"v"));
    assert_eq!(refusal(losing_reply(&first, swap(), undo).await), Reason::OutcomeUnknown);
    assert_eq!(client.get("k").await.unwrap(), None);

    // The client sees the connection close while it is idle, and is then refused a new one.
    second.kill();
    other.put("some", "round trips").await.unwrap();
    other.get("some").await.unwrap();
    assert!(matches!(swap().await.unwrap(), Swap::Done(_)));
}

#[tokio::test]
async fn a_refusal_after_a_lost_reply_leaves_the_write_in_doubt() {
    let fixture = Fixture::new();
    let other = fixture.client().await;
    let first = Proxy::to(fixture.address).await;
    let client = connect(&[&first.url]).await.unwrap();
    let put = losing_reply(&first, client.put("k", "1"), becomes(&other, "k", Some("1"))).await;
    assert!(matches!(put, Err(Error::Connection(_))), "one endpoint does not fail over");

    let (unknown, calls) = refusing(Reason::OutcomeUnknown).await;
    let client = connect(&[&unknown, &unknown]).await.unwrap();
    assert_eq!(refusal(client.drop_keyspace("any").await), Reason::OutcomeUnknown);
    assert!(calls.load(SeqCst) <= 3, "at most two probes and one try");

    let first = Proxy::to(fixture.address).await;
    let (halted, calls) = refusing(Reason::WritesHalted).await;
    let client = loop {
        let client = connect(&[&first.url, &halted]).await.unwrap();
        if calls.swap(0, SeqCst) == 0 {
            break client;
        }
    };
    let put = losing_reply(&first, client.put("k", "2"), becomes(&other, "k", Some("2"))).await;
    assert!(put.as_ref().is_err_and(|error| error.to_string().contains("may or may not")));
    assert_eq!(refusal(put), Reason::OutcomeUnknown);
    assert_eq!(refusal(client.put("k", "3").await), Reason::WritesHalted);
}

#[tokio::test]
async fn any_call_moves_on_from_an_endpoint_that_did_nothing() {
    let fixture = Fixture::new();
    let (closed, _) = refusing(Reason::Closed).await;
    let (no_quorum, calls) = refusing(Reason::NoQuorum).await;
    let client = connect(&[&closed, &no_quorum, &fixture.url()]).await.unwrap();
    assert!(matches!(client.compare_and_swap("k", None, Some(b"v")).await, Ok(Swap::Done(_))));
    let before = calls.load(SeqCst);
    client.get("k").await.unwrap();
    assert_eq!(calls.load(SeqCst), before, "the client stays where it is");
}

#[tokio::test]
async fn a_call_goes_round_and_ends_with_the_most_telling_error() {
    let fixture = Fixture::new();
    let dead = Proxy::to(fixture.address).await;
    dead.kill();
    let (closed, _) = refusing(Reason::Closed).await;
    let (no_quorum, calls) = refusing(Reason::NoQuorum).await;
    let client = connect(&[&no_quorum, &closed, &dead.url]).await.unwrap();
    let skip_ahead = async {
        eventually("the call comes round again", async || calls.load(SeqCst) > 5).await;
        tokio::time::pause();
    };
    assert_eq!(refusal(join!(client.put("k", "v"), skip_ahead).0), Reason::NoQuorum);
}

#[tokio::test]
async fn a_transaction_commits_once_wherever_its_endpoint_dies() {
    let fixture = Fixture::new();
    let other = fixture.client().await;
    let ([first, second, _third], client) = three(&fixture).await;
    let runs = AtomicUsize::new(0);
    let (first, second, runs) = (&first, &second, &runs);
    let append = client.transact(|tx| async move {
        let count = tx.get("count").await?.unwrap_or_default();
        if runs.fetch_add(1, SeqCst) == 0 {
            first.kill();
        }
        tx.put("count", [&count[..], b"|"].concat()).await?;
        second.set(Mode::DropReplies);
        Ok(())
    });
    let kill = async {
        becomes(&other, "count", Some("|")).await;
        second.kill();
    };
    join!(append, kill).0.unwrap();
    assert_eq!(runs.load(SeqCst), 2);
    assert_eq!(client.get("count").await.unwrap().unwrap(), b"|");
}

#[tokio::test]
async fn a_plain_commit_whose_reply_is_lost_is_in_doubt() {
    let fixture = Fixture::new();
    let other = fixture.client().await;
    let ([first, ..], client) = three(&fixture).await;
    let tx = client.begin(TransactionOptions::default()).await.unwrap();
    tx.put("k", "v").await.unwrap();
    let commit = losing_reply(&first, tx.commit(), becomes(&other, "k", Some("v"))).await;
    assert_eq!(refusal(commit), Reason::OutcomeUnknown);
}

#[tokio::test]
async fn a_stream_moves_only_before_its_first_reply() {
    let fixture = Fixture::new();
    fill(&fixture.client().await, 64, 64 << 10).await;
    let ([first, second, third], client) = three(&fixture).await;
    first.kill();
    third.kill();
    let mut entries = client.scan(Scan::all()).await.unwrap();
    let mut export = client.export().await.unwrap();
    entries.next().await.unwrap().unwrap();
    second.kill();
    assert!(matches!(entries.collect().await, Err(Error::Connection(_))));
    assert!(matches!(export.read("any", 0).await, Err(Error::Connection(_))));
}

#[tokio::test]
async fn a_batch_too_large_for_a_request_id_goes_without_one() {
    let fixture = Fixture::with(
        lsm::Options::default().memory_budget(8 << 20),
        server::Transport::insecure_plaintext(),
    );
    let client = connect(&[&fixture.url(), &fixture.url()]).await.unwrap();
    let mut batch = Batch::new();
    batch.put("large", vec![0; 1600 << 10]);
    assert_eq!(refusal(client.write_once(batch.clone(), "id").await), Reason::LimitExceeded);
    client.write(batch).await.unwrap();
    assert!(client.get("large").await.unwrap().is_some());
}

#[tokio::test]
async fn the_next_endpoint_is_held_to_the_heartbeat() {
    let (fixture, stranger) = (Fixture::new(), Fixture::new());
    let first = Proxy::to(fixture.address).await;
    let second = Proxy::to(stranger.address).await;
    second.set(Mode::Silent);
    let client = connect(&[&first.url, &second.url]).await.unwrap();
    client.put("k", "v").await.unwrap();
    second.set(Mode::Forward);
    first.kill();
    assert_eq!(refusal(client.get("k").await), Reason::Forked);
}

#[tokio::test]
async fn streams_that_fail_over_can_run_in_a_spawned_task() {
    let fixture = Fixture::new();
    let ([first, ..], client) = three(&fixture).await;
    first.kill();
    let calls = tokio::spawn(async move {
        client.verify(drop).await?;
        client.compact(drop).await?;
        client.export().await?;
        client.transact(|tx| async move { tx.put("k", "v").await }).await?;
        client.scan(Scan::all()).await?.collect().await
    });
    assert_eq!(calls.await.unwrap().unwrap().len(), 1);
}
