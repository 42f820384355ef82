//! Making calls to another member, in a client's name.
//!
//! A relay opens a [tunnel](cluster::Tunnel), names the client, and then speaks gRPC as that client
//! would. The other member takes its word, as both have the cluster's key. It applies its own view
//! of the client's rights, and charges the calls to the client's share there.
//!
//! The name is 17 bytes: 1 and the client's id, or all zeros for a client without a certificate.

use std::collections::VecDeque;
use std::io;
use std::time::Duration;

use cluster::{Tunnel, Tunnels};
use hyper_util::rt::TokioIo;
use machine::ClientId;
use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tonic::transport::{Channel, Endpoint};

/// A member that sends nothing for this long gets a ping, and is given up if it does not answer.
const PING_INTERVAL: Duration = Duration::from_secs(1);
const PING_TIMEOUT: Duration = Duration::from_secs(4);
/// The flow-control window of the connection is so large that no unread reply holds up another.
const CALL_WINDOW: u32 = 256 << 10;
const CONNECTION_WINDOW: u32 = 1 << 30;

/// The connections that a member has to its peers for one client. Each is opened by its first call.
pub struct Relay {
    tunnels: Tunnels,
    client: Option<ClientId>,
    /// Each is under its address and the version of the keys, with the oldest first.
    channels: Mutex<VecDeque<(String, u64, Channel)>>,
    most_channels: usize,
}

impl Relay {
    pub(crate) fn new(tunnels: Tunnels, client: Option<ClientId>, most_channels: usize) -> Self {
        Self { tunnels, client, channels: Mutex::default(), most_channels }
    }

    /// The way to the member at the peer address `address`.
    pub(crate) fn to(&self, address: &str) -> Channel {
        let mut channels = self.channels.lock();
        // The calls under way keep such a connection until they end.
        let version = self.tunnels.version();
        channels.retain(|(_, opened_at, _)| *opened_at == version);
        if let Some((.., channel)) = channels.iter().find(|(known, ..)| known == address) {
            return channel.clone();
        }
        if channels.len() >= self.most_channels {
            channels.pop_front();
        }
        let (tunnels, client, target) = (self.tunnels.clone(), self.client, address.to_owned());
        let channel = Endpoint::from_static("http://peer")
            .http2_keep_alive_interval(PING_INTERVAL)
            .keep_alive_timeout(PING_TIMEOUT)
            .initial_stream_window_size(CALL_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .connect_with_connector_lazy(tower::service_fn(move |_| {
                connect(tunnels.clone(), target.clone(), client)
            }));
        channels.push_back((address.to_owned(), version, channel.clone()));
        channel
    }
}

async fn connect(
    tunnels: Tunnels,
    address: String,
    client: Option<ClientId>,
) -> io::Result<TokioIo<Tunnel>> {
    let mut tunnel = tunnels.open(&address).await?;
    tunnel.write_u8(client.is_some().into()).await?;
    tunnel.write_all(&client.map_or([0; 16], |client| client.0)).await?;
    Ok(TokioIo::new(tunnel))
}

/// Reads whose calls a relay will make through `tunnel`.
///
/// # Errors
///
/// Fails if the tunnel ends first, or begins otherwise than a relay's does.
pub async fn read_client(tunnel: &mut Tunnel) -> io::Result<Option<ClientId>> {
    let mut name = [0; 17];
    tunnel.read_exact(&mut name).await?;
    match name {
        [0, ..] => Ok(None),
        [1, id @ ..] => Ok(Some(ClientId(id))),
        _ => Err(io::ErrorKind::InvalidData.into()),
    }
}
