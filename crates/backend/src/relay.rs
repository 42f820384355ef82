//! Making calls to another member, in a client's name.
//!
//! A relay opens a [tunnel](cluster::Tunnel), names the client, and then speaks gRPC as that client
//! would. The other member takes its word, as both have the cluster's key. It applies its own view
//! of the client's rights, and charges the calls to the client's share there.
//!
//! It also names the replica that it means. A host can lead the tunnel to any process that has the
//! key, such as the leader of another generation, or of a cluster that was restored from this one.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use cluster::{Tunnel, Tunnels};
use hyper_util::rt::TokioIo;
use machine::ClientId;
use parking_lot::Mutex;
use replication::ReplicaId;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tonic::transport::{Channel, Endpoint};

/// A member that sends nothing for this long gets a ping, and is given up if it does not answer.
const PING_INTERVAL: Duration = Duration::from_secs(1);
const PING_TIMEOUT: Duration = Duration::from_secs(4);
/// The flow-control window of the connection is so large that no unread reply holds up another.
const CALL_WINDOW: u32 = 256 << 10;
const CONNECTION_WINDOW: u32 = 1 << 30;

/// How a call has come to this server.
#[derive(Clone)]
pub enum Arrival {
    /// It is from its client. A member has a relay for that client's connection.
    Direct(Option<Arc<Relay>>),
    /// Another member has relayed it to this replica, or to whichever process is here. It is not
    /// relayed again.
    Relayed(Option<ReplicaId>),
}

/// The connections that a member has to its peers for one client. Each is opened by its first call.
pub struct Relay {
    tunnels: Tunnels,
    client: Option<ClientId>,
    /// Each is under its target and the version of the keys, with the oldest first.
    channels: Mutex<VecDeque<(Target, u64, Channel)>>,
    most_channels: usize,
}

#[derive(Clone, PartialEq)]
pub(crate) struct Target {
    /// The member's peer address.
    pub address: String,
    /// The replica that must be running there, if it matters.
    pub replica: Option<ReplicaId>,
}

impl Relay {
    pub(crate) fn new(tunnels: Tunnels, client: Option<ClientId>, most_channels: usize) -> Self {
        Self { tunnels, client, channels: Mutex::default(), most_channels }
    }

    pub(crate) fn to(&self, target: &Target) -> Channel {
        let mut channels = self.channels.lock();
        // The calls under way keep such a connection until they end.
        let version = self.tunnels.version();
        channels.retain(|(_, opened_at, _)| *opened_at == version);
        if let Some((.., channel)) = channels.iter().find(|(known, ..)| known == target) {
            return channel.clone();
        }
        if channels.len() >= self.most_channels {
            channels.pop_front();
        }
        let (tunnels, client, own) = (self.tunnels.clone(), self.client, target.clone());
        let channel = Endpoint::from_static("http://peer")
            .http2_keep_alive_interval(PING_INTERVAL)
            .keep_alive_timeout(PING_TIMEOUT)
            .initial_stream_window_size(CALL_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .connect_with_connector_lazy(tower::service_fn(move |_| {
                connect(tunnels.clone(), own.clone(), client)
            }));
        channels.push_back((target.clone(), version, channel.clone()));
        channel
    }
}

async fn connect(
    tunnels: Tunnels,
    target: Target,
    client: Option<ClientId>,
) -> io::Result<TokioIo<Tunnel>> {
    let mut tunnel = tunnels.open(&target.address).await?;
    let replica = target.replica.unwrap_or(0).to_be_bytes();
    let id = client.map_or([0; 16], |client| client.0);
    tunnel.write_all(&[&replica[..], &[client.is_some().into()], &id].concat()).await?;
    Ok(TokioIo::new(tunnel))
}

/// Reads whose calls a relay will make through `tunnel`, and for which replica.
///
/// # Errors
///
/// Fails if the tunnel ends first, or begins otherwise than a relay's does.
pub async fn read_preamble(tunnel: &mut Tunnel) -> io::Result<(Option<ClientId>, Arrival)> {
    let arrival = Arrival::Relayed(Some(tunnel.read_u64().await?).filter(|&id| id != 0));
    let mut name = [0; 17];
    tunnel.read_exact(&mut name).await?;
    match name {
        [0, ..] => Ok((None, arrival)),
        [1, id @ ..] => Ok((Some(ClientId(id)), arrival)),
        _ => Err(io::ErrorKind::InvalidData.into()),
    }
}
