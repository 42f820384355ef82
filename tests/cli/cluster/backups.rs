//! A backup through any member, and what can be made of it.

use super::fixture::Cluster;

#[test]
fn a_backup_is_restored_as_a_single_store_and_as_a_new_cluster() {
    let mut cluster = Cluster::running();
    let follower = (cluster.leader() + 1) % 3;
    cluster.run("put k saved").ok();
    cluster.run_on([follower], "backup --to backups --key-file key").ok();
    assert!(cluster.run_on([follower], "verify").ok().starts_with("Intact"));
    cluster.sandbox.run("verify-backup --from backups --key-file key").ok();
    cluster.run("put k lost").ok();
    let lost = cluster.run("heartbeat").ok();
    let old_id = cluster.status()["cluster"].clone();
    cluster.kill_all();

    let single = cluster.sandbox.store("--dir single --key-file key");
    single.run("restore --from backups").ok();
    single.run("put other v").ok();
    assert_eq!(single.run("scan").ok(), "k\tsaved\nother\tv\n");

    (0..3).for_each(|index| cluster.wipe(index));
    cluster.sandbox.run("restore --from backups --dir member1 --key-file key").ok();
    cluster.start_all();
    cluster.run("cluster init").ok();
    cluster.run("put other v").ok();
    for index in 0..3 {
        assert_eq!(cluster.run_on([index], "scan").ok(), "k\tsaved\nother\tv\n");
    }
    assert_ne!(cluster.status()["cluster"], old_id);
    cluster.run(&format!("get k --expect {lost}")).fails(4, "another cluster");
}
