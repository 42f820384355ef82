//! The owner's calls to single members of a cluster, for Sealstone's own crates. This is no part of
//! the stable API.

use std::time::Duration;

use sealstone_proto::v1::{self, cluster_client::ClusterClient, store_client::StoreClient};
pub use sealstone_proto::v1::{
    ConfigureRequest, Contents, GetPolicyResponse, KeyStep, ListMembersResponse, Member, Placement,
    Policy, RecoverRequest, RecoverResponse, Replica, SetPolicyRequest, Shard, Slot,
};
use tokio::time::timeout;
use tonic::transport::Channel;

use crate::failover::Reply;
use crate::{ConnectOptions, Error, Result, list};

/// The limit for a call that a member answers by itself.
const LOOK_TIMEOUT: Duration = Duration::from_secs(5);
/// The limit for a call in which it waits for other members.
const CALL_TIMEOUT: Duration = Duration::from_secs(15);
/// Founding and a change of key flush a store of any size.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(120);
/// A split copies a shard.
const SPLIT_TIMEOUT: Duration = Duration::from_secs(3600);
/// A recovery looks at its groups, and then takes three steps, and as many again for a shard that it
/// had not seen. Each may wait for as long as its request says.
const RECOVERY_STEPS: u32 = 8;

/// The way to one member. It connects when it is needed, and never fails over or repeats a call.
///
/// Each call has a time limit, past which it fails with [`Error::Connection`].
#[derive(Clone)]
pub struct Link {
    url: String,
    channel: Channel,
}

#[allow(clippy::missing_errors_doc, reason = "cluster.proto has each call's errors")]
impl Link {
    /// A link to each endpoint of `list`, in its order. This must be called within a runtime.
    pub fn to_each(list: &str, options: &ConnectOptions) -> Result<Vec<Self>> {
        let link = |(url, endpoint): (&str, _)| {
            let endpoint = options
                .configure(endpoint, LOOK_TIMEOUT)?
                .http2_keep_alive_interval(LOOK_TIMEOUT)
                .keep_alive_timeout(CALL_TIMEOUT)
                .keep_alive_while_idle(true);
            Ok(Self { url: url.to_owned(), channel: endpoint.connect_lazy() })
        };
        list::parse(list)?.into_iter().map(link).collect()
    }

    /// The endpoint, as it was written.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// The endpoint's host. An IPv6 address is in brackets.
    pub fn host(&self) -> String {
        let uri = self.url.parse::<tonic::transport::Uri>().unwrap_or_default();
        uri.host().unwrap_or_default().to_owned()
    }

    /// Describes the member.
    pub async fn member(&self) -> Result<Member> {
        within(LOOK_TIMEOUT, self.rpc().get_member(v1::GetMemberRequest {})).await
    }

    /// Describes each member that it knows of.
    pub async fn members(&self) -> Result<ListMembersResponse> {
        within(CALL_TIMEOUT, self.rpc().list_members(v1::ListMembersRequest {})).await
    }

    /// Makes the member a cluster of one.
    pub async fn found(&self, peer_address: &str, most_operations: u64) -> Result<()> {
        let request = v1::FoundRequest { peer_address: peer_address.into(), most_operations };
        within(FLUSH_TIMEOUT, self.rpc().found(request)).await.map(drop)
    }

    /// Adds a slot, unless there is one at this address.
    pub async fn add(&self, peer_address: &str) -> Result<()> {
        let request = v1::AddMemberRequest { peer_address: peer_address.into() };
        within(CALL_TIMEOUT, self.rpc().add_member(request)).await.map(drop)
    }

    /// Removes the slot at this address.
    pub async fn remove(&self, peer_address: &str) -> Result<()> {
        let request = v1::RemoveMemberRequest { peer_address: peer_address.into() };
        within(CALL_TIMEOUT, self.rpc().remove_member(request)).await.map(drop)
    }

    /// Has a shard start at `key`, unless one does.
    pub async fn split(&self, keyspace: &str, key: &[u8]) -> Result<()> {
        let request = v1::SplitRequest { keyspace: keyspace.into(), key: key.into() };
        within(SPLIT_TIMEOUT, self.rpc().split(request)).await.map(drop)
    }

    /// Changes the settings that `request` names.
    pub async fn configure(&self, request: ConfigureRequest) -> Result<()> {
        within(CALL_TIMEOUT, self.rpc().configure(request)).await.map(drop)
    }

    /// Begins a new generation.
    pub async fn recover(&self, request: RecoverRequest) -> Result<RecoverResponse> {
        let steps = RECOVERY_STEPS * Duration::from_millis(request.timeout_ms.into());
        within(steps + CALL_TIMEOUT, self.rpc().recover(request)).await
    }

    /// Takes one step of a rotation to the key file with this text.
    pub async fn step_key(&self, step: KeyStep, key_file: &str) -> Result<()> {
        let request = v1::StepKeyRequest { key_file: key_file.into(), step: step.into() };
        within(FLUSH_TIMEOUT, self.rpc().step_key(request)).await.map(drop)
    }

    /// Replaces the policy by which members admit each other.
    pub async fn set_policy(&self, request: SetPolicyRequest) -> Result<()> {
        within(CALL_TIMEOUT, self.rpc().set_policy(request)).await.map(drop)
    }

    /// Returns that policy, and whom it has admitted.
    pub async fn policy(&self) -> Result<GetPolicyResponse> {
        within(CALL_TIMEOUT, self.rpc().get_policy(v1::GetPolicyRequest {})).await
    }

    /// Returns a fresh heartbeat, once the member has checked all the `expected` ones.
    pub async fn heartbeat(&self, expected: Vec<String>) -> Result<String> {
        let freshness = v1::Freshness::Fresh.into();
        let request = v1::GetHeartbeatRequest { freshness, expect: expected };
        let mut store = StoreClient::new(self.channel.clone());
        let reply = within(CALL_TIMEOUT, store.get_heartbeat(request)).await?;
        reply.heartbeat.map(|it| it.token).ok_or_else(Error::incomplete)
    }

    fn rpc(&self) -> ClusterClient<Channel> {
        ClusterClient::new(self.channel.clone())
    }
}

async fn within<T>(limit: Duration, call: impl Future<Output = Reply<T>>) -> Result<T> {
    match timeout(limit, call).await {
        Ok(reply) => Ok(reply.map_err(Error::from_status)?.into_inner()),
        Err(_) => Err(Error::Connection(format!("it was silent for {} seconds", limit.as_secs()))),
    }
}
