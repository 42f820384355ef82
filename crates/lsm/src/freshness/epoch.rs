//! What tells one store, and one open of it, from all others.

use authcrypto::random_bytes;

use crate::Result;
use crate::codec::{Decoder, Encode};

pub(crate) type StoreId = [u8; 16];

/// One open for writing. Forks may share a number, but never an id. Creation is epoch 0.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Epoch {
    pub(crate) number: u64,
    pub(crate) id: [u8; 16],
}

impl Epoch {
    pub(crate) fn new(number: u64) -> Result<Self> {
        Ok(Self { number, id: random_bytes()? })
    }

    pub(super) fn encode(self, out: &mut Vec<u8>) {
        out.put_varint(self.number);
        out.extend(self.id);
    }

    pub(super) fn decode(input: &mut Decoder<'_>) -> Option<Self> {
        Some(Self { number: input.varint()?, id: input.array()? })
    }
}
