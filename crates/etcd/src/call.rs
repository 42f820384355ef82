//! One call: who makes it, what it may do, and how it proposes a command.

use std::sync::Arc;

use backend::audit::{self, Backlog};
use backend::{Arrival, Counted, Proposal};
use machine::audit::{Denial, event_on};
use machine::command::{Action, Command};
use machine::etcd::{self, Config, Login, Permit, Reads, Span, errors};
use machine::{ETCD_KEYSPACE, Outcome, Principal, Rights};
use rpc::{Charge, Party, Share};
use sealstone_proto::v1::{Actor, AuditEvent, Right};
use tonic::Status;

use crate::error::{Result, from_backend, from_machine, from_share};
use crate::store::Store;
use crate::wire::{AlarmMember, AlarmType, ResponseHeader};

/// Who makes a call.
#[derive(Clone)]
pub struct Caller {
    /// Whose rights the call has.
    pub principal: Principal,
    /// The call's memory.
    pub share: Arc<Share>,
    /// The common name in the client's certificate. It is empty if there is none.
    pub common_name: Arc<str>,
    /// The scheme and the address at which the server has taken the connection.
    pub local_url: Arc<str>,
    /// How the call has come, and so how it may go on to a cluster's leader.
    pub arrival: Arrival,
    /// Where the refusals go that do not end the call.
    pub backlog: Arc<Backlog>,
}

/// One call, as its handler sees it.
#[derive(Clone)]
pub(crate) struct Call {
    pub store: Arc<Store>,
    pub caller: Caller,
    pub login: Login,
}

/// What a caller may do at one moment.
pub(crate) struct Standing {
    rights: Arc<Rights>,
    pub config: Arc<Config>,
    login: Login,
}

impl Standing {
    pub fn permit(&self) -> Permit<'_> {
        Permit::new(&self.rights, &self.config.auth, Some(&self.login))
    }
}

impl Call {
    pub fn party(&self) -> Party {
        self.caller.share.party()
    }

    /// The caller's rights and roles as they are now. A stream asks again for each message.
    pub fn standing(&self) -> Result<Standing> {
        let view = self.store.backend.view(self.caller.principal).map_err(from_backend)?;
        let config = self.store.feed.current().config.clone();
        Ok(Standing { rights: view.rights().clone(), config, login: self.login.clone() })
    }

    /// See [`Permit::require`].
    pub fn require(&self, right: Right, span: Option<&Span>) -> Result<()> {
        self.standing()?.permit().require(right, span)
    }

    /// Like [`require`](Self::require), for the start of a call.
    pub async fn admit(&self, right: Right, span: Option<&Span>) -> Result<()> {
        self.admit_if(|permit| permit.require(right, span)).await
    }

    /// Lets the call go on if the client has a grant on any of etcd's keys, whoever its user is.
    pub async fn admit_client(&self) -> Result<()> {
        self.admit_if(|permit| permit.require_any_grant()).await
    }

    /// Lets the call go on if its rights pass `check`. A denial is an answer, so it is made fresh.
    pub async fn admit_if(&self, check: impl Fn(Permit<'_>) -> Result<()>) -> Result<()> {
        if check(self.standing()?.permit()).is_ok() {
            return Ok(());
        }
        self.read_config(|standing| check(standing.permit())).await
    }

    /// Admits an admin to a call that leads to no command, which would check the right as it is now.
    pub async fn admit_admin(&self) -> Result<()> {
        self.read_config(|standing| standing.permit().require_admin()).await
    }

    /// A fresh read of the rights, the users or the alarms.
    pub async fn read_config<T>(&self, read: impl FnOnce(&Standing) -> Result<T>) -> Result<T> {
        self.store.read_barrier().await?;
        self.store.confirm(read(&self.standing()?)).await
    }

    /// The events for the reads that are audited, of those that `visit` names by their kind and keys.
    pub fn audited(
        &self,
        visit: impl FnOnce(&mut dyn FnMut(&str, &Span)),
    ) -> Result<Vec<AuditEvent>> {
        let view = self.store.backend.view(Principal::Owner).map_err(from_backend)?;
        let (rules, mut events) = (view.audit_rules().map_err(from_machine)?, Vec::new());
        if !rules.rules.is_empty() {
            visit(&mut |action, span| {
                span.with_keys(|keys| {
                    let is_audited = rules.cover_read(ETCD_KEYSPACE, keys);
                    events.extend(is_audited.then(|| event_on(action, ETCD_KEYSPACE, keys)));
                });
            });
        }
        Ok(events)
    }

    /// Returns once these [audited](Self::audited) reads are in the trail, and says if there are any.
    pub async fn record(&self, events: Vec<AuditEvent>) -> Result<bool> {
        if events.is_empty() {
            return Ok(false);
        }
        let note = etcd::Action::NoteReads(Reads { events });
        Box::pin(self.propose(note, None)).await.map(|_| true)
    }

    /// Does both for a watch of `span`.
    pub async fn record_watch(&self, span: &Span) -> Result<bool> {
        self.record(self.audited(|add| add("watch", span))?).await
    }

    /// Has the audit trail note that a watch was refused.
    pub fn refuse_watch(&self, refusal: &Status) {
        if let Some(Denial(event)) = Denial::in_status(refusal) {
            self.caller
                .backlog
                .refuse(self.actor(), AuditEvent { action: "watch".into(), ..event });
        }
    }

    fn actor(&self) -> Actor {
        let actor = audit::actor(self.caller.principal, &self.caller.common_name);
        let is_on = self.store.feed.current().config.auth.is_enabled();
        Actor { user: if is_on { self.login.name.clone() } else { String::new() }, ..actor }
    }

    /// Refuses `bytes` of new data on a full disk or past the quota, before they take the backend's
    /// time. The quota raises the alarm `NOSPACE`, which stays until it is cleared.
    pub async fn check_space(&self, bytes: usize) -> Result<()> {
        let Store { feed, backend, .. } = &*self.store;
        if feed.is_out_of_space() {
            return Err(errors::no_space());
        }
        let fits = |quota| backend.size().saturating_add(bytes as u64) < quota;
        if feed.settings().quota().is_none_or(fits) {
            return Ok(());
        }
        let member_id = self.header().unwrap_or_default().member_id;
        let alarm = AlarmMember { member_id, alarm: AlarmType::Nospace.into() };
        if !feed.current().config.alarms.contains(&alarm) {
            let raise = Action::Etcd(etcd::Action::RaiseAlarm(alarm).into());
            let proposal = Proposal::new(Command::new(Principal::Owner, raise), self.party());
            // If this fails, the next write tries again.
            drop(backend.propose(proposal).await);
        }
        Err(errors::no_space())
    }

    /// The header for a reply as of the newest revision.
    pub fn header(&self) -> Option<ResponseHeader> {
        self.store.header(self.store.feed.current().state.revision)
    }

    /// Has a command applied whose reply holds no key or value. Its rights are checked again then,
    /// as they may have changed while it waited.
    pub async fn propose(
        &self,
        action: etcd::Action,
        lease_slot: Option<Charge>,
    ) -> Result<etcd::Outcome> {
        self.try_propose(action.into(), lease_slot).await.map_err(from_backend)
    }

    pub async fn try_propose(
        &self,
        command: etcd::Command,
        lease_slot: Option<Charge>,
    ) -> backend::Result<etcd::Outcome> {
        let command = etcd::Command { login: Some(self.login.clone()), ..command };
        let command = Command::new(self.caller.principal, Action::Etcd(command));
        let command = command.by(audit::origin(self.actor()));
        let held = Box::new(self.caller.share.clone());
        let proposal = Proposal { lease_slot, held, ..Proposal::new(command, self.party()) };
        let meters = self.store.feed.meters();
        let _pending = Counted::new(&meters.pending_proposals);
        let applied = self.store.backend.propose(proposal).await;
        let is_refusal = |it: &_| matches!(it, backend::Error::Machine(it) if it.is_refusal());
        if applied.as_ref().is_err_and(|error| !is_refusal(error)) {
            meters.failed_proposals.inc();
        }
        match applied?.outcome {
            Outcome::Etcd(outcome) => Ok(*outcome),
            _ => Err(backend::Error::OutcomeUnknown),
        }
    }
}

/// Makes room in `share` for a reply that has grown to `bytes`.
pub(crate) fn reserve_reply(share: &Share, bytes: usize) -> machine::Result<()> {
    Ok(share.reserve_reply(bytes).map_err(from_share)?)
}
