//! Reading the audit trail, choosing what it records, and trimming it.

use machine::command::Action;
use machine::{View, audit, check_scope};
use prost::Message;
use rpc::Result;
use sealstone_proto::v1::{self, AuditLevel, Reason, Right};

use super::admin;
use crate::call::Call;

/// A cursor names every shard that it has met, also those that a loss has taken.
const MAX_CURSOR_LEN: usize = 1024;
const MAX_FILTER_BYTES: usize = 128 << 10;

pub(super) async fn list(
    call: Call,
    request: v1::ListAuditRequest,
) -> Result<v1::ListAuditResponse> {
    let v1::ListAuditRequest { filter, cursor, expect } = request;
    let filter = filter.unwrap_or_default();
    if cursor.len() > MAX_CURSOR_LEN || filter.encoded_len() > MAX_FILTER_BYTES {
        let message = "a cursor names up to 1,024 shards, and a filter takes up to 128 KiB";
        return Err(Reason::LimitExceeded.status(message));
    }
    let page = match &call.routed {
        Some(routed) => {
            call.check_expected(&expect).await?;
            call.node.report(Box::pin(routed.read_audit(filter, cursor)).await).await?
        }
        None => {
            let read = move |view: &View, _: &Call| {
                let page = view.audit_page(&filter, cursor.get(&0).copied().unwrap_or(0))?;
                Ok(audit::merge(vec![(0, page)], cursor))
            };
            call.read(0, expect, read).await?.0
        }
    };
    call.share.reserve_reply(page.encoded_len())?;
    Ok(v1::ListAuditResponse { heartbeat: call.usual_heartbeat()?, ..page })
}

pub(super) async fn list_rules(
    call: Call,
    request: v1::ListAuditRulesRequest,
) -> Result<v1::ListAuditRulesResponse> {
    let list = |view: &View, call: &Call| {
        view.rights().require_on_store(Right::Audit)?;
        let rules = view.audit_rules()?;
        call.share.reserve_reply(rules.encoded_len())?;
        Ok(rules.rules.clone())
    };
    let (rules, heartbeat) = call.read(0, request.expect, list).await?;
    Ok(v1::ListAuditRulesResponse { rules, heartbeat })
}

pub(super) async fn set_rule(
    call: Call,
    request: v1::SetAuditRuleRequest,
) -> Result<v1::WriteResponse> {
    let invalid = || Reason::InvalidInput.status("`rule` is missing, or its level is unknown");
    let is_known = |rule: &v1::AuditRule| AuditLevel::try_from(rule.level).is_ok();
    let rule = request.rule.filter(is_known).ok_or_else(invalid)?;
    check_scope(rule.keyspace.as_deref(), &rule.prefix)?;
    admin::propose(&call, &request.expect, Action::SetAuditRule(rule)).await
}

pub(super) async fn trim(call: Call, request: v1::TrimAuditRequest) -> Result<v1::WriteResponse> {
    admin::propose(&call, &request.expect, Action::TrimAudit(request.before)).await
}
