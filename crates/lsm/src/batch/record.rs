//! What a write-ahead log holds. One record is a group of commits.
//!
//! ```text
//! commit:     kind 1 | first sequence | count | metadata | operations
//! operation:  1 | key | value      2 | key      3 | start | end      4
//! ```
//!
//! Kind 4 is a put whose key and value are in the record's next attachment. It exists only in logs.

use crate::codec::{Decoder, Encode};
use crate::key::{KeyspaceId, Sequence};

/// The only kind of entry in a record. A reader refuses any other kind, and any metadata.
const COMMIT: u8 = 1;
const PUT: u8 = 1;
const DELETE: u8 = 2;
const DELETE_RANGE: u8 = 3;
const PUT_ATTACHED: u8 = 4;

#[derive(Clone, Copy)]
pub(crate) enum Operation<'a> {
    Put { key: &'a [u8], value: &'a [u8] },
    Delete { key: &'a [u8] },
    DeleteRange { start: &'a [u8], end: &'a [u8] },
}

impl<'a> Operation<'a> {
    /// A put, or with no value a delete.
    pub(crate) fn set(key: &'a [u8], value: Option<&'a [u8]>) -> Self {
        value.map_or(Self::Delete { key }, |value| Self::Put { key, value })
    }

    pub(crate) fn encode(self, out: &mut Vec<u8>) {
        let (kind, first, second) = match self {
            Self::Put { key, value } => (PUT, key, Some(value)),
            Self::Delete { key } => (DELETE, key, None),
            Self::DeleteRange { start, end } => (DELETE_RANGE, start, Some(end)),
        };
        out.push(kind);
        out.put_bytes(first);
        second.into_iter().for_each(|bytes| out.put_bytes(bytes));
    }

    /// Encodes a put up to the end of its key. Its value must follow.
    pub(super) fn encode_key_of_put(key: &[u8], out: &mut Vec<u8>) {
        out.push(PUT);
        out.put_bytes(key);
    }

    /// The bytes of its keys and its value, as a user counts them.
    pub(super) fn size(self) -> usize {
        let own = |key: &[u8]| key.len().saturating_sub(KeyspaceId::LEN);
        match self {
            Self::Put { key, value } => own(key) + value.len(),
            Self::Delete { key } => own(key),
            Self::DeleteRange { start, end } => own(start) + own(end),
        }
    }

    fn decode(input: &mut Decoder<'a>) -> Option<Self> {
        match (input.byte()?, input.bytes()?) {
            (PUT, key) => Some(Self::Put { key, value: input.bytes()? }),
            (DELETE, key) => Some(Self::Delete { key }),
            (DELETE_RANGE, start) => Some(Self::DeleteRange { start, end: input.bytes()? }),
            _ => None,
        }
    }

    pub(crate) fn decode_all(bytes: &'a [u8]) -> impl Iterator<Item = Self> {
        let mut input = Decoder(bytes);
        std::iter::from_fn(move || Self::decode(&mut input))
    }
}

/// Operations that take effect together, numbered from `first`.
pub(crate) struct Commit<'a> {
    pub(crate) first: Sequence,
    pub(crate) count: u64,
    pub(super) encoded: &'a [u8],
}

impl<'a> Commit<'a> {
    pub(crate) fn operations(&self) -> impl Iterator<Item = Operation<'a>> + use<'a> {
        Operation::decode_all(self.encoded)
    }

    pub(crate) fn encode(&self, out: &mut Vec<u8>) {
        out.push(COMMIT);
        out.put_varint(self.first);
        out.put_varint(self.count);
        out.put_bytes(&[]);
        out.put_bytes(self.encoded);
    }

    /// Like [`encode`](Self::encode), and leaves out each put for which `attach` returns true.
    /// `scratch` is a buffer to reuse.
    #[inline]
    pub(crate) fn encode_attaching<E>(
        &self,
        out: &mut Vec<u8>,
        scratch: &mut Vec<u8>,
        mut attach: impl FnMut(Sequence, &[u8], &[u8]) -> Result<bool, E>,
    ) -> Result<(), E> {
        scratch.clear();
        for (operation, sequence) in self.operations().zip(self.first..) {
            match operation {
                Operation::Put { key, value } if attach(sequence, key, value)? => {
                    scratch.push(PUT_ATTACHED);
                }
                _ => operation.encode(scratch),
            }
        }
        Commit { encoded: scratch, ..*self }.encode(out);
        Ok(())
    }

    /// Reads a commit. `attached` has the encoded puts of the record's attachments. If there are
    /// any, the commit's operations are put together in `buffer`.
    pub(crate) fn decode<'i: 'a>(
        input: &mut Decoder<'i>,
        attached: &mut Decoder<'_>,
        buffer: &'a mut Vec<u8>,
    ) -> Option<Self> {
        let (COMMIT, first, count, []) =
            (input.byte()?, input.varint()?, input.varint()?, input.bytes()?)
        else {
            return None;
        };
        let mut encoded: &'a [u8] = input.bytes()?;
        let mut operations = Decoder(encoded);
        if attached.is_empty() {
            (0..count).try_for_each(|_| Operation::decode(&mut operations).map(drop))?;
        } else {
            buffer.clear();
            for _ in 0..count {
                match operations.0 {
                    [PUT_ATTACHED, rest @ ..] => {
                        operations.0 = rest;
                        Operation::decode(attached)?.encode(buffer);
                    }
                    _ => Operation::decode(&mut operations)?.encode(buffer),
                }
            }
            encoded = buffer;
        }
        operations.is_empty().then_some(Self { first, count, encoded })
    }
}
