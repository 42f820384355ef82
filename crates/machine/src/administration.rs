//! The commands that change keyspaces, rights and the audit trail. Each has an entry there.

use lsm::{Batch, Committer, Db, Position};
use sealstone_proto::v1::{AuditEvent, AuditLevel, KeyRange, Right};

use crate::access::{Principal, RightsTable};
use crate::audit::{Trail, event, event_on, record_refusals};
use crate::command::{Action, GrantAccess, ReplaceOwner, client_id};
use crate::error::{Result, UNKNOWN_COMMAND};
use crate::keys::Keys;

/// What such a command is applied to.
pub(crate) struct Administration<'a> {
    pub db: &'a Db,
    pub table: &'a RightsTable,
    pub trail: &'a Trail,
    pub committer: &'a Committer<'a>,
}

impl Administration<'_> {
    pub fn apply(&self, principal: Principal, action: Action) -> Result<Position> {
        let Self { db, table, trail, committer } = *self;
        let rights = table.of(db, principal)?;
        match action {
            Action::CreateKeyspace(name) => {
                rights.require(&name, Right::Admin, Keys::All)?;
                Ok(committer.create_keyspace(&name)?)
            }
            Action::DropKeyspace(name) => {
                rights.require(&name, Right::Admin, Keys::All)?;
                Ok(committer.drop_keyspace(&name)?)
            }
            Action::GrantAccess(GrantAccess { client, label, grant }) => {
                rights.require_store_admin()?;
                table.grant(db, committer, principal, client_id(&client)?, label, grant)
            }
            Action::RevokeGrant(GrantAccess { client, grant, .. }) => {
                rights.require_store_admin()?;
                table.revoke(db, committer, principal, client_id(&client)?, Some(&grant))
            }
            Action::RevokeAccess(client) => {
                rights.require_store_admin()?;
                table.revoke(db, committer, principal, client_id(&client)?, None)
            }
            Action::ReplaceOwner(ReplaceOwner { old, new }) => {
                rights.require_owner("name the next owner")?;
                table.replace_owner(db, committer, client_id(&old)?, client_id(&new)?)
            }
            Action::SetAuditRule(rule) => {
                rights.require_store_admin()?;
                trail.set_rule(committer, rule, rights.is_owners())
            }
            Action::TrimAudit(before) => {
                rights.require_owner("trim the audit trail")?;
                trail.trim(committer, before)
            }
            Action::Note(note) => {
                let mut batch = Batch::new();
                if note.needs_owner {
                    rights.require_owner("do this")?;
                }
                if note.uses_reserve {
                    batch.use_reserve();
                }
                Ok(committer.write(batch)?)
            }
            Action::NoteRefusals(refusals) => record_refusals(trail, committer, refusals.records),
            _ => Err(UNKNOWN_COMMAND),
        }
    }
}

/// What the audit trail says of such a command. It takes a note's events out of it.
pub(crate) fn events_of(action: &mut Action) -> Vec<AuditEvent> {
    let event = match action {
        Action::Note(note) => return std::mem::take(&mut note.events),
        Action::CreateKeyspace(name) => event_on("create-keyspace", name, Keys::All),
        Action::DropKeyspace(name) => event_on("drop-keyspace", name, Keys::All),
        Action::GrantAccess(grant) => of_grant("grant-access", "to", grant),
        Action::RevokeGrant(grant) => of_grant("revoke-grant", "from", grant),
        Action::RevokeAccess(client) => {
            event("revoke-access", format!("all from {}", hex::encode(client)))
        }
        Action::ReplaceOwner(ReplaceOwner { new, .. }) => {
            event("replace-owner", format!("by {}", hex::encode(new)))
        }
        Action::SetAuditRule(rule) => {
            let level = match rule.level() {
                AuditLevel::Off => "off",
                AuditLevel::Writes => "writes",
                AuditLevel::ReadsAndWrites => "reads and writes",
            };
            under_prefix("set-audit-rule", rule.keyspace.as_deref(), &rule.prefix, level.into())
        }
        Action::TrimAudit(before) => event("trim-audit", format!("before {before}")),
        _ => return Vec::new(),
    };
    vec![event]
}

fn of_grant(
    action: &str,
    way: &str,
    GrantAccess { client, label, grant }: &GrantAccess,
) -> AuditEvent {
    let detail = format!("{} {way} {} {label}", grant.right().name(), hex::encode(client));
    under_prefix(action, grant.keyspace.as_deref(), &grant.prefix, detail.trim_end().into())
}

/// An event that is about a prefix in one keyspace, or in all.
fn under_prefix(action: &str, keyspace: Option<&str>, prefix: &[u8], detail: String) -> AuditEvent {
    let event = event_on(action, "", Keys::Range(&KeyRange::prefix(prefix)));
    AuditEvent { keyspace: keyspace.map(String::from), detail, ..event }
}
