//! Clients go on while one member at a time is stopped, killed or paused.

use super::fixture::Cluster;
use super::load::Load;

#[test]
fn a_rolling_restart_fails_no_call() {
    let mut cluster = Cluster::running();
    let mut load = Load::on(&cluster);
    let leader = cluster.leader();
    for index in (0..3).map(|step| (leader + step) % 3) {
        cluster.stop(index);
        load.goes_on();
        cluster.start(index);
        cluster.run("cluster wait").ok();
    }
    load.goes_on();
    let acknowledged = load.finish();
    (0..3).for_each(|index| acknowledged.are_on(&cluster, index));
    assert_eq!(cluster.status()["generation"], 1);
}

#[test]
fn killing_the_leader_loses_and_repeats_nothing() {
    let mut cluster = Cluster::running();
    let mut load = Load::on(&cluster);
    for _ in 0..2 {
        let leader = cluster.leader();
        cluster.kill(leader);
        load.goes_on();
        cluster.start(leader);
        cluster.run("cluster wait").ok();
    }
    let acknowledged = load.finish();
    (0..3).for_each(|index| acknowledged.are_on(&cluster, index));
}

#[test]
fn a_paused_member_hangs_no_command() {
    let cluster = Cluster::running();
    cluster.while_paused(0, || {
        let complaint = cluster.run("cluster wait --timeout 0").fails(6, "no answer");
        assert!(complaint.contains(&cluster.members[0].url), "{complaint}");
        assert_eq!(cluster.row(0)["role"], "unreachable");
    });
    cluster.run("cluster wait").ok();
}
