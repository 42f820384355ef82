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
    let [start, end] = [1, 2].map(|later| Place::start_of(state.revision + later).key());
    let mut edit = Edit::begin(db, keyspaces, unfinished)?;
    for entry in keyspaces.log.range((Included(start), Excluded(end))).rev() {
        if edit.is_full() {
            edit.commit()?;
            if db.stats().out_of_space {
                // Merging frees what the last piece has undone. If it fails, the next may still fit.
                let _ = db.wait_for_compaction();
            }
            edit = Edit::begin(db, keyspaces, unfinished)?;
        }
        edit.revert(&Change::decode(&*entry.map_err(from_store)?.1).map_err(unreadable)?)?;
    }
    edit.state.is_unfinished = false;
    Ok(edit.commit()?.0)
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
