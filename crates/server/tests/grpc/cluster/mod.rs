//! Three members in this process. Peers reach each through a proxy, which can cut it off.

mod audit;
mod calls;
mod etcd_api;
mod etcd_upkeep;
mod keys;
mod leads;
mod readiness;
mod rights;
mod shards;
mod transactions;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use lsm::Options;
use lsm::storage::{LocalStorage, Storage};
use owner::{Authority, Identity};
use sealstone_client::{Client, ConnectOptions};
use sealstone_proto::v1::cluster_client::ClusterClient;
use sealstone_proto::v1::{AddMemberRequest, FoundRequest, GetMemberRequest, Shard, SplitRequest};
use server::{EtcdSettings, MemberServer, MemberStore, Server, Transport};
use simulator::{Disk, Files, Platform};
use tokio::{sync::oneshot, task::JoinHandle};
use tonic::transport::{self, Certificate, Channel, ClientTlsConfig, Endpoint};

use crate::etcd_api::Etcd;
use crate::fixture::{eventually, key};
use crate::http::Http;
use crate::proxy::{Mode, Proxy};

/// The members speak mutual TLS, so that relayed calls have a client to name.
pub struct Cluster {
    pub authority: Authority,
    certificate: String,
    transport: Transport,
    members: Vec<Member>,
    /// The members that start from now on behave as if this cluster had admitted them.
    pub admitted_by: Option<u64>,
    root: tempfile::TempDir,
}

type Serving = JoinHandle<Result<(), server::Error>>;

struct Member {
    clients: SocketAddr,
    peers: SocketAddr,
    proxy: Proxy,
    /// This takes the place of its directory.
    disk: Option<Disk>,
    running: Option<(oneshot::Sender<()>, Serving)>,
}

impl Cluster {
    pub async fn of_three() -> Self {
        Self::of_three_under(Authority::generate().unwrap()).await
    }

    /// All clusters have the same root key.
    pub async fn of_three_under(authority: Authority) -> Self {
        let own = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
        let (certificate, key) = (own.cert.pem(), own.signing_key.serialize_pem());
        let parts =
            [&certificate, &key, &authority.client_ca.certificate, &authority.owner.certificate];
        let [a, b, c, d] = parts.map(String::as_bytes);
        let transport = Transport::mutual_tls(a, b, c, d).unwrap();
        let root = tempfile::tempdir().unwrap();
        let mut cluster = Self {
            authority,
            certificate,
            transport,
            members: Vec::new(),
            admitted_by: None,
            root,
        };
        for index in 0..3 {
            let any = ([127, 0, 0, 1], 0).into();
            let server = bind(any, any);
            let (clients, peers) = (server.server().local_addr(), server.peer_addr());
            let proxy = Proxy::to(peers).await;
            cluster.members.push(Member { clients, peers, proxy, disk: None, running: None });
            cluster.serve(index, server);
        }
        let mut founder = ClusterClient::new(cluster.channel(0).await);
        let peer_address = cluster.peer_address(0);
        founder.found(FoundRequest { peer_address, most_operations: 0 }).await.unwrap();
        for index in 1..3 {
            let peer_address = cluster.peer_address(index);
            founder.add_member(AddMemberRequest { peer_address }).await.unwrap();
            cluster.wait_until_ready(index).await;
        }
        cluster
    }

    fn serve(&mut self, index: usize, server: MemberServer) {
        let storage = LocalStorage::new(self.dir(index)).unwrap();
        storage.make_directory().unwrap();
        let storage: Arc<dyn Storage> = match &self.members[index].disk {
            Some(disk) => Arc::new(disk.clone()),
            None => Arc::new(storage),
        };
        let options = Options::default().memory_budget(16 << 20);
        let store = MemberStore::new(storage, (&key()).into(), None, options).unwrap();
        let (stop, stopped) = oneshot::channel();
        let served = server.serve(store.only_in(self.admitted_by), self.transport.clone(), async {
            drop(stopped.await)
        });
        self.members[index].running = Some((stop, tokio::spawn(served)));
    }

    pub async fn stop(&mut self, index: usize) {
        let (stop, task) = self.members[index].running.take().unwrap();
        stop.send(()).unwrap();
        task.await.unwrap().unwrap();
    }

    pub async fn restart(&mut self, index: usize) {
        self.stop(index).await;
        self.start(index);
        self.wait_until_ready(index).await;
    }

    /// Restarts the member on an empty disk whose faults the test decides.
    pub async fn move_to_simulated_disk(&mut self, index: usize) -> Disk {
        let disk = Disk::new(Platform::Posix, 0, Files::new());
        self.members[index].disk = Some(disk.clone());
        self.restart(index).await;
        disk
    }

    pub fn start(&mut self, index: usize) {
        self.serve(index, bind(self.members[index].clients, self.members[index].peers));
    }

    /// Returns once the leaders are spread, as each hand-over would end a test's open transactions.
    pub async fn split(&self, keyspace: &str, key: &[u8]) {
        let request = SplitRequest { keyspace: keyspace.into(), key: key.into() };
        ClusterClient::new(self.channel(0).await).split(request).await.unwrap();
        eventually("the leaders are even", async || self.are_leaders_even().await).await;
    }

    async fn are_leaders_even(&self) -> bool {
        let (mut led, mut count) = ([0; 3], 0);
        for (index, led) in led.iter_mut().enumerate() {
            let mut rpc = ClusterClient::new(self.channel(index).await);
            let shards = rpc.get_member(GetMemberRequest {}).await.unwrap().into_inner().shards;
            let replicas = Vec::from_iter(shards.iter().skip(1).flat_map(|it| &it.replica));
            *led = replicas.iter().filter(|it| it.leader == Some(it.slot)).count();
            count = count.max(replicas.len());
        }
        led.sort_unstable();
        led.iter().sum::<usize>() == count && led[2] - led[0] <= 1
    }

    /// From now on nothing from its peers reaches the member.
    pub fn cut_off(&self, index: usize) {
        self.members[index].proxy.set(Mode::Silent);
    }

    pub fn divert_tunnels(&self, index: usize, to: &Self, its_index: usize) {
        self.members[index].proxy.divert_tunnels(to.members[its_index].peers);
    }

    pub fn reconnect(&self, index: usize) {
        self.members[index].proxy.set(Mode::Forward);
    }

    pub async fn shard(&self, index: usize) -> Shard {
        let mut member = ClusterClient::new(self.channel(index).await);
        member.get_member(GetMemberRequest {}).await.unwrap().into_inner().shards.remove(0)
    }

    pub async fn wait_until_ready(&self, index: usize) {
        eventually("the member is ready", async || self.shard(index).await.ready).await;
    }

    /// The leader, as the member `index` knows it. Slots are numbered from 1.
    pub async fn leader_of(&self, index: usize) -> usize {
        let mut leader = None;
        eventually("there is a leader", async || {
            leader = self.shard(index).await.replica.and_then(|replica| replica.leader);
            leader.is_some()
        })
        .await;
        leader.unwrap() as usize - 1
    }

    /// The leader, and then the two followers.
    pub async fn roles(&self) -> [usize; 3] {
        let leader = self.leader_of(0).await;
        [0, 1, 2].map(|offset| (leader + offset) % 3)
    }

    pub fn dir(&self, index: usize) -> PathBuf {
        self.root.path().join(index.to_string())
    }

    pub fn url(&self, index: usize) -> String {
        format!("https://{}", self.members[index].clients)
    }

    pub fn peer_address(&self, index: usize) -> String {
        self.members[index].proxy.url.replace("http://", "")
    }

    pub fn options(&self, who: &Identity) -> ConnectOptions {
        ConnectOptions::default().ca(&self.certificate).identity(&who.certificate, &who.key)
    }

    /// The owner's client, on one member.
    pub async fn client(&self, index: usize) -> Client {
        self.client_as(&self.authority.owner, index).await
    }

    pub async fn client_as(&self, who: &Identity, index: usize) -> Client {
        Client::connect(&self.url(index), self.options(who)).await.unwrap()
    }

    /// The owner's client, which begins on the member `first` and fails over.
    pub async fn failing_over_from(&self, first: usize) -> Client {
        let urls = [0, 1, 2].map(|offset| self.url((first + offset) % 3));
        Client::connect(&urls.join(","), self.options(&self.authority.owner)).await.unwrap()
    }

    pub async fn channel(&self, index: usize) -> Channel {
        self.channel_as(&self.authority.owner, index).await
    }

    pub async fn channel_as(&self, who: &Identity, index: usize) -> Channel {
        let tls = ClientTlsConfig::new()
            .ca_certificate(Certificate::from_pem(&self.certificate))
            .identity(transport::Identity::from_pem(&who.certificate, &who.key));
        let endpoint = Endpoint::from_shared(self.url(index)).unwrap();
        endpoint.tls_config(tls).unwrap().connect().await.unwrap()
    }

    pub async fn http(&self, index: usize) -> Http {
        Http::tls_at(self.members[index].clients, &self.certificate, &self.authority.owner, 1).await
    }

    pub async fn etcd(&self, index: usize) -> Etcd {
        Etcd(self.channel(index).await)
    }
}

fn bind(clients: SocketAddr, peers: SocketAddr) -> MemberServer {
    let server = Server::bind(clients).unwrap().etcd_api(Some(EtcdSettings::default()));
    MemberServer::bind(server, peers, None).unwrap()
}
