//! Granting and revoking rights.

use machine::command::{Action, GrantAccess};
use machine::{ClientId, ETCD_KEYSPACE, View, check_name};
use prost::Message;
use rpc::Result;
use sealstone_proto::v1::{self, Grant, Reason, Right};

use super::admin;
use crate::call::Call;
use crate::net::identity;

const MAX_PREFIX_LEN: usize = 1024;
const MAX_NAME_LEN: usize = 255;

pub(super) async fn grant(
    call: Call,
    request: v1::GrantAccessRequest,
) -> Result<v1::WriteResponse> {
    let v1::GrantAccessRequest { client, label, grant, expect } = request;
    let client = identity::parse(&client)?;
    let grant = grant.unwrap_or_default();
    check_grant(&grant, &label)?;
    check_has_stored_rights(&call, client)?;
    let grant = GrantAccess { client: client.0.to_vec(), label, grant };
    admin::propose(&call, &expect, Action::GrantAccess(grant)).await
}

pub(super) async fn revoke(
    call: Call,
    request: v1::RevokeAccessRequest,
) -> Result<v1::WriteResponse> {
    let client = identity::parse(&request.client)?;
    check_has_stored_rights(&call, client)?;
    admin::propose(&call, &request.expect, Action::RevokeAccess(client.0.to_vec())).await
}

pub(super) async fn list(
    call: Call,
    request: v1::ListAccessRequest,
) -> Result<v1::ListAccessResponse> {
    let list = |view: &View, call: &Call| {
        let clients = view.granted()?;
        call.share.reserve_reply(clients.iter().map(Message::encoded_len).sum())?;
        Ok(clients)
    };
    let (clients, heartbeat) = call.read(request.freshness, request.expect, list).await?;
    Ok(v1::ListAccessResponse { clients, heartbeat })
}

fn check_grant(grant: &Grant, label: &str) -> Result<()> {
    let keyspace = grant.keyspace.as_deref();
    keyspace.filter(|&name| name != ETCD_KEYSPACE).map_or(Ok(()), check_name)?;
    let fault = match grant.right() {
        Right::Unspecified => "a grant needs a right: read, write or admin",
        Right::Admin if !grant.prefix.is_empty() => "an admin right takes no prefix",
        _ if keyspace == Some("") => "name the keyspace, or leave it out for all",
        _ if grant.prefix.len() > MAX_PREFIX_LEN => "a prefix has up to 1,024 bytes",
        _ if keyspace.map_or(0, str::len).max(label.len()) > MAX_NAME_LEN => {
            "a name has up to 255 bytes"
        }
        _ => return Ok(()),
    };
    Err(Reason::InvalidInput.status(fault))
}

/// Refuses a change that could have no effect, as the client's rights do not come from the store.
fn check_has_stored_rights(call: &Call, client: ClientId) -> Result<()> {
    if call.node.owner.is_none_or(|owner| owner == client) {
        let message = "rights are for clients under mutual TLS, other than the owner, who has all";
        return Err(Reason::InvalidInput.status(message));
    }
    Ok(())
}
