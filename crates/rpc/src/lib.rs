//! Calls in gRPC or JSON over HTTP, within each client's share of the server.
//!
//! - Whatever clients could use up (memory, threads, slots) is a [`Pool`], shared by a [`Quota`].
//! - A [`Charge`] lives exactly as long as what it pays for, so a message's goes with its bytes.
//! - No call waits for another on its connection. Data that arrives is charged or refused at once.
//! - If a client stops sending or reading in mid-message, the call ends and its memory is freed.
//!
//! Messages are framed here and not by `tonic`, whose codec keeps the room of a stream's largest
//! message until the stream ends.

mod call;
mod connection;
mod http1;
mod http2;
mod pool;
mod routes;

pub use self::call::{
    Account, Exchange, Json, Patience, Paused, Replies, RequestLimits, Requests, Share,
};
pub use self::connection::serve;
pub use self::pool::{Charge, Party, Pool, Quota, RoundRobin};
pub use self::routes::Routes;

/// The outcome of a call, or of a part of one.
pub type Result<T, E = tonic::Status> = std::result::Result<T, E>;
