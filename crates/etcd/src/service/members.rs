//! The members, and who leads. A single server shows itself as one member that leads.

use machine::etcd::errors;
use rpc::Exchange;
use sealstone_proto::v1::{Right, Slot};

use crate::call::Call;
use crate::error::Result;
use crate::wire::*;

pub(super) async fn list(call: Call, exchange: Exchange) -> Result<()> {
    let (scheme, address) = call.caller.local_url.split_once("://").unwrap_or_default();
    // A gRPC client names its scheme too, which differs from the server's behind a proxy.
    let scheme = exchange.uri().scheme_str().unwrap_or(scheme);
    let own_url = format!("{scheme}://{}", exchange.authority().unwrap_or(address));
    let answer = async |request: MemberListRequest| {
        if request.linearizable {
            call.store.read_barrier().await?;
        }
        call.admit(Right::Read, None).await?;
        let header = call.store.header(0);
        let members = match &call.store.member {
            Some(member) => {
                member.roster().client_urls().await.into_iter().map(member_in).collect()
            }
            None => {
                let (id, name) = (header.unwrap_or_default().member_id, "sealstone".into());
                vec![Member { id, name, client_ur_ls: vec![own_url], ..Member::default() }]
            }
        };
        Ok(MemberListResponse { header, members })
    };
    exchange.unary(answer).await
}

fn member_in((slot, client_url): (Slot, Option<String>)) -> Member {
    Member {
        id: slot.number,
        name: format!("sealstone-{}", slot.number),
        peer_ur_ls: vec![format!("https://{}", slot.peer_address)],
        client_ur_ls: client_url.into_iter().collect(),
        is_learner: !slot.votes,
    }
}

pub(super) async fn move_leader(
    call: Call,
    request: MoveLeaderRequest,
) -> Result<MoveLeaderResponse> {
    call.admit_admin().await?;
    match call.store.backend.group() {
        Some(group) => group.move_leader(request.target_id).await?,
        None if call.header().is_some_and(|own| own.member_id == request.target_id) => {}
        None => return Err(errors::bad_transferee()),
    }
    Ok(MoveLeaderResponse::default())
}
