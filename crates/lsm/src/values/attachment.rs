//! A value in a log: an attachment of the record that holds its commit.
//!
//! ```text
//! attachment:  sequence | "key" | packed value | in the tweezer suite, HMAC 48
//! ```

use std::borrow::Cow;

use authcrypto::{MAC_LEN, MacKey, Suite};

use super::Record;
use crate::Compression;
use crate::codec::{Decoder, Encode};
use crate::key::Sequence;
use crate::packing::{self, RAW};
use crate::pointer::Pointer;

/// Sets a value's HMAC apart from that of its log's header.
const LABEL: &[u8] = b"value";
pub(super) const MISMATCH: &str = "a value does not match its key";

/// Attaches values to the records of one log.
pub(crate) struct ValueEncoder {
    compression: Compression,
    /// The key of the values' own MACs, if the suite has those.
    record_key: Option<MacKey>,
    head: Vec<u8>,
}

impl ValueEncoder {
    pub(crate) fn new(log: &hashchain::Writer, suite: Suite, compression: Compression) -> Self {
        let record_key = suite.macs_each_record().then(|| log.mac_key());
        Self { compression, record_key, head: Vec::new() }
    }

    /// Attaches a value to the next record of `log`.
    #[inline]
    pub(crate) fn attach(
        &mut self,
        log: &mut hashchain::Writer,
        Record { sequence, key, value }: Record<'_>,
    ) -> Result<Pointer, hashchain::Error> {
        self.head.clear();
        self.head.put_varint(sequence);
        self.head.put_bytes(key);
        let mac = self.record_key.as_ref().map(|it| it.sign(&[LABEL, key, value]));
        let mac = mac.as_ref().map_or(&[][..], |mac| mac);
        let packed = packing::pack(value, self.compression);
        let slices = match &packed {
            Some(packed) => [&self.head, &packed[..], &[], mac],
            None => [&self.head, value, &[RAW], mac],
        };
        let len = slices.iter().map(|slice| slice.len()).sum::<usize>() as u32;
        Ok(Pointer { offset: log.attach(&slices)?, len })
    }
}

/// A sequence number, a key and a value.
type Decoded<'a> = (Sequence, &'a [u8], Cow<'a, [u8]>);

/// Reads an authentic `attachment`. Returns `None` if it is malformed, or if its MAC does not hold.
#[inline]
pub(super) fn decode<'a>(attachment: &'a [u8], record_key: Option<&MacKey>) -> Option<Decoded<'a>> {
    let mut input = Decoder(attachment);
    let (sequence, key) = (input.varint()?, input.bytes()?);
    let Some(record_key) = record_key else {
        return Some((sequence, key, packing::unpack(input.0)?));
    };
    let (packed, mac) = input.0.split_last_chunk::<MAC_LEN>()?;
    let value = packing::unpack(packed)?;
    record_key.verify(&[LABEL, key, &value], mac).is_ok().then_some((sequence, key, value))
}

#[cfg(test)]
mod tests {
    use authcrypto::Secret;

    use super::*;

    /// This is inside the attachment's seal, so only the HMAC can object.
    #[test]
    fn a_value_with_an_hmac_is_refused_under_another_key() {
        let record_key = MacKey::new(&Secret::from_bytes([1; 32]));
        let mac = record_key.sign(&[LABEL, b"key", b"value"]);
        let read = |key: &[u8]| {
            let attachment = [&[1, 3], key, b"value", &[RAW], &mac].concat();
            decode(&attachment, Some(&record_key)).map(|(.., value)| value.into_owned())
        };
        assert_eq!(read(b"key").as_deref(), Some(&b"value"[..]));
        assert_eq!(read(b"kez"), None);
    }
}
