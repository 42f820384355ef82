//! Filling an empty history with one that etcd has made.
//!
//! A mark is written first, and removed in the commit that writes the state. While it is there, no
//! server takes the history, and the next import begins by removing what there is.

use lsm::{Committer, Db, Durability};
use sealstone_proto::etcd::KeyValue;
use tonic::Status;

use super::edit::Edit;
use super::keyspaces::{IMPORTING, Keyspaces};
use super::records::{Change, Lease, MAX_KEY_LEN, Place, State, Version, lease_key};
use crate::error::{Error, Result};
use crate::etcd::config::{Auth, Config};

/// All that etcd has stored. Each of the two streams may fail with the caller's error.
pub struct Import<Changes, Leases> {
    /// The puts and deletes in the order in which they were made. A delete has the version 0. One
    /// without a key only takes up its revision.
    pub changes: Changes,
    /// The id of each lease, and its time to live.
    pub leases: Leases,
    /// The compacted revision, or -1.
    pub compacted: i64,
    /// The users and the roles.
    pub auth: Auth,
}

impl<E, Changes, Leases> Import<Changes, Leases>
where
    E: From<Error>,
    Changes: Iterator<Item = Result<(Place, KeyValue), E>>,
    Leases: Iterator<Item = Result<(i64, i64), E>>,
{
    /// Writes all of it to `db` and syncs that, or else nothing. Returns the newest revision.
    ///
    /// # Errors
    ///
    /// A refusal if `db` has been restored or has revisions, leases or users already, or if a key is too long. Otherwise
    /// the error of a stream, or the engine's.
    pub fn write_to(self, db: &Db) -> Result<i64, E> {
        let keyspaces = begin(db)?;
        let written = self.write(db, &keyspaces);
        if written.is_err() {
            // If this fails too, the mark stays.
            drop(clear(&keyspaces));
        }
        written.and_then(|revision| Ok(db.sync().map(|()| revision).map_err(Error::from)?))
    }

    fn write(self, db: &Db, keyspaces: &Keyspaces) -> Result<i64, E> {
        let committer = db.committer(Durability::Buffered, None);
        let mut edit = next_edit(db, &committer, keyspaces, None)?;
        let mut revision = self.compacted.max(State::NEW.revision);
        for lease in self.leases {
            let (id, ttl) = lease?;
            edit = next_edit(db, &committer, keyspaces, Some(edit))?;
            edit.set(&keyspaces.leases, &lease_key(id, &[]), Some(&Lease { ttl, granted_at: 0 }))?;
        }
        for change in self.changes {
            let (place, record) = change?;
            edit = next_edit(db, &committer, keyspaces, Some(edit))?;
            add(&edit, place, record)?;
            revision = revision.max(place.revision);
        }
        let lead = (revision - db.stats().sequence.cast_signed()).max(0);
        let compacted = self.compacted;
        edit.state = State { revision, compacted, indexed_from: 1, lead, ..State::NEW };
        edit.configure(Config { auth: self.auth, ..keyspaces.stored_config()? })?;
        edit.set::<()>(&keyspaces.state, IMPORTING, None)?;
        edit.commit()?;
        Ok(revision)
    }
}

fn begin(db: &Db) -> Result<Keyspaces> {
    // Its revision would jump at the next start, and the history would count as compacted.
    if db.stats().restored_at > 0 {
        let message = "the store has been restored or salvaged; import into a new one";
        return Err(Status::failed_precondition(message).into());
    }
    let keyspaces = Keyspaces::create(db)?;
    if keyspaces.is_importing()? {
        clear(&keyspaces)?;
    }
    let is_used = keyspaces.hold_any_key()?
        || keyspaces.leases.iter().next().transpose()?.is_some()
        || keyspaces.stored_state()?.is_some_and(|state| state.revision > State::NEW.revision)
        || keyspaces.stored_config()?.auth != Auth::default();
    if is_used {
        let message = "the store already has revisions, leases or users of etcd's; take a new one";
        return Err(Status::already_exists(message).into());
    }
    keyspaces.state.put(IMPORTING, [])?;
    Ok(keyspaces)
}

fn clear(Keyspaces { keys, log, past, leases, state, .. }: &Keyspaces) -> Result<()> {
    for keyspace in [keys, log, past, leases] {
        keyspace.delete_range(..)?;
    }
    Ok(state.delete(IMPORTING).map(drop)?)
}

/// Goes on with `edit`, or commits it if it is full and begins another.
fn next_edit<'a>(
    db: &'a Db,
    committer: &'a Committer<'a>,
    keyspaces: &'a Keyspaces,
    edit: Option<Edit<'a>>,
) -> Result<Edit<'a>> {
    match edit {
        Some(edit) if !edit.is_full() => return Ok(edit),
        Some(full) => drop(full.commit()?),
        None => {}
    }
    let mut edit = Edit::begin(db, committer, keyspaces, State::NEW)?;
    edit.adds_data = true;
    Ok(edit)
}

fn add(edit: &Edit<'_>, place: Place, record: KeyValue) -> Result<()> {
    let KeyValue { key, create_revision: created, version: count, value, lease, .. } = record;
    if key.is_empty() && count == 0 {
        return Ok(());
    }
    if !(1..=MAX_KEY_LEN).contains(&key.len()) {
        let (revision, len) = (place.revision, key.len());
        let message = format!(
            "a key of revision {revision} has {len} bytes, and may have 1 to {MAX_KEY_LEN}"
        );
        return Err(Status::invalid_argument(message).into());
    }
    let previous = edit.reader().newest(&key)?;
    edit.record(&Change { key, version: Version { place, created, count, lease }, previous, value })
}
