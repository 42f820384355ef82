//! The native API's single calls.

use sealstone_client::{Batch, Client, Freshness, Reason, Scan, Swap};
use sealstone_proto::v1::{GetRequest, GetResponse, store_client::StoreClient};

use super::Cluster;
use crate::fixture::{Fixture, eventually, refusal};

#[tokio::test(flavor = "multi_thread")]
async fn each_member_answers_as_of_all_that_any_has_acknowledged() {
    let cluster = Cluster::of_three().await;
    let clients = [cluster.client(0).await, cluster.client(1).await, cluster.client(2).await];
    for round in 0..30 {
        let (writer, reader) = (&clients[round % 3], &clients[(round + 1) % 3]);
        let (name, value) = (format!("space-{round}"), round.to_string());
        let position = writer.create_keyspace(&name).await.unwrap().put("k", &value).await.unwrap();
        let reader = reader.keyspace(&name);
        assert_eq!(reader.get("k").await.unwrap().unwrap(), value.as_bytes());
        let refused = reader.compare_and_swap("k", None, Some(b"other")).await.unwrap();
        assert_eq!(refused, Swap::Refused(Some(value.into())));
        reader.wait_stable(position).await.unwrap();
        writer.drop_keyspace(&name).await.unwrap();
        assert_eq!(refusal(reader.scan(Scan::all()).await), Reason::NoSuchKeyspace);
    }
    let once = async |index: usize| {
        let batch = std::mem::take(Batch::new().put("once", index.to_string()));
        clients[index].write_once(batch, "id").await.unwrap().is_repeat
    };
    assert_eq!([once(0).await, once(1).await], [false, true]);
    assert!(clients[2].resolve_request("id").await.unwrap());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_member_that_is_behind_raises_no_alarm_and_gives_no_stale_answer() {
    let cluster = Cluster::of_three().await;
    let [leader, behind, _] = cluster.roles().await;
    let (writer, reader) = (cluster.client(leader).await, cluster.client(behind).await);
    writer.put("k", "old").await.unwrap();
    reader.get("k").await.unwrap();
    cluster.cut_off(behind);
    writer.put("k", "new").await.unwrap();

    let options =
        cluster.options(&cluster.authority.owner).expect(writer.heartbeat().await.unwrap());
    let expecting = Client::connect(&cluster.url(behind), options).await.unwrap();
    let expecting = expecting.freshness(Freshness::Local);
    assert_eq!(reader.freshness(Freshness::Local).get("k").await.unwrap().unwrap(), b"old");
    let (fresh, checked, covered) =
        tokio::join!(reader.get("k"), expecting.get("k"), reader.heartbeat());
    assert_eq!([refusal(fresh), refusal(checked), refusal(covered)], [Reason::NoQuorum; 3]);
    // By now it has given its leader up, so a write is known to have gone nowhere.
    assert_eq!(refusal(reader.put("k", "lost").await), Reason::NoQuorum);

    cluster.reconnect(behind);
    eventually("it catches up", async || expecting.get("k").await.is_ok()).await;
    assert_eq!(expecting.get("k").await.unwrap().unwrap(), b"new");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cluster_and_a_single_store_refuse_each_others_heartbeats() {
    let (cluster, single) = (Cluster::of_three().await, Fixture::new());
    let ours = cluster.client(0).await.heartbeat().await.unwrap();
    let theirs = single.client().await.heartbeat().await.unwrap();
    let options = cluster.options(&cluster.authority.owner).expect(theirs);
    let client = Client::connect(&cluster.url(1), options).await.unwrap();
    assert_eq!(refusal(client.put("k", "v").await), Reason::Forked);
    assert_eq!(cluster.client(2).await.get("k").await.unwrap(), None);

    let options = sealstone_client::ConnectOptions::default().expect(ours);
    let client = Client::connect(&single.url(), options).await.unwrap();
    assert_eq!(refusal(client.get("k").await), Reason::Forked);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_heartbeat_of_a_fresh_read_covers_what_it_has_seen() {
    let cluster = Cluster::of_three().await;
    let [leader, follower, _] = cluster.roles().await;
    let mut reader = StoreClient::new(cluster.channel(follower).await);
    let writer = cluster.client(leader).await;
    // Each write takes long to apply after it has set its key.
    let write = async {
        let mut positions = Vec::new();
        for round in 0..40u8 {
            let mut filler = Batch::new();
            (0..2000u32).for_each(|key| _ = filler.put(key.to_be_bytes(), ""));
            let (marker, _) = tokio::join!(writer.put("k", [round]), writer.write(filler));
            positions.push(marker.unwrap().sequence());
        }
        positions
    };
    let read = async {
        let mut seen = Vec::new();
        while seen.last().is_none_or(|(round, _)| *round < 39) {
            let reply = reader.get(GetRequest { key: "k".into(), ..Default::default() }).await;
            let GetResponse { value, heartbeat } = reply.unwrap().into_inner();
            seen.extend(value.map(|value| (value[0] as usize, heartbeat.unwrap().sequence)));
        }
        seen
    };
    let (positions, seen) = tokio::join!(write, read);
    assert!(seen.iter().all(|(round, covered)| *covered >= positions[*round]));
}
