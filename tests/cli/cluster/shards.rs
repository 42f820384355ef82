//! Clusters with several shards.

use serde_json::Value;

use super::bank::{Bank, account, check_records};
use super::fixture::Cluster;
use crate::support::eventually;

fn shards(cluster: &Cluster) -> Vec<Value> {
    cluster.status()["shards"].as_array().unwrap().clone()
}

/// How many shards the member holds, and how many it leads.
fn load_of(cluster: &Cluster, shards: &[Value], index: usize) -> (usize, usize) {
    let peer = &*cluster.members[index].peer;
    let rows = shards.iter().flat_map(|shard| shard["members"].as_array().unwrap());
    (
        rows.filter(|row| row["peer_address"] == peer).count(),
        shards.iter().filter(|it| it["leader"] == peer).count(),
    )
}

/// Waits until these members hold three copies of each of `count` shards, and hold and lead them evenly.
fn wait_until_even(cluster: &Cluster, members: &[usize], count: usize) {
    eventually("the shards are even", || {
        let shards = shards(cluster);
        let (held, led): (Vec<_>, Vec<_>) =
            members.iter().map(|it| load_of(cluster, &shards, *it)).unzip();
        let is_even = |counts: &[usize], total: usize| {
            counts.iter().sum::<usize>() == total
                && counts.iter().all(|it| it.abs_diff(total / members.len()) <= 1)
        };
        is_even(&held, 3 * count) && is_even(&led, count)
    });
    cluster.run_on(members.iter().copied(), "cluster wait").ok();
}

fn split_at_m() -> Cluster {
    let mut cluster = Cluster::planned();
    cluster.start_all();
    cluster.run("cluster init --split-at m").ok();
    cluster
}

#[test]
fn five_members_and_eight_shards_keep_a_banks_total() {
    let mut cluster = Cluster::planned();
    let [_, spare] = [(); 2].map(|()| cluster.plan_member());
    cluster.start_all();
    let starts = [7, 14, 21, 28, 35].map(|number| format!("--split-at {}", account(number)));
    cluster.run_on(0..4, &format!("cluster init {}", starts.join(" "))).ok();
    let mut bank = Bank::open(&cluster);
    bank.goes_on();

    cluster.run_on(0..4, &format!("cluster add {}", cluster.members[spare].url)).ok();
    for number in [3, 31] {
        cluster.run(&format!("cluster split {}", account(number))).ok();
        bank.goes_on();
    }
    wait_until_even(&cluster, &[0, 1, 2, 3, 4], 8);
    for index in 0..5 {
        cluster.keep_copy(index);
        bank.goes_on();
        cluster.kill(index);
        bank.goes_on();
        match index % 3 {
            0 => cluster.roll_back(index),
            1 => cluster.wipe(index),
            _ => {}
        }
        cluster.start(index);
        cluster.run("cluster wait").ok();
    }
    cluster.run_on(1..5, &format!("cluster remove {}", cluster.members[0].url)).ok();
    cluster.kill(0);
    bank.goes_on();
    wait_until_even(&cluster, &[1, 2, 3, 4], 8);

    let transfers = bank.close();
    assert_eq!(check_records(&cluster.run_on([1], "scan").ok()), transfers);
}

#[test]
fn status_shows_each_shards_range_size_members_leader_and_lag() {
    let cluster = split_at_m();
    cluster.run("keyspace create other").ok();
    cluster.run("cluster split --keyspace other --hex 00ff").ok();
    cluster.run("cluster split m").ok();
    cluster.run("put z value").ok();
    wait_until_even(&cluster, &[0, 1, 2], 3);

    let shards = shards(&cluster);
    assert_eq!(
        Vec::from_iter(shards.iter().map(|it| it["start"]["hex"].as_str())),
        [None, Some("6d"), Some("00ff")]
    );
    assert_eq!((&shards[1]["end"], &shards[2]["end"]), (&shards[2]["start"], &Value::Null));
    assert!(shards[1]["bytes"].as_u64().unwrap() > 0 && shards[1]["members"][0]["lag"].is_u64());
    let text = cluster.run("cluster status").ok();
    assert!(text.contains(r#"Keys from "m" in default, before "\x00\xff" in other"#), "{text}");
    assert_eq!(cluster.metric(0, "sealstone_member_shards"), 3);
}

#[test]
fn a_shard_past_its_size_splits_by_itself() {
    let cluster = Cluster::running();
    cluster.run("cluster configure --split-size 1MiB").ok();
    cluster
        .sandbox
        .write("value", Vec::from_iter(std::iter::repeat_with(|| fastrand::u8(..)).take(300_000)));
    for key in 0..8 {
        cluster.run(&format!("put {key} --value-file value")).ok();
    }
    eventually("there are three shards", || shards(&cluster).len() >= 3);
    assert_eq!(cluster.run("scan --hex").ok().lines().count(), 8);
}

#[test]
fn a_recovery_refuses_a_shard_that_was_rolled_back_on_all_members() {
    let mut cluster = split_at_m();
    cluster.run("put a old").ok();
    (0..3).for_each(|index| cluster.keep_copy(index));
    cluster.run("put a new").ok();
    let heartbeat = cluster.run("heartbeat").ok();
    let recover = format!("cluster recover --expect {}", heartbeat.trim());
    cluster.kill_all();
    cluster.start_all();
    cluster.run(&recover).ok();
    assert_eq!(cluster.run("get a").ok(), "new\n");

    cluster.kill_all();
    (0..3).for_each(|index| cluster.roll_back(index));
    cluster.start_all();
    cluster.run(&recover).fails(4, "--accept-loss");
    cluster.run(&format!("{recover} --accept-loss")).ok();
    cluster.run("put z v").ok();
}

#[test]
fn a_stopped_members_shards_are_verified() {
    let mut cluster = split_at_m();
    cluster.run("put z v").ok();
    cluster.stop(2);
    let member = cluster.sandbox.store("--dir member2 --key-file key");
    member.run("verify").ok();
    let files = cluster.sandbox.files("member2");
    let (name, bytes) = files
        .iter()
        .find(|(name, _)| name.starts_with("shard-") && name.ends_with(".sst"))
        .unwrap();
    cluster.sandbox.write(&format!("member2/{name}"), [&[!bytes[0]], &bytes[1..]].concat());
    member.run("verify").fails(3, ".sst");
}

#[test]
fn more_shards_than_the_members_hold_are_refused() {
    let mut cluster = Cluster::planned();
    cluster.start_all();
    let starts = Vec::from_iter((0..16).map(|key| format!("--split-at {key}")));
    cluster.run(&format!("cluster init {}", starts.join(" "))).fails(2, "Nothing was changed");
    cluster.run(&format!("cluster init {}", starts[1..].join(" "))).ok();
    assert_eq!(shards(&cluster).len(), 16);
    cluster.run("cluster split z").fails(2, "add members first");
    cluster.run("cluster configure --copies 0").fails(2, "--copies");
}
