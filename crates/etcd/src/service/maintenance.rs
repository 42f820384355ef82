//! What clients ask about the cluster. A single server shows itself as one member that leads.

use lsm::ErrorKind;
use sealstone_proto::v1::{Right, Slot};
use tonic::Status;

use crate::call::Call;
use crate::error::{Result, from_backend};
use crate::wire::{alarm_member::AlarmType, alarm_request::AlarmAction, *};

/// The version of etcd that the server claims to be. Kubernetes chooses features by it.
const VERSION: &str = "3.7.0";

pub(super) async fn member_list(call: Call, _: MemberListRequest) -> Result<MemberListResponse> {
    call.admit(Right::Read, None).await?;
    let header = call.header().unwrap_or_default();
    if let Some(member) = &call.store.member {
        let members = member.roster().client_urls().await.into_iter().map(member_in).collect();
        return Ok(MemberListResponse { header: Some(header), members });
    }
    let uri = &call.caller.uri;
    let authority = uri.authority().map_or("", |authority| authority.as_str());
    let url = format!("{}://{authority}", uri.scheme_str().unwrap_or("https"));
    let (id, name) = (header.member_id, "sealstone".into());
    let member = Member { id, name, client_urls: vec![url], ..Member::default() };
    Ok(MemberListResponse { header: Some(header), members: vec![member] })
}

fn member_in((slot, client_url): (Slot, Option<String>)) -> Member {
    Member {
        id: slot.number,
        name: format!("sealstone-{}", slot.number),
        peer_urls: vec![format!("https://{}", slot.peer_address)],
        client_urls: client_url.into_iter().collect(),
        is_learner: !slot.votes,
    }
}

pub(super) async fn alarm(call: Call, request: AlarmRequest) -> Result<AlarmResponse> {
    call.admit(Right::Read, None).await?;
    let header = call.header().unwrap_or_default();
    if request.action != i32::from(AlarmAction::Get) {
        return Err(Status::unimplemented(
            "alarms can only be listed; NOSPACE ends once there is room, and CORRUPT at a restart",
        ));
    }
    let alarm = match call.store.db.health().map_err(|fault| fault.kind()) {
        Err(ErrorKind::Tampered) => Some(AlarmType::Corrupt),
        Err(ErrorKind::OutOfSpace) => Some(AlarmType::Nospace),
        _ => None,
    };
    let alarm = alarm.map(|it| AlarmMember { member_id: header.member_id, alarm: it.into() });
    Ok(AlarmResponse { header: Some(header), alarms: alarm.into_iter().collect() })
}

pub(super) async fn status(call: Call, _: StatusRequest) -> Result<StatusResponse> {
    call.admit(Right::Read, None).await?;
    let header = call.header().unwrap_or_default();
    let stats = call.store.db.stats();
    let fault = call.store.feed.check_leader().err();
    let alarm = (call.store.feed.is_out_of_space())
        .then(|| format!("memberID:{} alarm:NOSPACE", header.member_id));
    let size = (stats.memtable_bytes + stats.levels.iter().map(|level| level.bytes).sum::<u64>())
        .cast_signed();
    let backend = &call.store.backend;
    let (leader, index) = match backend.group() {
        Some(group) => (
            group.place().and_then(|place| place.leader),
            backend.heartbeat(true).map_err(from_backend)?.sequence,
        ),
        None => (fault.is_none().then_some(header.member_id), stats.sequence),
    };
    Ok(StatusResponse {
        header: Some(header),
        version: VERSION.into(),
        storage_version: VERSION.into(),
        db_size: size,
        db_size_in_use: size,
        leader: leader.unwrap_or(0),
        raft_term: header.raft_term,
        raft_index: index,
        raft_applied_index: index,
        errors: fault.iter().map(ToString::to_string).chain(alarm).collect(),
    })
}
