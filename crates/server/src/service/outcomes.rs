//! Settling commits that are in doubt: those with a request id, and prepared ones.

use lsm::{Db, Durability};
use sealstone_proto::v1::{self, Reason};
use tonic::Response;

use super::{Reply, write};
use crate::engine::{Engine, Lane};

pub(super) async fn resolve_request(
    engine: &Engine,
    request: v1::ResolveRequestRequest,
) -> Reply<v1::ResolveRequestResponse> {
    let durability = engine.durability(request.durability)?;
    let resolve =
        move |db: &Db| Ok(db.resolve_request(write::request_id(&request.request_id)?, durability)?);
    let applied = engine.execute(Lane::Write, request.expect, resolve).await?;
    let heartbeat = engine.heartbeat(durability == Durability::Stable)?;
    Ok(Response::new(v1::ResolveRequestResponse { applied, heartbeat }))
}

pub(super) async fn list_prepared(
    engine: &Engine,
    request: v1::ListPreparedRequest,
) -> Reply<v1::ListPreparedResponse> {
    let (names, heartbeat) =
        engine.read(request.freshness, request.expect, |db| Ok(db.prepared()?)).await?;
    Ok(Response::new(v1::ListPreparedResponse { names, heartbeat }))
}

pub(super) async fn decide_prepared(
    engine: &Engine,
    request: v1::DecidePreparedRequest,
) -> Reply<v1::WriteResponse> {
    let durability = engine.durability(request.durability)?;
    let decide = match request.commit {
        Some(true) => Db::commit_prepared,
        Some(false) => Db::rollback_prepared,
        None => return Err(Reason::InvalidInput.status("`commit` is missing; say true or false")),
    };
    let decide = move |db: &Db| Ok(decide(db, &request.name, durability)?.sequence());
    write::respond(engine, durability, engine.execute(Lane::Decision, request.expect, decide).await)
        .await
}
