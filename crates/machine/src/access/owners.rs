//! Who has taken the place of which owner.
//!
//! A server is told its owner when it starts. The store can only pass that role on, so whoever starts
//! a server with a certificate that has never been replaced is its one owner.

use std::collections::BTreeMap;

use prost::Message;
use sealstone_proto::v1::Reason;

use super::principal::ClientId;
use crate::error::Result;

const MAX_REPLACED: usize = 4096;

/// The owners that have been replaced.
#[derive(Clone, PartialEq, Message)]
pub struct Succession {
    /// The id of each, and that of the next, in hexadecimal. There is no circle.
    #[prost(btree_map = "string, string", tag = 1)]
    successors: BTreeMap<String, String>,
}

impl Succession {
    /// The owner of a server that was started with `first` as its owner.
    pub fn owner_after(&self, first: ClientId) -> ClientId {
        std::iter::successors(Some(first), |&owner| self.successor(owner)).last().unwrap_or(first)
    }

    pub(super) fn successor(&self, owner: ClientId) -> Option<ClientId> {
        if self.successors.is_empty() {
            return None;
        }
        ClientId::from_hex(self.successors.get(&owner.to_string())?)
    }

    /// The same with `new` in the place of `old`.
    pub(super) fn with(&self, old: ClientId, new: ClientId) -> Result<Self> {
        let refusal = if old == new || self.successor(new).is_some() {
            Reason::InvalidInput.status("this certificate is or was the owner's; make a new one")
        } else if self.successors.len() >= MAX_REPLACED {
            Reason::LimitExceeded.status(format!("an owner may be replaced {MAX_REPLACED} times"))
        } else {
            let mut successors = self.successors.clone();
            successors.insert(old.to_string(), new.to_string());
            return Ok(Self { successors });
        };
        Err(refusal.into())
    }
}
