//! One interface to the audit trail of a directory and that of a server.

use std::sync::Arc;

use lsm::{Db, Durability};
use machine::command::{Action, Command, Note};
use machine::{Context, Machine, Principal};
use sealstone_client::{Actor, AuditEntry, AuditEvent, AuditFilter, AuditRule};

use super::remote::Remote;
use crate::failure::Result;

/// Gives the next entries each time that it is called. There are none at the trail's end.
pub type Pages<'a> = Box<dyn FnMut() -> Result<Vec<AuditEntry>> + 'a>;

pub trait Trail {
    fn pages(&self, filter: AuditFilter) -> Pages<'_>;
    fn rules(&self) -> Result<Vec<AuditRule>>;
    fn set_rule(&self, rule: AuditRule) -> Result<()>;
    fn trim(&self, before: u64) -> Result<()>;
    fn keyspaces(&self) -> Result<Vec<String>>;
}

impl Trail for Remote {
    fn pages(&self, filter: AuditFilter) -> Pages<'_> {
        let mut trail = self.client.audit_trail(filter);
        Box::new(move || self.wait(trail.next_page()))
    }

    fn rules(&self) -> Result<Vec<AuditRule>> {
        self.wait(self.client.audit_rules())
    }

    fn set_rule(&self, rule: AuditRule) -> Result<()> {
        self.wait(self.client.set_audit_rule(rule)).map(drop)
    }

    fn trim(&self, before: u64) -> Result<()> {
        self.wait(self.client.trim_audit(before)).map(drop)
    }

    fn keyspaces(&self) -> Result<Vec<String>> {
        self.wait(self.client.keyspaces())
    }
}

/// The trail of a store that this process has opened. Whoever holds its key is its owner.
pub struct LocalTrail(Machine);

impl LocalTrail {
    pub fn new(db: Arc<Db>) -> Self {
        Self(Machine::new(db))
    }

    pub fn note(&self, event: AuditEvent) -> Result<()> {
        self.apply(Action::Note(Note::of(event)))
    }

    fn apply(&self, action: Action) -> Result<()> {
        let actor = Actor { name: "key file".into(), owner: true, ..Actor::default() };
        let command = Command::new(Principal::Owner, action).by(backend::audit::origin(actor));
        Ok(self.0.apply(command, Context::standalone(Durability::Synced)).map(drop)?)
    }
}

impl Trail for LocalTrail {
    fn pages(&self, filter: AuditFilter) -> Pages<'_> {
        let mut after = 0;
        Box::new(move || {
            loop {
                let page = self.0.view(Principal::Owner)?.audit_page(&filter, after)?;
                after = page.reached;
                if page.is_last || !page.entries.is_empty() {
                    return Ok(page.entries);
                }
            }
        })
    }

    fn rules(&self) -> Result<Vec<AuditRule>> {
        Ok(self.0.view(Principal::Owner)?.audit_rules()?.rules.clone())
    }

    fn set_rule(&self, rule: AuditRule) -> Result<()> {
        self.apply(Action::SetAuditRule(rule))
    }

    fn trim(&self, before: u64) -> Result<()> {
        self.apply(Action::TrimAudit(before))
    }

    fn keyspaces(&self) -> Result<Vec<String>> {
        Ok(self.0.db().keyspaces()?)
    }
}
