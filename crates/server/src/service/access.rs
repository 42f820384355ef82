//! Granting and revoking rights.

use lsm::Db;
use prost::Message;
use sealstone_proto::v1::{self, ClientAccess, Reason, Right};

use super::{Reply, admin};
use crate::access::{Access, ClientId, ETCD_KEYSPACE, check_name};
use crate::call::Call;

const MAX_PREFIX_LEN: usize = 1024;
const MAX_NAME_LEN: usize = 255;

pub(super) async fn grant(call: Call, request: v1::GrantAccessRequest) -> Reply<v1::WriteResponse> {
    let (client, label) = (ClientId::parse(&request.client)?, request.label);
    let grant = request.grant.unwrap_or_default();
    let keyspace = grant.keyspace.as_deref();
    keyspace.filter(|&name| name != ETCD_KEYSPACE).into_iter().try_for_each(check_name)?;
    let fault = match grant.right() {
        Right::Unspecified => Some("a grant needs a right: read, write or admin"),
        Right::Admin if !grant.prefix.is_empty() => Some("an admin right takes no prefix"),
        _ if keyspace == Some("") => Some("name the keyspace, or leave it out for all"),
        _ if grant.prefix.len() > MAX_PREFIX_LEN => Some("a prefix has up to 1,024 bytes"),
        _ if keyspace.map_or(0, str::len).max(label.len()) > MAX_NAME_LEN => {
            Some("a name has up to 255 bytes")
        }
        _ => None,
    };
    if let Some(fault) = fault {
        return Err(Reason::InvalidInput.status(fault));
    }
    let edit = move |record: &mut ClientAccess| {
        record
            .grants
            .retain(|old| (&old.keyspace, &old.prefix) != (&grant.keyspace, &grant.prefix));
        record.grants.push(grant);
        if !label.is_empty() {
            record.label = label;
        }
    };
    let grant = move |db: &Db, call: &Call| call.access.change(db, call.client, client, edit);
    admin::change(&call, request.expect, grant).await
}

pub(super) async fn revoke(
    call: Call,
    request: v1::RevokeAccessRequest,
) -> Reply<v1::WriteResponse> {
    let client = ClientId::parse(&request.client)?;
    let revoke = move |db: &Db, call: &Call| {
        call.access.change(db, call.client, client, |it| it.grants.clear())
    };
    admin::change(&call, request.expect, revoke).await
}

pub(super) async fn list(
    call: Call,
    request: v1::ListAccessRequest,
) -> Reply<v1::ListAccessResponse> {
    let list = |db: &Db, call: &Call| {
        let clients = Access::list(db)?;
        call.share.reserve_reply(clients.iter().map(Message::encoded_len).sum())?;
        Ok(clients)
    };
    let (clients, heartbeat) = call.read(request.freshness, request.expect, list).await?;
    Ok(v1::ListAccessResponse { clients, heartbeat })
}
