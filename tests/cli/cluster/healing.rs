//! A member is started with the same command whatever its host has done, and says what that was.

use lsm::storage::Storage;

use super::fixture::Cluster;
use crate::support::{eventually, shared_s3};

/// Writes while the member is down, lets `harm` loose on its disk, and starts it again.
fn restart_after(cluster: &mut Cluster, index: usize, key: &str, harm: impl FnOnce(&Cluster)) {
    cluster.kill(index);
    harm(cluster);
    cluster.run(&format!("put {key} value")).ok();
    cluster.start(index);
    cluster.run("cluster wait").ok();
}

fn is_healed(cluster: &mut Cluster, index: usize, finding: &str) {
    let other = (index + 1) % 3;
    assert_eq!(cluster.run_on([index], "scan").ok(), cluster.run_on([other], "scan").ok());
    cluster.run_on([index], "verify").ok();
    let row = cluster.row(index);
    assert!(row["finding"].as_str().is_some_and(|it| it.starts_with(finding)), "{row}");
    assert!(cluster.run("cluster status").ok().contains(finding));
    assert!(cluster.log(index).contains(finding));
    assert!(cluster.metric(index, "sealstone_disk_findings_total") > 0);
    assert_eq!(cluster.metric(index, "sealstone_member_ready"), 1);
}

#[test]
fn a_killed_member_rejoins_and_raises_no_alarm() {
    let mut cluster = Cluster::running();
    let leader = cluster.leader();
    restart_after(&mut cluster, leader, "k", |_| {});
    assert_eq!(cluster.run_on([leader], "get k").ok(), "value\n");
    assert!(cluster.rows().iter().all(|row| row["finding"].is_null() && row["ready"] == true));
    assert_eq!(cluster.metric(leader, "sealstone_disk_findings_total"), 0);
    assert_eq!(cluster.metric(leader, "sealstone_member_generation"), 1);
    eventually("one member leads, and all know it", || {
        let sum = |name| (0..3).map(|index| cluster.metric(index, name)).sum::<u64>();
        sum("sealstone_member_leads") == 1 && sum("sealstone_member_has_leader") == 3
    });
}

#[test]
fn a_wiped_and_a_rolled_back_member_are_healed() {
    let mut cluster = Cluster::running();
    cluster.run("put first value").ok();
    restart_after(&mut cluster, 0, "second", |cluster| cluster.wipe(0));
    is_healed(&mut cluster, 0, "wiped");

    // A copy from before a restart lacks the newest log, which any leader can tell.
    cluster.keep_copy(1);
    restart_after(&mut cluster, 1, "third", |_| {});
    restart_after(&mut cluster, 1, "fourth", |cluster| cluster.roll_back(1));
    is_healed(&mut cluster, 1, "rolled back");
    assert_eq!(cluster.run("scan").ok().lines().count(), 4);
}

#[test]
fn values_that_are_kept_apart_heal_members_that_keep_them_so_and_that_do_not() {
    let mut cluster = Cluster::planned();
    for (member, size) in cluster.members.iter_mut().zip(["4", "4", "off"]) {
        member.options += &format!(" --separate-values {size}");
    }
    cluster.start_all();
    cluster.run("cluster init").ok();
    cluster.run("put first value").ok();
    let has_value_files = |cluster: &Cluster, index| {
        cluster.run_on([index], "compact").ok();
        cluster.run_on([index], "stats").ok().contains("value_files")
    };
    assert!(has_value_files(&cluster, 0) && has_value_files(&cluster, 1));
    for (index, key) in [(2, "second"), (0, "third")] {
        restart_after(&mut cluster, index, key, |cluster| cluster.wipe(index));
        is_healed(&mut cluster, index, "wiped");
        assert_eq!(has_value_files(&cluster, index), index == 0);
    }
}

#[test]
fn damage_is_healed_whether_it_is_found_at_the_start_or_later() {
    let mut cluster = Cluster::running();
    cluster.run(&format!("put first {}", "v".repeat(1000))).ok();
    restart_after(&mut cluster, 1, "second", |cluster| cluster.tamper(1, ".manifest"));
    is_healed(&mut cluster, 1, "tampered");

    cluster.run_on([2], "compact").ok();
    cluster.tamper(2, ".sst");
    cluster.run_on([2], "verify").fails(3, "tampered");
    eventually("the member is rebuilt", || cluster.run_on([2], "verify").0.status.success());
    cluster.run("cluster wait").ok();
    is_healed(&mut cluster, 2, "tampered");
}

#[test]
fn a_member_that_cannot_write_is_not_counted_on_and_its_clients_go_elsewhere() {
    let cluster = Cluster::running();
    let failing = (cluster.leader() + 1) % 3;
    let others = [(failing + 1) % 3, (failing + 2) % 3];
    cluster.limit_files(failing, Some(1));
    // The first write shows the member its fault, and the second is refused there at once.
    cluster.run_on([failing].into_iter().chain(others), "put k first").ok();
    cluster.run_on([failing], "put k never").fails(6, "cannot write to its disk");
    cluster.run("cluster wait --timeout 1").fails(6, "cannot write to its disk");
    assert_eq!(cluster.metric(failing, "sealstone_member_ready"), 0);

    cluster.limit_files(failing, None);
    cluster.run("cluster wait").ok();
    assert_eq!(cluster.run_on([failing], "get k").ok().trim(), "first");
}

#[test]
fn members_in_a_bucket_are_healed_and_recovered() {
    let Some(s3) = &shared_s3() else { return };
    let mut cluster = Cluster::in_bucket(s3);
    cluster.start_all();
    cluster.run("cluster init").ok();
    cluster.run("put first value").ok();
    restart_after(&mut cluster, 1, "second", |_| {});
    assert!(cluster.row(1)["finding"].is_null());
    restart_after(&mut cluster, 0, "third", |_| {
        let bucket = s3.storage("member0", 0);
        bucket.list().unwrap().iter().for_each(|name| bucket.remove(name).unwrap());
    });
    is_healed(&mut cluster, 0, "wiped");

    cluster.run("put fourth value").ok();
    cluster.kill_all();
    cluster.start_all();
    cluster.run("cluster recover").ok();
    assert_eq!(cluster.run("scan").ok().lines().count(), 4);
}
