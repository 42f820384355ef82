//! Concurrent clients, through kills. Each reply names its revision, and a watch gives the whole
//! history, so one order is to be checked: it must explain every reply, and respect real time.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

use etcd::wire::{
    compare::*, kv_client::KvClient, request_op::Request, watch_client::WatchClient, *,
};
use tonic::transport::Channel;

use super::{Site, channel};

#[derive(Debug, Clone)]
enum Action {
    Read {
        found: Option<KeyValue>,
    },
    /// A write. If `expected` is given, it succeeds only if the key has that revision.
    Write {
        value: Vec<u8>,
        expected: Option<i64>,
        succeeded: bool,
    },
}

#[derive(Debug, Clone)]
struct Call {
    key: u8,
    action: Action,
    revision: i64,
    start: Instant,
    end: Instant,
}

#[derive(Default)]
struct Progress {
    calls: AtomicUsize,
    stop: AtomicBool,
}

#[tokio::test(flavor = "multi_thread")]
async fn histories_with_kills_are_linearizable() {
    let site = Site::new();
    let progress = Arc::<Progress>::default();
    let mut server = site.start();
    let clients: Vec<_> =
        (0..8).map(|id| tokio::spawn(client(id, channel(&server.url), progress.clone()))).collect();
    for kill in 0..=8 {
        let goal = progress.calls.load(SeqCst) + fastrand::usize(100..400);
        while progress.calls.load(SeqCst) < goal {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        if kill < 8 {
            server.kill();
            server = site.start();
        }
    }
    progress.stop.store(true, SeqCst);
    let mut calls = Vec::new();
    for client in clients {
        calls.extend(client.await.unwrap());
    }
    let history =
        history(channel(&server.url), calls.iter().map(|call| call.revision).max().unwrap()).await;
    assert_eq!(check(&calls, &history), None);

    // The check itself must be able to fail, so it is shown a stale read and a lost write.
    let mut stale =
        calls.iter().find(|call| matches!(call.action, Action::Read { .. })).unwrap().clone();
    stale.start = Instant::now();
    stale.end = Instant::now();
    assert!(check(&[calls.clone(), vec![stale]].concat(), &history).is_some());
    assert!(
        check(&calls, &history.into_iter().filter(|(revision, _)| revision % 9 > 0).collect())
            .is_some()
    );
}

/// A call that fails may or may not have taken effect. The history shows which.
async fn client(id: u8, channel: Channel, progress: Arc<Progress>) -> Vec<Call> {
    let mut kv = KvClient::new(channel);
    let mut calls = Vec::new();
    let mut seen = [0; 3];
    for count in (0..).take_while(|_| !progress.stop.load(SeqCst)) {
        let key = fastrand::u8(..3);
        let start = Instant::now();
        let outcome = if fastrand::bool() {
            let reply = kv.range(RangeRequest { key: vec![key], ..Default::default() }).await;
            reply.map(tonic::Response::into_inner).map(|mut reply| {
                seen[usize::from(key)] = reply.kvs.first().map_or(0, |found| found.mod_revision);
                (Action::Read { found: reply.kvs.pop() }, reply.header)
            })
        } else {
            let value = format!("{id}/{count}").into_bytes();
            let expected = fastrand::bool().then(|| seen[usize::from(key)]);
            let compare = expected.map(|revision| Compare {
                key: vec![key],
                target: CompareTarget::Mod.into(),
                operand: Some(Operand::ModRevision(revision)),
                ..Default::default()
            });
            let put = Request::RequestPut(PutRequest {
                key: vec![key],
                value: value.clone(),
                ..Default::default()
            });
            let txn = TxnRequest {
                compare: compare.into_iter().collect(),
                success: vec![RequestOp { request: Some(put) }],
                failure: vec![],
            };
            let reply = kv.txn(txn).await.map(tonic::Response::into_inner);
            reply.map(|reply| {
                (Action::Write { value, expected, succeeded: reply.succeeded }, reply.header)
            })
        };
        match outcome {
            Ok((action, header)) => {
                calls.push(Call {
                    key,
                    action,
                    revision: header.unwrap().revision,
                    start,
                    end: Instant::now(),
                });
                progress.calls.fetch_add(1, SeqCst);
            }
            Err(_) => tokio::time::sleep(Duration::from_millis(5)).await,
        }
    }
    calls
}

async fn history(channel: Channel, last: i64) -> BTreeMap<i64, KeyValue> {
    let all = WatchCreateRequest {
        key: vec![0],
        range_end: vec![0],
        start_revision: 1,
        ..Default::default()
    };
    let request = tokio_stream::once(WatchRequest {
        request: Some(watch_request::Request::CreateRequest(all)),
    });
    let mut replies = WatchClient::new(channel).watch(request).await.unwrap().into_inner();
    let mut history = BTreeMap::new();
    while !history.contains_key(&last) {
        for event in replies.message().await.unwrap().unwrap().events {
            let change = event.kv.unwrap();
            assert_eq!(change.mod_revision, history.len() as i64 + 2, "a gap, or a repeat");
            history.insert(change.mod_revision, change);
        }
    }
    assert_eq!(history.values().map(|it| &it.value).collect::<HashSet<_>>().len(), history.len());
    history
}

/// Returns the first call that the history does not explain.
fn check(calls: &[Call], history: &BTreeMap<i64, KeyValue>) -> Option<String> {
    let at = |key: u8, revision: i64| {
        history.range(..=revision).rev().map(|(_, it)| it).find(|it| it.key == [key])
    };
    let is_explained = |call: &Call| {
        let before =
            call.revision - i64::from(matches!(call.action, Action::Write { succeeded: true, .. }));
        let old = at(call.key, before);
        let fits = match &call.action {
            Action::Read { found } => found.as_ref() == old,
            Action::Write { value, expected, succeeded } => {
                let is_there = at(call.key, call.revision)
                    .is_some_and(|it| it.value == *value && it.mod_revision == call.revision);
                let should =
                    expected.is_none_or(|expected| expected == old.map_or(0, |it| it.mod_revision));
                should == *succeeded && is_there == *succeeded
            }
        };
        fits && calls.iter().all(|earlier| earlier.end >= call.start || earlier.revision <= before)
    };
    calls.iter().find(|call| !is_explained(call)).map(|call| format!("{call:?}"))
}
