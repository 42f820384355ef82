//! Taking back the pieces of an edit that was not finished. Each change in the log names the
//! version that it replaced, so the log is all that this needs.

use std::ops::Bound::{Excluded, Included};

use lsm::{Db, Durability};
use prost::Message;

use super::edit::Edit;
use super::keyspaces::Keyspaces;
use super::records::{Change, Place, State, UNREADABLE, past_key};
use crate::error::Result;

/// Removes all changes after `state.revision`, the last first, and returns the state without them.
/// It may itself be cut short, and is then run again.
pub(crate) fn undo(db: &Db, keyspaces: &Keyspaces, state: State) -> Result<State> {
    let unfinished = State { is_unfinished: true, ..state };
    let start = Place::start_of(state.revision + 1).key();
    let mut end = Place::start_of(state.revision + 2).key();
    // These commits belong to no command, so they store no position.
    let committer = db.committer(Durability::Buffered, None);
    loop {
        let mut edit = Edit::begin(db, &committer, keyspaces, unfinished)?;
        // Each piece has an iterator of its own, as one iterator would keep all that is undone on disk.
        for entry in keyspaces.log.range((Included(start.clone()), Excluded(end.clone()))).rev() {
            let (place, change) = entry?;
            edit.revert(&Change::decode(&*change).map_err(|_| UNREADABLE)?)?;
            end = place;
            if edit.is_full() {
                break;
            }
        }
        edit.state.is_unfinished = edit.is_full();
        let state = edit.commit()?.state;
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
