//! The driver and the transport, on three members.
#![allow(clippy::indexing_slicing, clippy::panic, clippy::unwrap_used, reason = "a test may panic")]

mod fixture;
mod rotation;

use std::fs;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use lsm::{RootKey, TransactionOptions};
use machine::Principal;
use machine::command::{Action, Command, Write};
use replication::{Error, Finding, Recovery};
use sealstone_proto::v1::{Entry, Operation, operation::Change};
use shards::{Handle, Shards};
use tokio::time::timeout;

use self::fixture::{HANG, Machine, three, three_split_at, wait_until};

/// It is in every key and value.
const MARKER: &str = "Zq7Secret";

fn key(name: impl std::fmt::Display) -> String {
    format!("{MARKER}-{name}")
}

fn put(name: impl std::fmt::Display, value: impl Into<Vec<u8>>) -> Command {
    let change = Some(Change::Put(Entry { key: key(name).into(), value: value.into() }));
    let operations = vec![Operation { keyspace: String::new(), change }];
    Command::new(Principal::Owner, Action::Write(Write { operations, ..Write::default() }))
}

async fn get(group: &Handle, name: impl std::fmt::Display) -> Option<Vec<u8>> {
    group.read().await.unwrap().machine.db().get(key(name)).unwrap()
}

/// Writes to whichever shard has the key.
async fn write(shards: &Shards, command: Command) {
    shards.call(Principal::Owner, rpc::Party::Owner).write(command.action.unwrap()).await.unwrap();
}

async fn read(shards: &Shards, name: impl std::fmt::Display) -> Option<Vec<u8>> {
    let call = shards.call(Principal::Owner, rpc::Party::Owner);
    call.get("", &[key(name).into()], true, &|_| Ok(())).await.unwrap().remove(0)
}

fn has_marker(bytes: &[u8]) -> bool {
    String::from_utf8_lossy(bytes).contains(MARKER)
}

#[tokio::test(flavor = "multi_thread")]
async fn a_wiped_shard_is_rebuilt_and_no_host_sees_a_key_or_a_value() {
    let mut machines = three_split_at(&key("m")).await;
    // This is larger than a chunk of a snapshot, and than a window of HTTP/2.
    let large: String = (0..1u64 << 19).map(|it| key(it.wrapping_mul(it << 24 | 1) >> 9)).collect();
    write(&machines[2].shards(), put("large", large.clone())).await;
    write(&machines[0].shards(), put("small", MARKER)).await;
    let wiped = machines[2].group(1).id();
    machines[2].stop().await;
    for file in fs::read_dir(machines[2].dir()).unwrap().map(Result::unwrap) {
        if replication::shard_of_file(file.file_name().to_str().unwrap()) == Some(wiped) {
            fs::remove_file(file.path()).unwrap();
        }
    }
    let captured = machines[2].capture.lock().len();
    machines[2].start().await;
    machines[2].wait_until_ready().await;

    let [first, second] = [1, 2].map(|group| machines[2].group(group));
    assert!(get(&first, "large").await.unwrap() == large.as_bytes());
    assert_eq!(get(&first, "small").await, None);
    assert_eq!(get(&second, "small").await.unwrap(), MARKER.as_bytes());
    assert_eq!(first.state().borrow().finding, Some(Finding::Wiped));
    assert_eq!(second.state().borrow().finding, None);

    assert!(machines[2].capture.lock().len() > captured + (2 << 20));
    for machine in &mut machines {
        assert!(!has_marker(&machine.capture.lock()));
        for file in fs::read_dir(machine.dir()).unwrap() {
            // A running store may remove a file at any time.
            assert!(!has_marker(&fs::read(file.unwrap().path()).unwrap_or_default()));
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_follower_forwards_more_than_its_link_can_queue() {
    let machines = three().await;
    let mut groups = machines.iter().map(|machine| machine.group(0));
    let follower = groups.find(|it| !it.state().borrow().leads()).unwrap();
    let mut writes = tokio::task::JoinSet::new();
    for command in (0..10).map(|name| put(name, vec![name; 3 << 20])).collect::<Vec<_>>() {
        let follower = follower.clone();
        writes.spawn(async move { drop(follower.propose(command).await.unwrap()) });
    }
    writes.join_all().await;
    assert!(get(&follower, 9).await.unwrap() == vec![9; 3 << 20]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_rolling_restart_fails_no_call() {
    let mut machines = three_split_at(&key(1)).await;
    for turn in 0..3 {
        let shards = machines[(turn + 1) % 3].shards();
        let is_over = Arc::new(AtomicBool::new(false));
        let load = tokio::spawn({
            let is_over = is_over.clone();
            async move {
                let mut count = 0u32;
                while !is_over.load(Relaxed) || count == 0 {
                    count += 1;
                    write(&shards, put(turn, count.to_string())).await;
                    assert_eq!(read(&shards, turn).await.unwrap(), count.to_string().as_bytes());
                }
                count
            }
        });
        machines[turn].stop().await;
        machines[turn].start().await;
        machines[turn].wait_until_ready().await;
        is_over.store(true, Relaxed);
        let last = load.await.unwrap().to_string();
        assert_eq!(read(&machines[turn].shards(), turn).await.unwrap(), last.as_bytes());
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cluster_that_was_stopped_serves_again_only_after_a_recovery() {
    let mut machines = three().await;
    let (_, store) = machines[1].group(0).propose(put("kept", "yes")).await.unwrap();
    let heartbeat = store.prefix.heartbeat();
    drop(store);
    for machine in &mut machines {
        machine.stop().await;
    }
    for machine in &mut machines {
        machine.start().await;
    }
    let group = machines[2].group(0);
    assert!(matches!(group.read().await, Err(Error::NoReplica)));

    let address = machines[2].address.clone();
    let recovery =
        Recovery { address, heartbeats: vec![heartbeat], patience: 2000, ..Default::default() };
    assert_eq!(machines[2].shards().recover(recovery).await.unwrap(), (2, false));
    wait_until(&group, |state| state.is_ready).await;
    assert_eq!(get(&group, "kept").await.unwrap(), b"yes");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_write_waits_for_the_transaction_that_has_its_key() {
    let mut machine = Machine::new().await;
    machine.start().await;
    let group = machine.group(0);
    group.found(machine.address.clone(), usize::MAX).await.unwrap();
    let tenure = wait_until(&group, |state| state.tenure.is_some()).await.tenure.unwrap();
    let store = group.local().unwrap().machine;
    let transaction = store.db().begin(TransactionOptions::default().pessimistic(true)).unwrap();
    transaction.put(key("contested"), "first").unwrap();
    let write = Action::Write(Write::of_transaction(&transaction, None).unwrap());

    // The plain write is sent first, and a later one to another key passes it.
    let (plain, committed) = tokio::join!(biased; group.propose(put("contested", "second")), async {
        group.propose(put("other", "")).await.unwrap();
        group.commit(Command::new(Principal::Owner, write), tenure, Box::new(transaction)).await
    });
    assert!(plain.unwrap().0.position > committed.unwrap().0.position);
    assert_eq!(get(&group, "contested").await.unwrap(), b"second");
    machine.stop().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_process_with_another_key_is_no_peer() {
    let (mut founder, mut other) = (Machine::new().await, Machine::new().await);
    other.keys = (&RootKey::from_bytes([8; 32])).into();
    founder.start().await;
    other.start().await;
    let group = founder.group(0);
    group.found(founder.address.clone(), usize::MAX).await.unwrap();
    group.add(other.address.clone()).await.unwrap();
    // Many handshakes pass, and none leads to a member.
    let handshakes = async {
        while other.capture.lock().len() < 5000 {
            tokio::time::sleep(std::time::Duration::from_millis(10)).await;
        }
    };
    timeout(HANG, handshakes).await.unwrap();
    assert!(other.group(0).state().borrow().replica.is_none());

    other.stop().await;
    other.keys = founder.keys.clone();
    other.start().await;
    wait_until(&other.group(0), |state| state.is_ready).await;
}
