//! Settling writes that are in doubt: unstable ones, those with a request id, and prepared ones.

use lsm::Position;
use machine::command::{Action, Decide};
use machine::{Outcome, View};
use rpc::Result;
use sealstone_proto::v1::{self, Reason};
use tonic::Status;

use super::write;
use crate::call::{Call, Change, Changed, Lane};

pub(super) async fn wait_stable(
    call: Call,
    request: v1::WaitStableRequest,
) -> Result<v1::WriteResponse> {
    let v1::WaitStableRequest { sequence, run, expect } = request;
    match &call.routed {
        Some(routed) => check_applied(&call, routed, sequence, run, &expect).await?,
        None if call.heartbeat(false)?.is_none_or(|newest| newest.run != run) => {
            return Err(in_doubt("the server has restarted"));
        }
        None => {
            let position = Position::from_sequence(sequence);
            let wait = move |_: &View, call: &Call| Ok(call.node.db.wait_stable(position)?);
            call.run_blocking(Lane::Write, expect, wait).await?;
        }
    }
    Ok(v1::WriteResponse { sequence, repeat: false, heartbeat: call.heartbeat(true)? })
}

/// A cluster's write is stable once it is applied.
async fn check_applied(
    call: &Call,
    routed: &shards::Call,
    sequence: u64,
    run: u64,
    expected: &[String],
) -> Result<()> {
    call.node.report(routed.cover_all().await).await?;
    if !routed.is_unrecovered_since(run)? {
        return Err(in_doubt("the cluster has been founded or recovered"));
    }
    call.check_expected(expected).await?;
    match sequence <= routed.heartbeat()?.sequence {
        true => Ok(()),
        false => Err(Reason::InvalidInput.status("no write has this sequence number")),
    }
}

fn in_doubt(event: &str) -> Status {
    Reason::OutcomeUnknown
        .status(format!("{event} since the write, which may or may not have survived"))
}

pub(super) async fn resolve_request(
    call: Call,
    request: v1::ResolveRequestRequest,
) -> Result<v1::ResolveRequestResponse> {
    let durability = call.node.durability(request.durability)?;
    let resolve = Action::ResolveRequest(write::request_id(&call, &request.request_id)?);
    let Changed { outcome, heartbeat, .. } =
        write::commit(&call, &request.expect, Change::new(resolve, durability)).await?;
    let applied = outcome == Outcome::AlreadyApplied;
    Ok(v1::ResolveRequestResponse { applied, heartbeat })
}

/// A client sees its own names. An admin of the store also sees the others', after their ids.
pub(super) async fn list_prepared(
    call: Call,
    request: v1::ListPreparedRequest,
) -> Result<v1::ListPreparedResponse> {
    let list = |view: &View, call: &Call| {
        let scope = call.scope();
        let is_admin = view.rights().require_store_admin().is_ok();
        let shown =
            |name: String| name.strip_prefix(&scope).map(String::from).or(is_admin.then_some(name));
        let names: Vec<_> = view.prepared()?.into_iter().filter_map(shown).collect();
        call.share.reserve_reply(names.iter().map(String::len).sum())?;
        Ok(names)
    };
    let (names, heartbeat) = call.read(request.freshness, request.expect, list).await?;
    Ok(v1::ListPreparedResponse { names, heartbeat })
}

pub(super) async fn decide_prepared(
    call: Call,
    request: v1::DecidePreparedRequest,
) -> Result<v1::WriteResponse> {
    let v1::DecidePreparedRequest { name, commit, durability, expect } = request;
    let durability = call.node.durability(durability)?;
    let missing = || Reason::InvalidInput.status("`commit` is missing; say true or false");
    let commit = commit.ok_or_else(missing)?;
    let scope = call.scope();
    // Whether the name is one of the client's own or a full one is known only when this is applied.
    let recounts =
        [format!("{scope}{name}"), name.clone()].map(|it| call.node.prepared.recount_later(it));
    let decide = Change::new(Action::Decide(Decide { scope, name, commit }), durability);
    let decide = Change { lane: Lane::Decision, held: Box::new(recounts), ..decide };
    let Changed { sequence, heartbeat, .. } = write::commit(&call, &expect, decide).await?;
    Ok(v1::WriteResponse { sequence, repeat: false, heartbeat })
}
