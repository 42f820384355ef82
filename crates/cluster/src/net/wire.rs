//! What both ends of a connection agree on.

use std::time::Duration;

use tokio_util::codec::LengthDelimitedCodec;

/// The names of the two kinds of connection, in the TLS handshake.
pub(super) const GRPC_PROTOCOL: &[u8] = b"h2";
pub(super) const TUNNEL_PROTOCOL: &[u8] = b"sealstone-tunnel/1";

/// The one method. It streams requests, and has an empty reply.
pub(super) const METHOD: &str = "/sealstone.peer.v1.Peer/Deliver";
pub(super) const CONTENT_TYPE: &str = "application/grpc";

/// A message has up to a batch of commands, and then one of any size.
const MAX_MESSAGE: usize = replication::MAX_COMMAND_BYTES + (16 << 20);

/// Connecting, with both handshakes, may take this long.
pub(super) const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(5);
/// The sender ends a connection that it has not used for this long.
pub(super) const IDLE: Duration = Duration::from_secs(60);

/// Why a connection has ended. It holds nothing of a message.
pub(super) type Broken = Box<dyn std::error::Error + Send + Sync>;

/// gRPC puts five bytes before a message: 0 for no compression, and its length in four. No message
/// is compressed, so all five are the length.
pub(super) fn framing() -> LengthDelimitedCodec {
    LengthDelimitedCodec::builder().length_field_length(5).max_frame_length(MAX_MESSAGE).new_codec()
}
