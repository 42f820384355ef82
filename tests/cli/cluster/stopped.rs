//! What the commands with `--dir` do with the directory of a member that is not running.

use super::fixture::Cluster;
use super::founding::etcd_put;

#[test]
fn it_is_verified_with_its_logs_and_otherwise_left_alone() {
    let mut cluster = Cluster::running();
    cluster.run("put k v").ok();
    cluster.stop(2);
    let before = cluster.sandbox.files("member2");
    let member = cluster.sandbox.store("--dir member2 --key-file key");
    let is_verified =
        |name: &&String| [".raft", ".sst", ".manifest"].iter().any(|it| name.ends_with(it));
    let files = format!("Files: {},", before.keys().filter(is_verified).count());
    assert!(member.run("verify").ok().contains(&files), "{:?}", before.keys());
    member.run("backup --to backups").ok();
    for command in ["get k", "scan", "export", "stats", "put k w", "rotate-key --new-key-file new"]
    {
        member.run(command).fails(2, "--endpoint");
    }
    member.run("salvage --to saved").fails(2, "healed from the others");
    member.run("restore --from backups --replace").fails(2, "Raft logs");
    assert!(cluster.sandbox.files("member2") == before);

    // These are in the log's header, and in its first record.
    let (name, bytes) = before.iter().rfind(|(name, _)| name.ends_with(".raft")).unwrap();
    for offset in [10, hashchain::HEADER_LEN + 40] {
        let mut bytes = bytes.clone();
        bytes[offset] ^= 1;
        cluster.sandbox.write(&format!("member2/{name}"), bytes);
        assert!(member.run("verify").fails(3, ".raft").contains("healed from the others"));
    }
}

#[test]
fn its_backup_is_an_ordinary_store_that_reuses_no_revision() {
    let mut cluster = Cluster::running();
    cluster.run("put k saved").ok();
    // An accepted loss takes the cluster's positions far from its members' sequence numbers.
    cluster.kill_all();
    (1..3).for_each(|index| cluster.wipe(index));
    cluster.start_all();
    cluster.run("cluster recover --accept-loss").ok();
    let mut revision = etcd_put(&cluster.members[0].url, "in the cluster");
    (0..3).for_each(|index| cluster.stop(index));
    cluster.sandbox.run("backup --dir member0 --key-file key --to backups").ok();

    (0..3).for_each(|index| cluster.wipe(index));
    cluster.sandbox.run("restore --from backups --dir member0 --key-file key").ok();
    cluster.start_with(0, "");
    let mut goes_on = |cluster: &Cluster, least_step: i64| {
        cluster.run_on([0], "put other v").ok();
        assert_eq!(cluster.run_on([0], "get k").ok(), "saved\n");
        assert_eq!(cluster.run_on([0], "keyspace list").ok(), "default\n");
        let next = etcd_put(&cluster.members[0].url, "later");
        assert!(next >= std::mem::replace(&mut revision, next) + least_step);
    };
    goes_on(&cluster, 1 << 32);
    cluster.stop(0);
    cluster.start_all();
    cluster.run("cluster init").ok();
    goes_on(&cluster, 1);
}
