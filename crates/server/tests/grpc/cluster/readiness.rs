//! A member's `/readyz` fails while its cluster cannot take writes.

use simulator::Fault;

use super::Cluster;
use crate::fixture::eventually;

async fn wait_for(cluster: &Cluster, index: usize, page: &str, status: u16) {
    let answers = async || cluster.http(index).await.get(page).await.0 == status;
    eventually(&format!("{page} answers {status}"), answers).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn it_fails_without_a_quorum() {
    let mut cluster = Cluster::of_three().await;
    cluster.split("", b"m").await;
    cluster.stop(1).await;
    wait_for(&cluster, 0, "/readyz", 200).await;
    cluster.stop(2).await;
    wait_for(&cluster, 0, "/readyz", 503).await;
    wait_for(&cluster, 0, "/readyz/all_shards", 503).await;
    wait_for(&cluster, 0, "/livez", 200).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn it_fails_on_the_sound_member_while_the_others_disks_are_full() {
    let mut cluster = Cluster::of_three().await;
    let disks = [cluster.move_to_simulated_disk(1).await, cluster.move_to_simulated_disk(2).await];
    wait_for(&cluster, 0, "/readyz", 200).await;
    let client = cluster.client(0).await;
    disks.iter().for_each(|disk| disk.plan(Fault::Full, 0));
    client.put("k", "v").await.unwrap_err();
    wait_for(&cluster, 0, "/readyz/linearizable_read", 200).await;
    wait_for(&cluster, 0, "/readyz", 503).await;

    disks.iter().for_each(|disk| disk.mend());
    wait_for(&cluster, 0, "/readyz", 200).await;
    client.put("k", "v").await.unwrap();
}
