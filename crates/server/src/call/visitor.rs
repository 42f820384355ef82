//! A call that is about the process, and so may have no store.

use std::sync::Arc;

use backend::Member;
use backend::audit::{self, Backlog};
use machine::command::{Action, Command, Note};
use machine::{Principal, Rights};
use rpc::Result;
use sealstone_proto::v1::{Actor, AuditEvent, AuditResult, Reason};

use crate::error::Failure;

/// Who makes such a call.
pub(crate) struct Visitor {
    pub principal: Principal,
    pub rights: Arc<Rights>,
    pub actor: Actor,
    pub backlog: Arc<Backlog>,
}

impl Visitor {
    /// Makes a `change` of the owner's that is no command, between two entries of the audit trail. The
    /// first goes through the log, which also refuses an owner that has been replaced.
    pub async fn change<T>(
        &self,
        member: &Member,
        event: AuditEvent,
        change: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let note = Note { needs_owner: true, ..Note::of(begun(&event)) };
        let command = Command::new(self.principal, Action::Note(note));
        let noted = member.group().propose(command.by(audit::origin(self.actor.clone()))).await;
        noted.map_err(|cause| match cause {
            // Whatever has become of the entry, the change has not been made.
            replication::Error::OutcomeUnknown => {
                Failure::new(Reason::NoQuorum, "too few members answer")
            }
            cause => cause.into(),
        })?;
        note_end(&self.backlog, self.actor.clone(), event, change.await).await
    }

    /// Records what has been done while there was no log to record it in.
    pub async fn note(&self, event: AuditEvent) {
        self.backlog.note(self.actor.clone(), event);
        self.backlog.settle().await;
    }
}

/// The entry that comes before `event`.
pub(crate) fn begun(event: &AuditEvent) -> AuditEvent {
    AuditEvent { result: AuditResult::Begun.into(), ..event.clone() }
}

/// Records the `outcome` of an `event` that had begun, and passes it on.
pub(crate) async fn note_end<T>(
    backlog: &Backlog,
    actor: Actor,
    event: AuditEvent,
    outcome: Result<T>,
) -> Result<T> {
    let result = if outcome.is_ok() { AuditResult::Done } else { AuditResult::Failed };
    backlog.note(actor, AuditEvent { result: result.into(), ..event });
    backlog.settle().await;
    outcome
}
