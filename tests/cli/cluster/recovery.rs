//! `cluster recover`, after a majority has stopped.

use std::fs::{self, File};

use super::fixture::Cluster;
use super::load::Load;
use crate::support::{Process, eventually};

/// Kills every member, with a write that the copies of their directories lack. Returns a heartbeat
/// that covers it.
fn killed_after_a_write(cluster: &mut Cluster) -> String {
    cluster.run("put k old").ok();
    for index in 0..3 {
        cluster.run_on([index], "get k").ok();
        cluster.keep_copy(index);
    }
    cluster.run("put k new").ok();
    let heartbeat = cluster.run("heartbeat").ok();
    // A majority need not include the last member, so it is made to catch up.
    cluster.run_on([2], "put other value").ok();
    cluster.kill_all();
    heartbeat
}

#[test]
fn every_acknowledged_write_is_back_after_all_members_were_killed() {
    let mut cluster = Cluster::running();
    let mut load = Load::on(&cluster);
    let heartbeat = cluster.run("heartbeat").ok();
    cluster.run("cluster recover --accept-loss").fails(6, "still running");
    load.goes_on();
    assert_eq!(cluster.status()["generation"], 1);
    cluster.kill_all();
    let acknowledged = load.abandon();

    cluster.start_all();
    cluster.run("cluster init").fails(6, "cluster recover");
    cluster.run("cluster wait --timeout 0").fails(6, "cluster recover");
    assert!(cluster.run("cluster status").ok().contains("no quorum"));
    let newer = cluster.run(&format!("cluster recover --expect {heartbeat}")).ok();
    assert!(cluster.rows().iter().all(|row| row["ready"] == true && row["finding"].is_null()));
    assert_eq!(cluster.status()["generation"], 2);
    (0..3).for_each(|index| acknowledged.are_on(&cluster, index));
    for token in [heartbeat, newer] {
        cluster.run(&format!("put k v --expect {token}")).ok();
    }
}

#[test]
fn a_surviving_member_stops_serving_and_is_recovered_with_one_other() {
    let mut cluster = Cluster::running();
    cluster.run("put k v").ok();
    let survivor = cluster.leader();
    let [returning, absent] = [1, 2].map(|step| (survivor + step) % 3);
    cluster.kill(returning);
    cluster.kill(absent);
    cluster.run_on([survivor], "get k").fails(6, "quorum");
    let status = cluster.status();
    assert!(status["generation"] == 1 && status["shards"][0]["has_quorum"] == false, "{status}");
    cluster.run("cluster recover --timeout 1").fails(6, "too few members");

    cluster.start(returning);
    cluster.run("cluster recover --timeout 4").ok();
    cluster.start(absent);
    cluster.run("cluster wait").ok();
    assert_eq!(cluster.run_on([absent], "get k").ok(), "v\n");
}

#[test]
fn two_old_disks_are_refused_until_the_honest_third_is_back() {
    let mut cluster = Cluster::running();
    let recover = format!("cluster recover --expect {}", killed_after_a_write(&mut cluster));
    for index in [0, 1] {
        cluster.roll_back(index);
        cluster.start(index);
    }
    let refusal = cluster.run(&format!("{recover} --timeout 2")).fails(4, "rolled back");
    assert!(refusal.contains(&cluster.members[2].url), "{refusal}");

    cluster.start(2);
    cluster.run(&recover).ok();
    assert_eq!(cluster.run_on([0], "get k").ok(), "new\n");
}

#[test]
fn the_owner_accepts_a_loss() {
    let mut cluster = Cluster::running();
    let lost = killed_after_a_write(&mut cluster);
    cluster.sandbox.write("seen", &lost);
    for index in [0, 1] {
        cluster.roll_back(index);
        cluster.start(index);
    }
    let recover = "cluster recover --heartbeat-file seen --timeout 4";
    cluster.run_on([0, 1], recover).fails(4, "--accept-loss");
    let run = cluster.run_on([0, 1], &format!("{recover} --accept-loss --expect {lost}"));
    assert!(run.stderr().contains("A loss was accepted"), "{}", run.stderr());
    let heartbeat = run.ok();
    assert_eq!(fs::read_to_string(cluster.sandbox.path("seen")).unwrap(), heartbeat);
    cluster.run(&format!("get k --expect {lost}")).fails(4, "restored");
    assert!(cluster.row(0)["position"].as_u64().unwrap() > 1 << 56, "it follows the clock");

    // The member that has what was given up is brought into line.
    cluster.start(2);
    cluster.run("cluster wait").ok();
    assert_eq!(cluster.run_on([2], &format!("get k --expect {heartbeat}")).ok(), "old\n");
}

#[test]
fn one_disk_of_three_is_enough_only_if_a_loss_is_accepted() {
    let mut cluster = Cluster::running();
    let recover = format!("cluster recover --expect {}", killed_after_a_write(&mut cluster));
    cluster.wipe(0);
    cluster.wipe(1);
    cluster.start_all();
    cluster.run(&recover).fails(6, "too few members");
    cluster.run(&format!("{recover} --accept-loss")).ok();
    assert_eq!(cluster.run_on([0], "get k").ok(), "new\n");
}

/// Starts a watcher that may accept a loss, and that writes its messages to the file `notes`.
fn watcher(cluster: &Cluster) -> Process {
    let watch = "cluster recover --watch --accept-loss --heartbeat-file seen";
    let notes = File::create(cluster.sandbox.path("notes")).unwrap();
    Process(cluster.command_on(0..3, watch).stderr(notes).spawn().unwrap())
}

fn losses_accepted(cluster: &Cluster) -> usize {
    notes(cluster).matches("A loss was accepted").count()
}

fn notes(cluster: &Cluster) -> String {
    fs::read_to_string(cluster.sandbox.path("notes")).unwrap()
}

fn let_watcher_catch_up(cluster: &Cluster) {
    eventually("the watcher has the newest heartbeat", || {
        let held = fs::read(cluster.sandbox.path("seen"));
        held.is_ok_and(|held| held == cluster.run("heartbeat").0.stdout)
    });
}

/// Rolls every disk back past a write that the watcher has seen, and waits for it to refuse.
fn watcher_refuses_a_rollback(cluster: &mut Cluster) {
    (0..3).for_each(|index| cluster.keep_copy(index));
    cluster.run("put k new").ok();
    let_watcher_catch_up(cluster);
    cluster.kill_all();
    (0..3).for_each(|index| cluster.roll_back(index));
    cluster.start_all();
    eventually("the watcher refuses", || notes(cluster).contains("rolled back"));
    assert!(cluster.status()["generation"].is_null());
}

#[test]
fn a_watcher_recovers_by_itself_and_accepts_a_loss_only_at_its_start() {
    let mut cluster = Cluster::running();
    let first = watcher(&cluster);
    cluster.run("put k old").ok();
    let_watcher_catch_up(&cluster);
    cluster.kill_all();
    cluster.start_all();
    cluster.run("cluster wait").ok();
    assert_eq!(cluster.run("get k").ok(), "old\n");
    watcher_refuses_a_rollback(&mut cluster);
    assert_eq!(losses_accepted(&cluster), 0);

    drop(first);
    let _second = watcher(&cluster);
    cluster.run("cluster wait").ok();
    assert_eq!(cluster.run("get k").ok(), "old\n");
    watcher_refuses_a_rollback(&mut cluster);
    assert_eq!(losses_accepted(&cluster), 1);
}
