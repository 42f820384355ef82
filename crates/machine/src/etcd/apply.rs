//! Applying the commands of etcd's API.

use std::collections::BTreeSet;
use std::sync::Arc;

use lsm::{Batch, Committer, Db, ErrorKind};
use parking_lot::Mutex;
use prost::Message;
use sealstone_proto::etcd::{PutRequest, TxnRequest, response_op::Response};
use sealstone_proto::v1::Right;

use super::command::{Action, Command, ExpireLease, GrantLease};
use super::config::Config;
use super::errors;
use super::history::{ChangedKeys, Edit, History, Keyspaces, Lease, LeaseEvent, State, undo};
use super::kv::{self, Checked, Operations, ReplySize};
use super::permit::Permit;
use crate::access::{ETCD_KEYSPACE, Rights};
use crate::audit::Draft;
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
    config: Arc<Config>,
}

impl EtcdMachine {
    pub fn apply(
        &self,
        db: &Db,
        committer: &Committer<'_>,
        draft: &Draft<'_>,
        rights: &Rights,
        command: Command,
    ) -> Result<Outcome> {
        let action = command.action.ok_or(UNKNOWN_COMMAND)?;
        let mut loaded = self.0.lock();
        let loaded = match &mut *loaded {
            Some(loaded) if loaded.keyspaces.are_complete() => loaded,
            absent => absent.insert(Loaded::new(Keyspaces::create(db)?)?),
        };
        loaded.undo_unfinished(db)?;

        let mut edit = Edit::begin(db, committer, &loaded.keyspaces, loaded.state)?;
        edit.draft = Some(draft);
        let permit = Permit::new(rights, &loaded.config.auth, command.login.as_ref());
        let response = run(&mut edit, draft, permit, &loaded.config, action, command.reply_room);
        // A commit that succeeds replaces this state. Otherwise the edit's pieces are undone before
        // anything else is written.
        loaded.state.is_unfinished = edit.has_pieces();
        let response = response?;
        let state_before = edit.before;
        let effects = edit.commit()?;
        loaded.state = effects.state;
        let has_written = effects.state != state_before
            || effects.lease_event.is_some()
            || effects.config.is_some();
        if !has_written && !draft.is_empty() {
            // The command has only read, so its entries are all that it commits.
            committer.write(Batch::new())?;
        }
        if let Some(config) = effects.config {
            loaded.config = Arc::new(config);
        }
        Ok(Outcome {
            state: effects.state,
            has_written: has_written || !draft.is_empty(),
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
            absent => absent.insert(Loaded::new(Keyspaces::find(db)?)?),
        };
        Ok(History::new(
            loaded.keyspaces.clone(),
            db.snapshot(),
            loaded.state,
            loaded.config.clone(),
        ))
    }

    /// This does not need the history to be readable.
    pub fn config(&self, db: &Db) -> Result<Arc<Config>> {
        if let Some(loaded) = &*self.0.lock() {
            return Ok(loaded.config.clone());
        }
        match Keyspaces::find(db) {
            Err(error) if error.kind() == ErrorKind::NoSuchKeyspace => Ok(Arc::default()),
            found => found?.stored_config().map(Arc::new),
        }
    }

    pub fn has_unfinished(&self) -> bool {
        self.0.lock().as_ref().is_some_and(|loaded| loaded.state.is_unfinished)
    }

    pub fn undo_unfinished(&self, db: &Db) -> Result<()> {
        self.0.lock().as_mut().map_or(Ok(()), |loaded| loaded.undo_unfinished(db))
    }
}

impl Loaded {
    fn new(keyspaces: Keyspaces) -> Result<Self> {
        let keyspaces = Arc::new(keyspaces);
        if keyspaces.is_importing()? {
            return Err(Error::Unreadable("an import from etcd did not finish; run it again"));
        }
        let state = match keyspaces.stored_state()? {
            Some(state) => state,
            // A salvage can leave this. Starting again from revision 1 would bring old versions back.
            None if keyspaces.hold_any_key()? => {
                return Err(Error::Unreadable("etcd's keys are there, but its revision is lost"));
            }
            None => State::NEW,
        };
        Ok(Self { config: Arc::new(keyspaces.stored_config()?), keyspaces, state })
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
    draft: &Draft<'_>,
    permit: Permit<'_>,
    config: &Config,
    action: Action,
    reply_room: u64,
) -> Result<Option<Response>> {
    let fits = |bytes: usize| match bytes as u64 <= reply_room {
        true => Ok(()),
        false => Err(Error::ReplyTooLarge(bytes)),
    };
    let size = ReplySize::new(&fits);
    let check = |request: &dyn Checked| {
        request.check_rights(permit)?;
        request.visit_reads(&mut |span| {
            span.with_keys(|keys| draft.read(span.kind_of_read(), ETCD_KEYSPACE, keys));
        });
        Ok::<_, Error>(())
    };
    match action {
        Action::NoteReads(reads) => reads.events.into_iter().for_each(|event| draft.add(event)),
        Action::Put(request) => {
            check(&request)?;
            check_puts(edit, permit, config, &[&request])?;
            return Ok(Some(Response::ResponsePut(Operations::new(edit, size).put(request)?)));
        }
        Action::DeleteRange(request) => {
            check(&request)?;
            config.check_alarms(false)?;
            let reply = Operations::new(edit, size).delete(&request)?;
            return Ok(Some(Response::ResponseDeleteRange(reply)));
        }
        Action::Txn(encoded) => {
            let request = TxnRequest::decode(&*encoded).map_err(|_| UNKNOWN_COMMAND)?;
            check(&request)?;
            check_puts(edit, permit, config, &kv::puts(&request))?;
            return Ok(Some(Response::ResponseTxn(Operations::new(edit, size).txn(request)?)));
        }
        Action::GrantLease(GrantLease { id, ttl }) => {
            permit.require(Right::Write, None)?;
            config.check_alarms(true)?;
            edit.grant(id, Lease { ttl, granted_at: edit.position() })?;
        }
        Action::RevokeLease(id) => {
            permit.require(Right::Write, None)?;
            config.check_alarms(false)?;
            edit.reader().lease(id)?.ok_or_else(errors::lease_not_found)?;
            permit.require_on_lease(Right::Write, edit.reader(), id)?;
            edit.revoke(id)?;
        }
        action => {
            permit.require_admin()?;
            administer(edit, draft, config, action)?;
        }
    }
    Ok(None)
}

/// Makes the edit for an action that takes an admin's right.
fn administer(
    edit: &mut Edit<'_>,
    draft: &Draft<'_>,
    config: &Config,
    action: Action,
) -> Result<()> {
    match action {
        Action::ExpireLease(ExpireLease { id, granted_at }) => {
            let is_same = edit.reader().lease(id)?.is_some_and(|it| it.granted_at == granted_at);
            if is_same { edit.expire(id) } else { Ok(()) }
        }
        Action::Compact(revision) => {
            config.check_alarms(false)?;
            edit.compact(revision)
        }
        Action::Discard(revision) => {
            edit.discard(revision);
            Ok(())
        }
        Action::Clean(max_bytes) => edit.clean(max_bytes),
        Action::Start(restored_at) => {
            edit.state = edit.state.started(restored_at);
            Ok(())
        }
        action => {
            let mut changed = config.clone();
            match action {
                Action::Configure(given) => changed.settings = config.settings.with(given),
                Action::RaiseAlarm(alarm) if config.alarms.contains(&alarm) => {}
                Action::RaiseAlarm(alarm) => changed.alarms.push(alarm),
                Action::ClearAlarm(alarm) => changed.alarms.retain(|it| *it != alarm),
                Action::Auth(auth) => {
                    let change = auth.change.ok_or(UNKNOWN_COMMAND)?;
                    draft.add(change.event());
                    changed.auth.apply(change)?;
                }
                _ => return Err(UNKNOWN_COMMAND),
            }
            if changed == *config {
                draft.clear();
                return Ok(());
            }
            edit.configure(changed)
        }
    }
}

/// Attaching a key to a lease takes the right to write the lease's other keys. Otherwise it could
/// keep their owner from revoking the lease.
fn check_puts(
    edit: &Edit<'_>,
    permit: Permit<'_>,
    config: &Config,
    puts: &[&PutRequest],
) -> Result<()> {
    config.check_alarms(!puts.is_empty())?;
    let leases = BTreeSet::from_iter(puts.iter().map(|put| put.lease));
    leases.into_iter().try_for_each(|id| permit.require_on_lease(Right::Write, edit.reader(), id))
}
