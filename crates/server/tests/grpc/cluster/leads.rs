//! The client goes straight to the leader, and learns no key that it may not read.

use sealstone_client::{Client, Grant, Right};
use sealstone_proto::v1::cluster_client::ClusterClient;
use sealstone_proto::v1::{GetMemberRequest, ListLeadsRequest, ListMembersRequest};

use super::Cluster;
use crate::fixture::eventually;
use crate::proxy::Proxy;

/// A key in each of three shards.
const KEYS: [&str; 3] = ["a", "k", "t"];
const LARGE: usize = 20_000;

async fn three_shards() -> Cluster {
    let cluster = Cluster::of_three().await;
    cluster.split("", b"j/secret").await;
    cluster.split("", b"s/own").await;
    cluster
}

/// The member that leads the shard with this place in the order of the keys, as `asked` knows it.
async fn leader(cluster: &Cluster, asked: usize, place: usize) -> Option<usize> {
    let mut rpc = ClusterClient::new(cluster.channel(asked).await);
    let id = rpc.list_members(ListMembersRequest {}).await.unwrap().into_inner().shards[place].id;
    let shards = rpc.get_member(GetMemberRequest {}).await.unwrap().into_inner().shards;
    let replica = shards.into_iter().find(|shard| shard.id == id)?.replica?;
    let slot = replica.slots.iter().find(|slot| Some(slot.number) == replica.leader)?;
    (0..3).find(|index| cluster.peer_address(*index) == slot.peer_address)
}

/// The endpoint to which `call` sends a large request.
async fn taker(proxies: &[Proxy], call: impl Future<Output = ()>) -> Option<usize> {
    let before = Vec::from_iter(proxies.iter().map(Proxy::bytes_received));
    call.await;
    proxies.iter().zip(before).position(|(proxy, before)| proxy.bytes_received() >= before + LARGE)
}

#[tokio::test(flavor = "multi_thread")]
async fn calls_go_to_the_leader_of_their_key_and_follow_it() {
    let mut cluster = three_shards().await;
    let mut proxies = Vec::new();
    for member in &cluster.members {
        proxies.push(Proxy::to(member.clients).await);
    }
    let urls = Vec::from_iter(proxies.iter().map(|proxy| proxy.url.replace("http", "https")));
    let client =
        Client::connect(&urls.join(","), cluster.options(&cluster.authority.owner)).await.unwrap();
    let large = |key: &str| format!("{key}{}", "x".repeat(LARGE));
    let goes_to_leader = async |cluster: &Cluster, asked, place: usize| {
        let key = &large(KEYS[place]);
        let takers = [
            taker(&proxies, async { _ = client.put(key, "v").await.unwrap() }).await,
            taker(&proxies, async { assert!(client.get(key).await.unwrap().is_some()) }).await,
            taker(&proxies, async {
                client.transact(async |tx| tx.put(key, "w").await).await.unwrap()
            })
            .await,
        ];
        takers[0].is_some() && takers == [leader(cluster, asked, place).await; 3]
    };

    eventually("the leaders are spread", async || {
        let leaders = [
            leader(&cluster, 0, 0).await,
            leader(&cluster, 0, 1).await,
            leader(&cluster, 0, 2).await,
        ];
        (0..3).all(|index| leaders.contains(&Some(index)))
    })
    .await;
    for place in 0..3 {
        eventually("the calls go to the leader", async || goes_to_leader(&cluster, 0, place).await)
            .await;
    }

    // No call fails on the way, as each is unwrapped.
    let gone = leader(&cluster, 0, 1).await.unwrap();
    cluster.stop(gone).await;
    eventually("they go to the next one", async || {
        goes_to_leader(&cluster, (gone + 1) % 3, 1).await
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_client_is_shown_no_bound_that_it_may_not_read() {
    let cluster = three_shards().await;
    let who = cluster.authority.issue_client("client").unwrap();
    let grant = Grant { right: Right::Read.into(), keyspace: None, prefix: "s/".into() };
    cluster.client(0).await.grant(&who.certificate, "default", grant).await.unwrap();

    let mut rpc = ClusterClient::new(cluster.channel_as(&who, 0).await);
    let shards = rpc.list_members(ListMembersRequest {}).await.unwrap().into_inner().shards;
    let shown = Vec::from_iter(shards.iter().map(|it| (it.hidden, &it.key[..])));
    assert_eq!(shown, [(false, &b""[..]), (true, b""), (false, b"s/own")]);

    eventually("the leads have only its own keys as bounds", async || {
        let mut bounds = Vec::new();
        for index in 0..3 {
            let mut rpc = ClusterClient::new(cluster.channel_as(&who, index).await);
            let leads = rpc.list_leads(ListLeadsRequest {}).await.unwrap().into_inner().leads;
            bounds.extend(
                leads.into_iter().flat_map(|it| [it.start, it.end]).flatten().map(|it| it.key),
            );
        }
        assert!(bounds.iter().all(|key| key.starts_with(b"s/")));
        bounds.contains(&b"s/".to_vec()) && bounds.contains(&b"s/own".to_vec())
    })
    .await;
}
