//! Settling writes that are in doubt: unstable ones, those with a request id, and prepared ones.

use std::ops::Bound::Included;

use lsm::{Db, Durability, Position};
use sealstone_proto::v1::{self, KeyRange, Reason, Right};

use super::{Reply, write};
use crate::{access::Rights, call::Call, engine::Lane, error::Failure};

pub(super) async fn wait_stable(
    call: Call,
    request: v1::WaitStableRequest,
) -> Reply<v1::WriteResponse> {
    let v1::WaitStableRequest { sequence, run, expect } = request;
    if run != call.run {
        let message =
            "the server has restarted since the write, which may or may not have survived";
        return Err(Reason::OutcomeUnknown.status(message));
    }
    let wait = move |db: &Db, _: &Call| {
        Ok(db.wait_stable(Position::from_sequence(sequence)).map(|()| sequence)?)
    };
    write::respond(&call, Durability::Stable, call.execute(Lane::Write, expect, wait).await).await
}

pub(super) async fn resolve_request(
    call: Call,
    request: v1::ResolveRequestRequest,
) -> Reply<v1::ResolveRequestResponse> {
    let durability = call.durability(request.durability)?;
    let resolve = move |db: &Db, call: &Call| {
        Ok(db.resolve_request(write::request_id(call, &request.request_id)?, durability)?)
    };
    let applied = call.execute(Lane::Write, request.expect, resolve).await?;
    Ok(v1::ResolveRequestResponse {
        applied,
        heartbeat: call.heartbeat(durability == Durability::Stable)?,
    })
}

/// A client sees its own names. An admin of the store also sees the others', after their ids.
pub(super) async fn list_prepared(
    call: Call,
    request: v1::ListPreparedRequest,
) -> Reply<v1::ListPreparedResponse> {
    let list = |db: &Db, call: &Call| {
        let (scope, is_admin) = (call.scope(), call.rights().require_store_admin().is_ok());
        let shown =
            |name: String| name.strip_prefix(&scope).map(String::from).or(is_admin.then_some(name));
        let names: Vec<_> = db.prepared()?.into_iter().filter_map(shown).collect();
        call.share.reserve_reply(names.iter().map(String::len).sum())?;
        Ok(names)
    };
    let (names, heartbeat) = call.read(request.freshness, request.expect, list).await?;
    Ok(v1::ListPreparedResponse { names, heartbeat })
}

pub(super) async fn decide_prepared(
    call: Call,
    request: v1::DecidePreparedRequest,
) -> Reply<v1::WriteResponse> {
    let durability = call.durability(request.durability)?;
    let missing = || Reason::InvalidInput.status("`commit` is missing; say true or false");
    let commits = request.commit.ok_or_else(missing)?;
    let decide = move |db: &Db, call: &Call| {
        let rights = call.rights();
        let is_anothers =
            rights.require_store_admin().is_ok() && db.prepared()?.contains(&request.name);
        let name = if is_anothers { request.name } else { call.scope() + &request.name };
        let decided = match commits {
            true => commit_prepared(db, &rights, &name, durability),
            false => db.rollback_prepared(&name, durability).map_err(Failure::from),
        };
        call.prepared.update(db, &name);
        Ok(decided?.sequence())
    };
    write::respond(&call, durability, call.execute(Lane::Decision, request.expect, decide).await)
        .await
}

/// The writes take effect now, so they need the rights of now. After a refusal the transaction
/// stays prepared, for its client to roll back or for an admin to decide.
fn commit_prepared(
    db: &Db,
    rights: &Rights,
    name: &str,
    durability: Durability,
) -> Result<Position, Failure> {
    db.commit_prepared_if(name, durability, |keyspace, first, end| {
        let range = KeyRange::new::<&[u8]>((Included(first), end));
        Ok(rights.require(keyspace, Right::Write, |prefix| range.is_within(prefix))?)
    })
}
