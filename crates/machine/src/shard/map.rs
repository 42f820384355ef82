//! What the first group keeps about all shards.

use prost::Message;
use sealstone_proto::v1::{Admitted, Policy, SetPolicyRequest};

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
    /// Whom the members admit.
    #[prost(message, required, tag = 7)]
    pub admission: Admission,
}

/// Which enclaves the members admit. Any peer could write this, so it only says which of the owner's
/// requests is the current one. Each member that admits has that request in its memory.
#[derive(Clone, PartialEq, Message)]
pub struct Admission {
    /// The id of the first group's generation that it holds for. Old disks may have a retired policy.
    #[prost(fixed64, tag = 1)]
    pub generation: u64,
    /// How often the owner has changed it.
    #[prost(uint64, tag = 2)]
    pub serial: u64,
    /// What a newcomer's quote must show. Without it, nobody is admitted.
    #[prost(message, optional, tag = 3)]
    pub policy: Option<Policy>,
    /// The certificate under which admitted members serve their clients, as PEM.
    #[prost(string, tag = 4)]
    pub certificate: String,
    /// There is at most one for each slot.
    #[prost(message, repeated, tag = 5)]
    pub admitted: Vec<Admitted>,
}

impl Admission {
    /// Whether this is what `request` has made, and still holds in the generation with this id.
    pub fn is_from(&self, request: &SetPolicyRequest, generation: u64) -> bool {
        [self.generation, request.generation] == [generation; 2]
            && self.serial.checked_sub(1) == Some(request.serial)
            && (&self.policy, &self.certificate) == (&request.policy, &request.certificate)
    }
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
