//! The audit trail.

use std::collections::HashMap;

use sealstone_proto::v1;

use crate::failover::Effect;
use crate::{AuditEntry, AuditFilter, AuditRule, Client, Position, Result};

/// A place in the audit trail, from which to read on.
pub struct AuditTrail {
    client: Client,
    filter: AuditFilter,
    cursor: HashMap<u64, u64>,
}

impl Client {
    /// The entries that fit `filter`, from the oldest. Reading them takes the right to audit.
    pub fn audit_trail(&self, filter: AuditFilter) -> AuditTrail {
        AuditTrail { client: self.clone(), filter, cursor: HashMap::new() }
    }

    /// The rules for whose writes and reads are recorded.
    ///
    /// # Errors
    ///
    /// Fails with [`PermissionDenied`](crate::Reason::PermissionDenied) without the right to audit, or
    /// as [any read](Self#errors) can.
    pub async fn audit_rules(&self) -> Result<Vec<AuditRule>> {
        let call = self.call();
        let request = v1::ListAuditRulesRequest { expect: call.expect() };
        let reply = self
            .send(Effect::Read, request, async |mut rpc, it| rpc.list_audit_rules(it).await)
            .await?;
        call.observe(&reply.heartbeat)?;
        Ok(reply.rules)
    }

    /// Puts `rule` in the place of any on the same keyspace and prefix.
    ///
    /// # Errors
    ///
    /// Fails with [`PermissionDenied`](crate::Reason::PermissionDenied) without the admin right on the
    /// store, or if anyone but the owner would have less recorded. It can also fail as
    /// [any write](Self#errors) can.
    pub async fn set_audit_rule(&self, rule: AuditRule) -> Result<Position> {
        let call = self.call();
        let request = v1::SetAuditRuleRequest { rule: Some(rule), expect: call.expect() };
        let reply = self
            .send(Effect::Once, request, async |mut rpc, it| rpc.set_audit_rule(it).await)
            .await?;
        call.position(reply)
    }

    /// Deletes the entries whose ids are below `before`.
    ///
    /// # Errors
    ///
    /// Fails with [`PermissionDenied`](crate::Reason::PermissionDenied) for anyone but the owner, or as
    /// [any write](Self#errors) can.
    pub async fn trim_audit(&self, before: u64) -> Result<Position> {
        let call = self.call();
        let request = v1::TrimAuditRequest { before, expect: call.expect() };
        let reply =
            self.send(Effect::Once, request, async |mut rpc, it| rpc.trim_audit(it).await).await?;
        call.position(reply)
    }
}

impl AuditTrail {
    /// The next entries. There are none only at the trail's end, and a later call gets those that have
    /// come since.
    ///
    /// # Errors
    ///
    /// Fails with [`PermissionDenied`](crate::Reason::PermissionDenied) without the right to audit, or
    /// as [any read](Client#errors) can. The next call then goes on from the same place.
    pub async fn next_page(&mut self) -> Result<Vec<AuditEntry>> {
        loop {
            let call = self.client.call();
            let (filter, cursor) = (Some(self.filter.clone()), self.cursor.clone());
            let request = v1::ListAuditRequest { filter, cursor, expect: call.expect() };
            let reply = self
                .client
                .send(Effect::Read, request, async |mut rpc, it| rpc.list_audit(it).await)
                .await?;
            call.observe(&reply.heartbeat)?;
            self.cursor = reply.cursor;
            if reply.last || !reply.entries.is_empty() {
                return Ok(reply.entries);
            }
        }
    }
}
