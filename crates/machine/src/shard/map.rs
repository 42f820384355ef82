//! What the first group keeps about all shards.

use prost::Message;
use sealstone_proto::v1::{Admitted, Policy};

use super::range::{Place, ShardId};

/// The owner's settings, and the list of shards. Each shard's own range is what counts, so the list
/// may be a little behind.
#[derive(Clone, PartialEq, Message)]
#[prost(skip_debug)]
pub struct Map {
    /// On how many members each shard is kept. 0 means the default.
    #[prost(uint32, tag = 1)]
    pub copies: u32,
    /// A shard splits once its keys and values take this many bytes. 0 means the default.
    #[prost(uint64, tag = 2)]
    pub split_bytes: u64,
    /// All shards but the first group, in the order of their keys.
    #[prost(message, repeated, tag = 3)]
    pub shards: Vec<Listed>,
    /// The shards whose loss the owner has accepted.
    #[prost(uint64, repeated, tag = 4)]
    pub retired: Vec<ShardId>,
    /// It rises with each change, and a change counts only if it follows the last.
    #[prost(uint64, tag = 5)]
    pub version: u64,
    /// The shards have been made to fit each other after all losses up to this generation.
    #[prost(uint64, tag = 6)]
    pub mended: u64,
    /// Without this, members admit nobody.
    #[prost(message, optional, tag = 7)]
    pub admission: Option<Admission>,
}

/// Which enclaves the members admit, and what they hand to those beside the root key.
#[derive(Clone, PartialEq, Message)]
#[prost(skip_debug)]
pub struct Admission {
    /// The cluster that the owner has set this for. It means nothing in one that is restored from it.
    #[prost(fixed64, tag = 1)]
    pub cluster: u64,
    /// What a newcomer's quote must show.
    #[prost(message, required, tag = 2)]
    pub policy: Policy,
    /// The owner's certificate for `tls_key`, as PEM.
    #[prost(string, tag = 3)]
    pub certificate: String,
    /// The private key under which admitted members serve their clients, as PEM.
    #[prost(string, tag = 4)]
    pub tls_key: String,
    /// There is at most one for each slot.
    #[prost(message, repeated, tag = 5)]
    pub admitted: Vec<Admitted>,
}

/// One shard in the [`Map`].
#[derive(Clone, PartialEq, Message)]
#[prost(skip_debug)]
pub struct Listed {
    /// Its id.
    #[prost(uint64, tag = 1)]
    pub id: ShardId,
    /// Its first key.
    #[prost(message, required, tag = 2)]
    pub start: Place,
}
