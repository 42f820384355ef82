//! What a key rotation does to the connections between members.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use lsm::{KeyFile, RootKey};
use replication::KeyStep::{self, Accept, Forget, Use};
use replication::Keys;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::task::JoinSet;
use tokio::time::timeout;

use crate::fixture::{HANG, Machine, three, three_split_at};
use crate::{get, key, put, read, write};

fn new_key() -> KeyFile {
    KeyFile::from(&RootKey::from_bytes([9; 32]))
}

async fn take_step(machines: &[Machine], step: KeyStep) {
    for machine in machines {
        machine.running.as_ref().unwrap().rotation.step(step, new_key()).await.unwrap();
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_rotation_loses_no_message_and_moves_every_shard() {
    let mut machines = three_split_at(&key(5)).await;
    let is_over = Arc::new(AtomicBool::new(false));
    let mut load = JoinSet::new();
    for name in 0..12 {
        let (shards, is_over) = (machines[name % 3].shards(), is_over.clone());
        load.spawn(async move {
            for count in (0u32..).take_while(|count| *count == 0 || !is_over.load(Relaxed)) {
                write(&shards, put(name, count.to_string())).await;
                assert_eq!(read(&shards, name).await.unwrap(), count.to_string().as_bytes());
            }
        });
    }
    for step in [Accept, Use, Forget] {
        take_step(&machines, step).await;
    }
    is_over.store(true, Relaxed);
    load.join_all().await;

    machines[1].stop().await;
    machines[1].keys = new_key().into();
    machines[1].start().await;
    machines[1].wait_until_ready().await;
    assert!(
        (0..3).all(|number| machines[1].group(number).inspect(|state| state.finding.is_none()))
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn the_last_step_cuts_and_shuts_out_a_holder_of_only_the_old_key() {
    let mut machines = three().await;
    let mut outsider = Machine::new().await;
    outsider.start().await;
    let tunnels = outsider.running.as_ref().unwrap().tunnels.clone();
    take_step(&machines, Accept).await;
    take_step(&machines, Use).await;
    let mut near = tunnels.open(&machines[0].address).await.unwrap();
    near.write_all(&[1, 2]).await.and(near.flush().await).unwrap();
    let mut far = machines[0].running.as_mut().unwrap().opened.recv().await.unwrap();
    assert_eq!(far.read_u8().await.unwrap(), 1);

    take_step(&machines, Forget).await;
    assert!(far.read_u8().await.is_err() && far.write_u8(3).await.is_err());
    assert!(tunnels.open(&machines[0].address).await.is_err());
    let member = &machines[0].running.as_ref().unwrap().tunnels;
    assert!(member.open(&outsider.address).await.is_err());
    assert!(member.open(&machines[1].address).await.is_ok());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_member_with_both_keys_rejoins_peers_that_have_only_the_old_one() {
    let mut machines = three().await;
    machines[0].group(0).propose(put("kept", "yes")).await.unwrap();
    machines[2].stop().await;
    machines[2].keys = Keys::new(new_key(), Some(machines[0].keys.current().clone()));
    machines[2].start().await;
    machines[2].wait_until_ready().await;
    let early = machines[0].running.as_ref().unwrap().rotation.step(Forget, new_key());
    assert!(timeout(HANG, early).await.unwrap().is_err());
    for step in [Accept, Use, Forget] {
        take_step(&machines, step).await;
    }
    machines[1].stop().await;
    machines[1].keys = new_key().into();
    machines[1].start().await;
    machines[1].wait_until_ready().await;
    assert_eq!(get(&machines[1].group(0), "kept").await.unwrap(), b"yes");
    assert_eq!(machines[1].group(0).state().borrow().finding, None);
}
