//! Applying the commands of etcd's API.

use std::sync::Arc;

use lsm::{Committer, Db};
use parking_lot::Mutex;
use prost::Message;
use sealstone_proto::etcd::{TxnRequest, response_op::Response};
use sealstone_proto::v1::Right;

use super::command::{Action, Command, ExpireLease, GrantLease};
use super::errors;
use super::history::{ChangedKeys, Edit, History, Keyspaces, Lease, LeaseEvent, State, undo};
use super::kv::{Checked, Operations, ReplySize};
use super::rights::require;
use super::span::Span;
use crate::access::Rights;
use crate::error::{Error, Result, UNKNOWN_COMMAND};

/// What a command of etcd's API has done.
#[derive(PartialEq)]
pub struct Outcome {
    /// The state of the history after the command.
    pub state: State,
    /// Whether the command has written anything.
    pub has_written: bool,
    /// The reply to a put, a delete or a transaction.
    pub response: Option<Response>,
    /// The keys that it has put or deleted.
    pub changed_keys: ChangedKeys,
    /// The lease that it has created or deleted.
    pub lease_event: Option<LeaseEvent>,
    /// The size of the history that it has removed.
    pub cleaned_bytes: usize,
}

/// The part of the state machine that holds etcd's history. It applies one command at a time.
#[derive(Default)]
pub(crate) struct EtcdMachine(Mutex<Option<Loaded>>);

struct Loaded {
    keyspaces: Arc<Keyspaces>,
    /// A copy of the stored state.
    state: State,
}

impl EtcdMachine {
    pub fn apply(
        &self,
        db: &Db,
        committer: &Committer<'_>,
        rights: &Rights,
        command: Command,
    ) -> Result<Outcome> {
        let action = command.action.ok_or(UNKNOWN_COMMAND)?;
        let mut loaded = self.0.lock();
        let loaded = match &mut *loaded {
            Some(loaded) if loaded.keyspaces.are_complete() => loaded,
            absent => absent.insert(Loaded::new(db, Keyspaces::create(db)?)?),
        };
        loaded.undo_unfinished(db)?;

        let mut edit = Edit::begin(db, committer, &loaded.keyspaces, loaded.state)?;
        let response = run(&mut edit, rights, action, command.reply_room);
        // A commit that succeeds replaces this state. Otherwise the edit's pieces are undone before
        // anything else is written.
        loaded.state.is_unfinished = edit.has_pieces();
        let response = response?;
        let state_before = edit.before;
        let effects = edit.commit()?;
        loaded.state = effects.state;
        Ok(Outcome {
            state: effects.state,
            has_written: effects.state != state_before || effects.lease_event.is_some(),
            response,
            changed_keys: effects.changed_keys,
            lease_event: effects.lease_event,
            cleaned_bytes: effects.cleaned_bytes,
        })
    }

    pub fn history(&self, db: &Db) -> Result<History> {
        let mut loaded = self.0.lock();
        let loaded = match &mut *loaded {
            Some(loaded) => loaded,
            absent => absent.insert(Loaded::new(db, Keyspaces::find(db)?)?),
        };
        Ok(History::new(loaded.keyspaces.clone(), db.snapshot(), loaded.state))
    }

    pub fn has_unfinished(&self) -> bool {
        self.0.lock().as_ref().is_some_and(|loaded| loaded.state.is_unfinished)
    }

    pub fn undo_unfinished(&self, db: &Db) -> Result<()> {
        self.0.lock().as_mut().map_or(Ok(()), |loaded| loaded.undo_unfinished(db))
    }
}

impl Loaded {
    fn new(db: &Db, keyspaces: Keyspaces) -> Result<Self> {
        let keyspaces = Arc::new(keyspaces);
        let stored = History::new(keyspaces.clone(), db.snapshot(), State::NEW);
        let state = match stored.reader().stored_state()? {
            Some(state) => state,
            // A salvage can leave this. Starting again from revision 1 would bring old versions back.
            None if keyspaces.hold_any_key()? => {
                return Err(Error::Unreadable("etcd's keys are there, but its revision is lost"));
            }
            None => State::NEW,
        };
        Ok(Self { keyspaces, state })
    }

    fn undo_unfinished(&mut self, db: &Db) -> Result<()> {
        if self.state.is_unfinished {
            self.state = undo(db, &self.keyspaces, self.state)?;
        }
        Ok(())
    }
}

/// Checks the rights, and makes the edit. Returns the reply to a put, a delete or a transaction.
fn run(
    edit: &mut Edit<'_>,
    rights: &Rights,
    action: Action,
    reply_room: u64,
) -> Result<Option<Response>> {
    let require_admin = || require(rights, Right::Admin, Some(&Span::all()));
    let fits = |bytes: usize| match bytes as u64 <= reply_room {
        true => Ok(()),
        false => Err(Error::ReplyTooLarge(bytes)),
    };
    let size = ReplySize::new(&fits);
    match action {
        Action::Put(request) => {
            request.check_rights(rights)?;
            return Ok(Some(Response::Put(Operations::new(edit, size).put(request)?)));
        }
        Action::DeleteRange(request) => {
            request.check_rights(rights)?;
            return Ok(Some(Response::DeleteRange(Operations::new(edit, size).delete(&request)?)));
        }
        Action::Txn(encoded) => {
            let request = TxnRequest::decode(&*encoded).map_err(|_| UNKNOWN_COMMAND)?;
            request.check_rights(rights)?;
            return Ok(Some(Response::Txn(Operations::new(edit, size).txn(request)?)));
        }
        Action::GrantLease(GrantLease { id, ttl }) => {
            require(rights, Right::Write, None)?;
            edit.grant(id, Lease { ttl, granted_at: edit.position() })?;
        }
        Action::RevokeLease(id) => revoke(edit, rights, id)?,
        Action::ExpireLease(ExpireLease { id, granted_at }) => {
            require_admin()?;
            if edit.reader().lease(id)?.is_some_and(|lease| lease.granted_at == granted_at) {
                edit.expire(id)?;
            }
        }
        Action::Compact(revision) => {
            require_admin()?;
            edit.compact(revision)?;
        }
        Action::Discard(revision) => {
            require_admin()?;
            edit.discard(revision);
        }
        Action::Clean(max_bytes) => {
            require_admin()?;
            edit.clean(max_bytes)?;
        }
        Action::Start(restored_at) => {
            require_admin()?;
            edit.state = edit.state.started(restored_at);
        }
    }
    Ok(None)
}

/// Revoking a lease deletes its keys, so it takes the right to write each. All are checked first,
/// so that a client without the right causes no writes.
fn revoke(edit: &mut Edit<'_>, rights: &Rights, id: i64) -> Result<()> {
    require(rights, Right::Write, None)?;
    edit.reader().lease(id)?.ok_or_else(errors::lease_not_found)?;
    for key in edit.reader().keys_of_lease(id, &[]) {
        require(rights, Right::Write, Some(&Span::key(&key?)))?;
    }
    edit.revoke(id)
}
