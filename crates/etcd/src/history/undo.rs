//! Taking back the pieces of an edit that was not finished. Each change in the log names the
//! version that it replaced, so the log is all that this needs.

use std::ops::Bound::{Excluded, Included};

use lsm::Db;
use prost::Message;

use super::{Change, Edit, Keyspaces, Place, State, past_key};
use crate::error::{Result, from_store, unreadable};

/// Removes all changes after `state.revision`, the last first, and returns the state without them.
/// It may itself be cut short, and is then run again.
pub(crate) fn undo(db: &Db, keyspaces: &Keyspaces, state: State) -> Result<State> {
    let unfinished = State { is_unfinished: true, ..state };
    let [start, mut end] =
        [1, 2].map(|later| Place::start_of(state.revision + later).key().to_vec());
    loop {
        let mut edit = Edit::begin(db, keyspaces, unfinished)?;
        // Each piece has an iterator of its own, as one that stayed would keep what is undone.
        for entry in keyspaces.log.range((Included(start.clone()), Excluded(end.clone()))).rev() {
            let (place, change) = entry.map_err(from_store)?;
            edit.revert(&Change::decode(&*change).map_err(unreadable)?)?;
            end = place;
            if edit.is_full() {
                break;
            }
        }
        edit.state.is_unfinished = edit.is_full();
        let (state, ..) = edit.commit()?;
        if !state.is_unfinished {
            return Ok(state);
        }
        if db.stats().out_of_space {
            // Merging frees what this piece has undone. If it fails, the next may still fit.
            let _ = db.wait_for_compaction();
        }
    }
}

impl Edit<'_> {
    fn revert(&self, Change { key, version, previous, .. }: &Change) -> Result<()> {
        let Keyspaces { keys, log, past, .. } = self.keyspaces;
        self.set::<()>(log, &version.place.key(), None)?;
        self.set(keys, key, previous.as_ref())?;
        self.set::<()>(past, &past_key(key, version.place), None)?;
        self.move_to_lease(key, version.lease, previous.map_or(0, |previous| previous.lease))
    }
}
