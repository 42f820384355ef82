//! What a member says about itself, and what its peers tell it about themselves.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::time::Duration;

use cluster::{Handle, Replica, Tunnels};
use futures_util::future::join_all;
use machine::ClientId;
use parking_lot::Mutex;
use replication::{Holding, MAX_SLOTS, ReplicaId, Slot};
use sealstone_proto::root_cause;
use sealstone_proto::v1::cluster_client::ClusterClient;
use sealstone_proto::v1::{self, Contents, list_members_response::Entry};
use tokio::time::timeout;

use crate::group::place_of;
use crate::relay::{Relay, Target};

/// A peer has this long to describe itself.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(2);

/// Where a member is reached.
pub struct Addresses {
    /// The address that it listens on for clients.
    pub clients: SocketAddr,
    /// Whether it speaks TLS there.
    pub has_tls: bool,
    /// The owner's id, under mutual TLS. The member asks its peers about themselves in that name.
    pub owner: Option<ClientId>,
    /// Its peer address, until a slot gives it one.
    pub peers: String,
}

/// The members of a cluster, as one of them can describe them.
pub struct Roster {
    group: Handle,
    relay: Relay,
    addresses: Addresses,
    most_operations: usize,
    process: u64,
    /// The client URL of each voter that has answered. A replica's never changes.
    urls: Mutex<HashMap<ReplicaId, String>>,
}

impl Roster {
    pub(super) fn new(
        group: Handle,
        tunnels: Tunnels,
        addresses: Addresses,
        most_operations: usize,
    ) -> Result<Self, getrandom::Error> {
        let relay = Relay::new(tunnels, addresses.owner, MAX_SLOTS);
        let process = getrandom::u64()?;
        Ok(Self { group, relay, addresses, most_operations, process, urls: Mutex::default() })
    }

    /// Describes this member.
    pub fn describe(&self) -> v1::Member {
        let state = self.group.inspect(Clone::clone);
        let slot = state.replica.as_ref().and_then(|it| it.membership.slot_of(it.id));
        let peer_address = slot.map_or(&self.addresses.peers, |slot| &slot.address).clone();
        let contents = match state.holding {
            Holding::Unknown if state.has_wrong_key => Contents::WrongKey,
            Holding::Unknown => Contents::Unspecified,
            Holding::Empty => Contents::Empty,
            Holding::Store => Contents::Store,
            Holding::Replica => Contents::Replica,
            Holding::Damage => Contents::Damaged,
        };
        let shard = v1::Shard {
            id: self.group.id(),
            contents: contents.into(),
            ready: state.is_sound(),
            replica: state.replica.as_ref().map(|replica| self.describe_replica(replica)),
            finding: state.finding.as_ref().map(ToString::to_string),
            findings: state.findings,
            obstacle: state.obstacle,
        };
        v1::Member {
            version: env!("CARGO_PKG_VERSION").to_owned(),
            client_url: self.addresses.client_url(&peer_address),
            peer_address,
            most_operations: self.most_operations as u64,
            shards: vec![shard],
            process: self.process,
        }
    }

    /// Asks the process in each slot to describe itself.
    pub async fn list(&self) -> Vec<Entry> {
        let entry = async |slot: Slot| {
            let answer = self.ask(&slot).await;
            Entry {
                slot: Some(describe_slot(&slot)),
                failure: answer.clone().err(),
                member: answer.ok(),
            }
        };
        join_all(self.slots().into_iter().map(entry)).await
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
                    .ask(&slot)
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
        let slots = self.group.inspect(|it| Some(it.replica.as_ref()?.membership.slots.clone()));
        slots.unwrap_or_default()
    }

    async fn ask(&self, slot: &Slot) -> Result<v1::Member, String> {
        let own = self.describe();
        if own.peer_address == slot.address {
            return Ok(own);
        }
        let mut peer = ClusterClient::new(
            self.relay.to(&Target { address: slot.address.clone(), replica: None }),
        );
        match timeout(ANSWER_TIMEOUT, peer.get_member(v1::GetMemberRequest {})).await {
            Ok(Ok(reply)) => Ok(reply.into_inner()),
            Ok(Err(status)) => Err(std::error::Error::source(&status)
                .map_or_else(|| status.message().to_owned(), |it| root_cause(it).to_string())),
            Err(_) => Err("it does not answer".into()),
        }
    }

    fn describe_replica(&self, replica: &Replica) -> v1::Replica {
        let place = place_of(replica);
        v1::Replica {
            cluster: replica.cluster,
            generation: replica.generation.number,
            term: place.term,
            slot: place.slot,
            leader: place.leader,
            position: self.group.local().map_or(0, |store| store.prefix.position()),
            slots: replica.membership.slots.iter().map(describe_slot).collect(),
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

fn describe_slot(slot: &Slot) -> v1::Slot {
    v1::Slot {
        number: slot.number,
        peer_address: slot.address.clone(),
        votes: slot.voter.is_some(),
        joining: slot.learner.is_some() || slot.outgoing.is_some(),
    }
}
