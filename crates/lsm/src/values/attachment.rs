//! A value in a log: an attachment of the record that holds its commit.
//!
//! ```text
//! attachment:  (value | 0)  or  (LZ4 block | length 4 | 1)  | in the tweezer suite, HMAC 48
//! ```

use std::borrow::Cow;

use authcrypto::{MAC_LEN, MacKey, Secret, Suite};
use hashchain::End;

use super::Record;
use crate::batch::Commit;
use crate::codec::Decoder;
use crate::packing::{self, RAW};
use crate::pointer::Pointer;
use crate::storage::{Directory, FileName};
use crate::{Compression, Error, Result};

/// Sets a value's HMAC apart from that of its log's header.
const LABEL: &[u8] = b"value";

/// Attaches values to the records of one log.
pub(crate) struct ValueEncoder {
    compression: Compression,
    /// The key of the values' own MACs, if the suite has those.
    record_key: Option<MacKey>,
}

impl ValueEncoder {
    pub(crate) fn new(log: &hashchain::Writer, suite: Suite, compression: Compression) -> Self {
        Self { compression, record_key: suite.macs_each_record().then(|| log.mac_key()) }
    }

    /// Attaches the `value` of `key` to the next record of `log`.
    #[inline]
    pub(crate) fn attach(
        &self,
        log: &mut hashchain::Writer,
        key: &[u8],
        value: &[u8],
    ) -> Result<Pointer, hashchain::Error> {
        let mac = self.record_key.as_ref().map(|it| it.sign(&[LABEL, key, value]));
        let mac = mac.as_ref().map_or(&[][..], |mac| mac);
        let packed = packing::pack(value, self.compression);
        let slices = packed.as_ref().map_or([value, &[RAW], mac], |packed| [packed, &[], mac]);
        let len = slices.iter().map(|slice| slice.len()).sum::<usize>() as u32;
        Ok(Pointer { offset: log.attach(&slices)?, len })
    }
}

/// The value in an authentic `attachment`. Returns `None` if it is malformed, or if its MAC is not
/// for `key`.
#[inline]
pub(super) fn decode<'a>(
    attachment: &'a [u8],
    record_key: Option<&MacKey>,
    key: &[u8],
) -> Option<Cow<'a, [u8]>> {
    let Some(record_key) = record_key else { return packing::unpack(attachment) };
    let (packed, mac) = attachment.split_last_chunk::<MAC_LEN>()?;
    packing::unpack(packed).filter(|value| record_key.verify(&[LABEL, key, value], mac).is_ok())
}

/// Reads the write-ahead log `name`, up to `stop` if there is one. It visits each attached value,
/// and then the whole commit that this belongs to. Returns the log's end, and the length of its
/// torn tail.
pub(crate) fn read_commits(
    directory: &Directory,
    suite: Suite,
    (name, key, stop): (FileName, &Secret, Option<End>),
    mut visit_value: impl FnMut(Record<'_>) -> Result<()>,
    mut visit_commit: impl FnMut(&Commit<'_>) -> Result<()>,
) -> Result<(End, u64)> {
    let stored_name = directory.stored_name(name);
    // A record that is authentic but cannot be decoded was written by a later release.
    let unknown = || Error::newer_format(&stored_name);
    let mut record_key = None;
    let mut operations = Vec::new();
    directory.read_log(name, key, stop, |log| {
        if suite.macs_each_record() {
            record_key.get_or_insert_with(|| log.mac_key());
        }
        let mut attachments = log.attachments();
        let mut input = Decoder(log.record());
        while !input.is_empty() {
            let commit = Commit::decode(&mut input, &mut operations, |sequence, key| {
                let (offset, attachment) = attachments.next().ok_or_else(unknown)?;
                let value = decode(attachment, record_key.as_ref(), key)
                    .ok_or_else(|| Error::tampered(&stored_name, offset, MISMATCH))?;
                visit_value(Record { sequence, key, value: &value }).map(|()| value)
            });
            visit_commit(&commit?.ok_or_else(unknown)?)?;
        }
        attachments.next().map_or(Ok(()), |_| Err(unknown()))
    })
}

pub(super) const MISMATCH: &str = "a value does not match its key";

#[cfg(test)]
mod tests {
    use super::*;

    /// An attachment's tag holds whatever key it is read for, so only its HMAC can object.
    #[test]
    fn a_value_with_an_hmac_is_refused_for_another_key() {
        let record_key = MacKey::new(&Secret::from_bytes([1; 32]));
        let attachment =
            [&b"value"[..], &[RAW], &record_key.sign(&[LABEL, b"key", b"value"])].concat();
        let read = |key: &[u8]| decode(&attachment, Some(&record_key), key);
        assert_eq!(read(b"key").as_deref(), Some(&b"value"[..]));
        assert_eq!(read(b"other"), None);
    }
}
