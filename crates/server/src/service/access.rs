//! Granting and revoking rights.

use machine::command::{Action, GrantAccess, ReplaceOwner};
use machine::{ClientId, ETCD_KEYSPACE, View, check_scope};
use prost::Message;
use rpc::Result;
use sealstone_proto::v1::{self, Grant, Reason, Right};

use super::admin;
use crate::call::Call;
use crate::error::Failure;
use crate::net::identity;

const MAX_NAME_LEN: usize = 255;

pub(super) async fn grant(
    call: Call,
    request: v1::GrantAccessRequest,
) -> Result<v1::WriteResponse> {
    let v1::GrantAccessRequest { client, label, grant, expect } = request;
    let name = label.is_empty().then(|| identity::common_name_of_pem(client.as_bytes())).flatten();
    let label = name.filter(|name| name.len() <= MAX_NAME_LEN).unwrap_or(label);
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

pub(super) async fn revoke_grant(
    call: Call,
    request: v1::RevokeGrantRequest,
) -> Result<v1::WriteResponse> {
    let (client, grant) = (identity::parse(&request.client)?, request.grant.unwrap_or_default());
    check_grant(&grant, "")?;
    check_has_stored_rights(&call, client)?;
    let grant = GrantAccess { client: client.0.to_vec(), label: String::new(), grant };
    admin::propose(&call, &request.expect, Action::RevokeGrant(grant)).await
}

pub(super) async fn replace_owner(
    call: Call,
    request: v1::ReplaceOwnerRequest,
) -> Result<v1::WriteResponse> {
    call.rights()?.require_owner("name the next owner")?;
    let no_owner = || Reason::InvalidInput.status("a server has an owner only under mutual TLS");
    let old = call.principal.client().ok_or_else(no_owner)?.0.to_vec();
    let new = identity::parse(&request.client)?.0.to_vec();
    admin::propose(&call, &request.expect, Action::ReplaceOwner(ReplaceOwner { old, new })).await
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
    check_scope(keyspace, &grant.prefix)?;
    let fault = match grant.right() {
        Right::Unspecified => "a grant needs a right: read, append, write, admin, backup or audit",
        Right::Admin if !grant.prefix.is_empty() => "an admin right takes no prefix",
        Right::Backup | Right::Audit if keyspace.is_some() || !grant.prefix.is_empty() => {
            "the rights backup and audit are on the whole store, and take no keyspace or prefix"
        }
        Right::Append if keyspace == Some(ETCD_KEYSPACE) => "etcd's API has no right to append",
        _ if label.len() > MAX_NAME_LEN => "a name has up to 255 bytes",
        _ => return Ok(()),
    };
    Err(Reason::InvalidInput.status(fault))
}

/// Refuses a change that could have no effect, as the client's rights do not come from the store.
fn check_has_stored_rights(call: &Call, client: ClientId) -> Result<()> {
    let succession = call.node.backend.succession().map_err(Failure::from)?;
    if call.node.first_owner.is_none_or(|first| succession.owner_after(first) == client) {
        let message = "rights are for clients under mutual TLS, other than the owner, who has all";
        return Err(Reason::InvalidInput.status(message));
    }
    Ok(())
}
