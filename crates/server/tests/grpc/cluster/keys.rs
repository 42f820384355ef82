//! Who may take a member through a key rotation.

use std::sync::Arc;

use bytes::Bytes;
use cluster::{Config, Member, TICK};
use lsm::storage::LocalStorage;
use rcgen::{KeyPair, PublicKeyData};
use replication::Settings;
use rpc::{Pool, Quota};
use tokio::io::AsyncWriteExt;
use tonic::codegen::http::Request;
use tonic::{Code, Status};

use super::Cluster;
use crate::fixture::eventually;
use crate::fixture::key;
use sealstone_proto::v1::{FoundRequest, cluster_client::ClusterClient};

/// Relays an empty request in the owner's name, as any holder of the cluster's key can.
async fn relay_as_owner(cluster: &Cluster, method: &str) -> Code {
    let (dir, settings) = (tempfile::tempdir().unwrap(), Settings::new(16 << 20));
    let (prepared, rules) = (Quota::new("nothing", 0, 0), settings.rules);
    let [memory, threads] = [prepared; 2].map(Pool::new);
    let config = Config {
        keys: (&key()).into(),
        storage: Arc::new(LocalStorage::new(&dir).unwrap()),
        options: Default::default(),
        settings,
        calls: shards::Settings { memory, threads, prepared, patience: 0, rules },
        tick: TICK,
        observer: Box::new(|_, _, _| {}),
        stopwatch: Arc::new(|_, _| {}),
    };
    let tunnels = Member::new(config).unwrap().tunnels();
    let mut tunnel = tunnels.open(&cluster.peer_address(0)).await.unwrap();
    let owner = KeyPair::from_pem(&cluster.authority.owner.key).unwrap();
    let id = authcrypto::fingerprint(&owner.subject_public_key_info());
    tunnel.write_all(&[&[0; 8][..], &[1], &id[..16]].concat()).await.unwrap();

    let (mut client, connection) = h2::client::handshake(tunnel).await.unwrap();
    let connection = tokio::spawn(connection);
    let request = Request::post(format!("http://peer/sealstone.v1.Cluster/{method}"));
    let request = request.header("content-type", "application/grpc").body(()).unwrap();
    let (reply, mut body) = client.send_request(request, false).unwrap();
    body.send_data(Bytes::from_static(&[0; 5]), true).unwrap();
    let status = Status::from_header_map(reply.await.unwrap().headers());
    connection.abort();
    status.unwrap().code()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_peer_cannot_bring_a_key_in_the_owners_name() {
    let cluster = Cluster::of_three().await;
    assert_eq!(relay_as_owner(&cluster, "AddMember").await, Code::InvalidArgument);
    assert_eq!(relay_as_owner(&cluster, "StepKey").await, Code::PermissionDenied);
    assert_eq!(relay_as_owner(&cluster, "SetPolicy").await, Code::PermissionDenied);
}

/// A cluster that is restored from another has the same key.
#[tokio::test(flavor = "multi_thread")]
async fn an_admitted_member_is_in_no_other_cluster_that_has_its_key() {
    let mut cluster = Cluster::of_three().await;
    let id = cluster.shard(0).await.replica.unwrap().cluster;
    cluster.admitted_by = Some(id);
    cluster.restart(1).await;

    cluster.admitted_by = Some(id + 1);
    cluster.stop(2).await;
    std::fs::remove_dir_all(cluster.dir(2)).unwrap();
    cluster.start(2);
    eventually("it refuses the leader", async || {
        cluster.shard(2).await.obstacle().contains("another cluster")
    })
    .await;
    let request = FoundRequest { peer_address: cluster.peer_address(2), most_operations: 0 };
    let refusal = ClusterClient::new(cluster.channel(2).await).found(request).await.unwrap_err();
    assert!(refusal.message().contains("has admitted this process"), "{refusal}");
}
