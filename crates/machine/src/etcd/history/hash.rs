//! The checksum of a history, which `etcdctl endpoint hashkv` prints.

use crc32c::crc32c_append;
use prost::Message;

use super::read::Reader;
use super::records::{Change, Place};
use crate::error::Result;
use crate::etcd::span::Span;

impl Reader<'_> {
    /// The checksum that etcd gives for the same history up to `revision`, where 0 means the newest.
    /// It depends on the compacted revision, and not on how far cleaning has got.
    ///
    /// It covers the changes since the compaction, and the older ones that still show at `revision`.
    ///
    /// # Errors
    ///
    /// etcd's error for a revision that is compacted or in the future, or the store's fault.
    pub fn hash(self, revision: i64) -> Result<u32> {
        let last = if revision < 0 { revision } else { self.resolve(revision)? };
        let compacted = self.state.compacted;
        // If no key is left, etcd takes those that were there at the compaction.
        let has_keys = last > 0 && self.versions(&Span::all(), last).next().transpose()?.is_some();
        let shown_at = if has_keys { last } else { compacted };
        let mut hash = crc32c_append(0, b"key");
        for change in self.changes_from(Place::start_of(0)) {
            let Change { key, version, value, .. } = change?;
            let Place { revision, number } = version.place;
            if revision > last {
                break;
            }
            if revision <= compacted {
                let shown = self.versions(&Span::key(&key), shown_at).next().transpose()?;
                if shown.is_none_or(|(_, shown)| shown != version) {
                    continue;
                }
            }
            let mut record = version.with(key, value);
            let mut place =
                [&revision.to_be_bytes()[..], b"_", &u64::from(number).to_be_bytes()].concat();
            if !version.is_live() {
                record.mod_revision = 0;
                place.push(b't');
            }
            hash = crc32c_append(crc32c_append(hash, &place), &record.encode_to_vec());
        }
        Ok(hash)
    }
}
