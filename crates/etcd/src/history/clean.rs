//! Removing what compaction has made unreachable, a piece at a time.

use prost::Message;

use super::{Change, Edit, Keyspaces, Place, past_key};
use crate::error::Result;

/// Cleaning takes turns with clients' writes. A turn ends after so many changes, or so many bytes read.
const CHANGES_AT_ONCE: usize = 500;
const BYTES_AT_ONCE: usize = 8 << 20;

impl Edit<'_> {
    /// Removes some of what no revision from `state.discarded` on needs, and returns its size.
    pub fn clean(&mut self) -> Result<usize> {
        let Keyspaces { keys, log, past, .. } = self.keyspaces;
        let horizon = self.state.discarded;
        let mut next = None;
        let mut removed = 0;
        let mut read = 0;
        for (count, change) in self.reader().changes_from(self.state.uncleaned).enumerate() {
            let Change { key, version, previous, value } = change?;
            if version.place.revision > horizon {
                break;
            }
            if count == CHANGES_AT_ONCE || read + removed >= BYTES_AT_ONCE || self.is_full() {
                next = Some(version.place);
                break;
            }
            read += key.len() + value.len();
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
        Ok(removed)
    }
}
