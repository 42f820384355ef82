//! Removing what compaction has made unreachable, a piece at a time.

use prost::Message;

use super::edit::Edit;
use super::keyspaces::Keyspaces;
use super::records::{Change, Place, past_key};
use crate::error::Result;

/// Cleaning takes turns with clients' writes. A turn ends after this many changes, or bytes read.
const CHANGES_AT_ONCE: usize = 500;
const BYTES_AT_ONCE: usize = 8 << 20;
/// What cleaning up after one change adds to a commit, beside two copies of its key. The engine's
/// own count would not do, as it may differ between releases.
const COMMIT_BYTES_PER_CHANGE: usize = 512;

impl Edit<'_> {
    /// Allows cleaning up to `revision`, if that is compacted and the last cleaning has ended.
    pub fn discard(&mut self, revision: i64) {
        let revision = revision.min(self.state.compacted);
        if revision > self.state.discarded && self.state.is_clean {
            self.state.discarded = revision;
            self.state.is_clean = false;
        }
    }

    /// Removes some of what no revision from `state.discarded` on needs, in about `max_bytes`.
    pub fn clean(&mut self, max_bytes: u64) -> Result<()> {
        if self.state.is_clean {
            return Ok(());
        }
        let Keyspaces { keys, log, past, .. } = self.keyspaces;
        let horizon = self.state.discarded;
        let mut next = None;
        let mut removed = 0;
        let mut read = 0;
        let mut written = 0;
        for (count, change) in self.reader().changes_from(self.state.uncleaned).enumerate() {
            let Change { key, version, previous, value } = change?;
            if version.place.revision > horizon {
                break;
            }
            let is_full = count > 0 && written as u64 >= max_bytes;
            if is_full || count == CHANGES_AT_ONCE || read + removed >= BYTES_AT_ONCE {
                next = Some(version.place);
                break;
            }
            read += key.len() + value.len();
            written += COMMIT_BYTES_PER_CHANGE + 2 * key.len();
            if previous.is_some() {
                self.set::<()>(past, &past_key(&key, version.place), None)?;
            }
            // A watch may still start at the horizon, so its own changes stay until the next one.
            let deletion = Some(version).filter(|version| !version.is_live());
            for dead in
                previous.into_iter().chain(deletion).filter(|dead| dead.place.revision < horizon)
            {
                removed +=
                    self.reader().find_change(dead.place)?.map_or(0, |change| change.encoded_len());
                self.set::<()>(log, &dead.place.key(), None)?;
                if !dead.is_live() && self.reader().newest(&key)? == Some(dead) {
                    self.set::<()>(keys, &key, None)?;
                }
            }
        }
        self.state.uncleaned = next.unwrap_or(Place::start_of(horizon));
        self.state.is_clean = next.is_none();
        self.cleaned_bytes = removed;
        Ok(())
    }
}
