//! `cluster add` and `cluster remove`.

use super::fixture::Cluster;

#[test]
fn every_member_is_replaced_and_the_data_stays() {
    let mut cluster = Cluster::running();
    cluster.run("put k v").ok();
    let new = [(); 3].map(|()| cluster.plan_member());
    cluster.start(new[0]);
    cluster.start(new[1]);
    for index in [new[0], new[0], new[1]] {
        cluster.run_on(0..3, &format!("cluster add {}", cluster.members[index].url)).ok();
        cluster.run_on([index], "cluster wait --timeout 0").ok();
    }
    // An address can be added before anything runs there.
    cluster.run_on(0..3, &format!("cluster add {}", cluster.members[new[2]].peer)).ok();
    assert_eq!(cluster.row(new[2])["votes"], false);
    cluster.start(new[2]);
    cluster.run("cluster wait").ok();
    assert_eq!(cluster.rows().len(), 6);

    // The founder has led so far, and is asked to remove itself.
    cluster.run_on([0], &format!("cluster remove {}", cluster.members[0].url)).ok();
    cluster.run_on(new, &format!("cluster remove {}", cluster.members[1].peer)).ok();
    let slot = cluster.row(2)["slot"].clone();
    cluster.kill(2);
    cluster.run_on(new, &format!("cluster remove {}", cluster.members[2].url)).fails(6, "its slot");
    cluster.run_on(new, &format!("cluster remove {slot}")).ok();
    cluster.run_on(new, &format!("cluster remove {slot}")).fails(2, "not in the cluster");

    cluster.stop(0);
    cluster.stop(1);
    cluster.kill(new[0]);
    cluster.run_on(new, "put other v").ok();
    assert_eq!(cluster.run_on([new[2]], "get k").ok(), "v\n");
    assert_eq!(cluster.rows().len(), 3);
}

#[test]
fn a_change_that_would_do_harm_is_refused() {
    let mut cluster = Cluster::running();
    let holder = cluster.plan_member();
    cluster.sandbox.run("init --dir member3 --key-file key").ok();
    cluster.start(holder);
    let add = format!("cluster add {}", cluster.members[holder].url);
    cluster.run(&add).fails(6, "a store of its own");

    // The election that follows shows the next leader that this member is silent.
    let leader = cluster.leader();
    cluster.kill(leader);
    cluster.run("put k v").ok();
    let remove = format!("cluster remove {}", cluster.members[(leader + 1) % 3].peer);
    cluster.run(&remove).fails(2, "too few");
    assert_eq!(cluster.rows().len(), 3);
}

#[test]
fn a_removed_member_can_be_added_again() {
    let cluster = Cluster::running();
    let url = &cluster.members[2].url;
    cluster.run(&format!("cluster remove {url}")).ok();
    cluster.run("put k v").ok();
    assert_eq!(cluster.rows().len(), 2);
    cluster.run(&format!("cluster add {url}")).ok();
    assert_eq!(cluster.run_on([2], "get k").ok(), "v\n");
    assert_eq!(cluster.row(2)["votes"], true);
}
