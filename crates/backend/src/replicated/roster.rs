//! What a member says about itself, and what its peers tell it about themselves.

use std::collections::{BTreeSet, HashMap};
use std::net::SocketAddr;
use std::time::Duration;

use cluster::Tunnels;
use futures_util::future::join_all;
use machine::{ClientId, Rights};
use parking_lot::Mutex;
use replication::{MAX_SLOTS, ReplicaId, Slot};
use sealstone_proto::root_cause;
use sealstone_proto::v1::cluster_client::ClusterClient;
use sealstone_proto::v1::{self, list_leads_response::Lead, list_members_response::Entry};
use shards::{Shards, State};
use tokio::time::timeout;

use super::description::{describe_lead, describe_placement, describe_shard, describe_slot};
use crate::relay::{Relay, Target};

/// A peer has this long to describe itself.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(2);

/// Where a member is reached, and what it is.
pub struct Addresses {
    /// The address that it listens on for clients.
    pub clients: SocketAddr,
    /// Whether it speaks TLS there.
    pub has_tls: bool,
    /// The owner's id, under mutual TLS. The member asks its peers about themselves in that name.
    pub owner: Option<ClientId>,
    /// Its peer address, until a slot gives it one.
    pub peers: String,
    /// Its measurement, if it runs in an enclave.
    pub measurement: Option<String>,
}

/// The members of a cluster, as one of them can describe them.
pub struct Roster {
    shards: Shards,
    relay: Relay,
    addresses: Addresses,
    most_operations: usize,
    process: u64,
    /// The client URL of each voter that has answered. A replica's never changes.
    urls: Mutex<HashMap<ReplicaId, String>>,
    /// If it admits others, why it has not admitted the process at each of these peer addresses.
    refusals: Mutex<Option<HashMap<String, String>>>,
}

impl Roster {
    pub(super) fn new(
        shards: Shards,
        tunnels: Tunnels,
        addresses: Addresses,
        most_operations: usize,
    ) -> Result<Self, getrandom::Error> {
        let relay = Relay::new(tunnels, addresses.owner, 2 * MAX_SLOTS);
        let process = getrandom::u64()?;
        let (urls, refusals) = Default::default();
        Ok(Self { shards, relay, addresses, most_operations, process, urls, refusals })
    }

    /// Describes this member.
    pub fn describe(&self) -> v1::Member {
        let groups = self.shards.groups();
        let own_slot = |state: &State| state.replica.as_ref()?.address();
        let all = groups.all();
        let peer_address = all.iter().find_map(|group| group.inspect(own_slot));
        let peer_address = peer_address.unwrap_or_else(|| self.addresses.peers.clone());
        let held =
            all.iter().filter(|it| it.id() == groups.first().id() || it.inspect(State::is_held));
        let refusals = self.refusals.lock().clone();
        v1::Member {
            version: env!("CARGO_PKG_VERSION").to_owned(),
            client_url: self.addresses.client_url(&peer_address),
            peer_address,
            most_operations: self.most_operations as u64,
            shards: held.map(describe_shard).collect(),
            ready: self.shards.is_ready(),
            process: self.process,
            measurement: self.addresses.measurement.clone(),
            admits: refusals.is_some(),
            refusals: refusals.unwrap_or_default(),
        }
    }

    /// Replaces what this member says of the processes that it has not admitted, or that it admits
    /// nobody.
    pub fn set_refusals(&self, refusals: Option<HashMap<String, String>>) {
        *self.refusals.lock() = refusals;
    }

    /// The keys that this member leads, as far as a client with these `rights` may read them.
    pub fn leads(&self, rights: &Rights) -> Vec<Lead> {
        self.shards.groups().all().iter().filter_map(|group| describe_lead(group, rights)).collect()
    }

    /// Lists the shards, and asks the process in each slot of any group to describe itself. It shows
    /// no key that a client with these `rights` may not read.
    pub async fn list(&self, rights: &Rights) -> v1::ListMembersResponse {
        let shards = Vec::from_iter(
            self.shards.overview().into_iter().map(|it| describe_placement(it, rights)),
        );
        let slots = self.slots();
        let holders = shards.iter().flat_map(|shard| &shard.slots).map(|slot| &slot.peer_address);
        // A member that has been removed holds its shards until they have moved.
        let leaving: BTreeSet<_> =
            holders.filter(|it| slots.iter().all(|slot| slot.address != **it)).collect();
        let members = slots.iter().map(|slot| (&slot.address, Some(describe_slot(slot))));
        let entry = async |address: String, slot| {
            let answer = self.ask(&address).await;
            Entry {
                slot,
                failure: answer.clone().err(),
                member: answer.ok(),
                peer_address: address,
            }
        };
        let asked = members.chain(leaving.into_iter().map(|address| (address, None)));
        let mut entries =
            join_all(Vec::from_iter(asked.map(|(address, slot)| entry(address.clone(), slot))))
                .await;
        let refusals: HashMap<_, _> =
            entries.iter().flat_map(|it| &it.member).flat_map(|it| it.refusals.clone()).collect();
        for entry in entries.iter_mut().filter(|it| it.member.is_none()) {
            entry.failure = refusals.get(&entry.peer_address).cloned().or(entry.failure.take());
        }
        let (copies, split_bytes) = self.shards.configuration();
        v1::ListMembersResponse {
            member: Some(self.describe()),
            entries,
            shards,
            copies,
            split_bytes,
        }
    }

    /// Each slot, with its client URL if the process there has given that.
    pub async fn client_urls(&self) -> Vec<(v1::Slot, Option<String>)> {
        let slots = self.slots();
        self.urls.lock().retain(|id, _| slots.iter().any(|slot| slot.voter == Some(*id)));
        let with_url = async |slot: Slot| {
            let known = slot.voter.and_then(|id| self.urls.lock().get(&id).cloned());
            let url = match known {
                Some(url) => Some(url),
                None => self
                    .ask(&slot.address)
                    .await
                    .ok()
                    .filter(|it| self.is_fellow(it))
                    .map(|it| it.client_url),
            };
            self.urls.lock().extend(slot.voter.zip(url.clone()));
            (describe_slot(&slot), url)
        };
        join_all(slots.into_iter().map(with_url)).await
    }

    /// Whether `other` runs in this cluster and generation. A host can put any process in its place.
    fn is_fellow(&self, other: &v1::Member) -> bool {
        let life = |member: &v1::Member| {
            member.shards.first()?.replica.as_ref().map(|it| (it.cluster, it.generation))
        };
        life(other).is_some() && life(other) == life(&self.describe())
    }

    fn slots(&self) -> Vec<Slot> {
        let slots = self
            .shards
            .groups()
            .first()
            .inspect(|it| Some(it.replica.as_ref()?.membership.slots.clone()));
        slots.unwrap_or_default()
    }

    async fn ask(&self, address: &str) -> Result<v1::Member, String> {
        let own = self.describe();
        if own.peer_address == address {
            return Ok(own);
        }
        let mut peer =
            ClusterClient::new(self.relay.to(&Target { address: address.into(), replica: None }));
        match timeout(ANSWER_TIMEOUT, peer.get_member(v1::GetMemberRequest {})).await {
            Ok(Ok(reply)) => Ok(reply.into_inner()),
            Ok(Err(status)) => Err(std::error::Error::source(&status)
                .map_or_else(|| status.message().to_owned(), |it| root_cause(it).to_string())),
            Err(_) => Err("it does not answer".into()),
        }
    }
}

impl Addresses {
    /// A member that listens on all interfaces is taken to be on the host at which its peers reach it.
    fn client_url(&self, peer_address: &str) -> String {
        let scheme = if self.has_tls { "https" } else { "http" };
        match peer_address.rsplit_once(':').filter(|_| self.clients.ip().is_unspecified()) {
            Some((host, _)) => format!("{scheme}://{host}:{}", self.clients.port()),
            None => format!("{scheme}://{}", self.clients),
        }
    }
}
