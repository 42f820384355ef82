//! A member's status, its alarms, and the checksums of its history.

use backend::Backend;
use lsm::ErrorKind;
use machine::etcd::{Action, Reader};
use sealstone_proto::v1::Right;
use tonic::Status;

use crate::call::Call;
use crate::error::{Result, from_backend};
use crate::readers::Breadth;
use crate::wire::{alarm_request::AlarmAction, *};

/// The version of etcd that the server claims to be. Kubernetes chooses features by it.
pub const VERSION: &str = "3.7.0";

/// The alarms that are stored, and the one that the health of `backend` raises for `member_id`.
pub fn alarms(backend: &dyn Backend, member_id: u64) -> Vec<AlarmMember> {
    let mut alarms =
        backend.feed().map(|it| it.current().config.alarms.clone()).unwrap_or_default();
    let own = match backend.db().health().map_err(|fault| fault.kind()) {
        Err(ErrorKind::Tampered) => Some(AlarmType::Corrupt),
        Err(ErrorKind::OutOfSpace) => Some(AlarmType::Nospace),
        _ => None,
    };
    let own = own.map(|kind| AlarmMember { member_id, alarm: kind.into() });
    alarms.extend(own.filter(|own| !alarms.contains(own)));
    alarms
}

pub(super) async fn alarm(call: Call, request: AlarmRequest) -> Result<AlarmResponse> {
    let named = AlarmMember { member_id: request.member_id, alarm: request.alarm };
    let unknown = |_| Status::invalid_argument("etcdserver: the alarm or the action is unknown");
    let kind = AlarmType::try_from(request.alarm).map_err(unknown)?;
    let action = AlarmAction::try_from(request.action).map_err(unknown)?;
    if action == AlarmAction::Get {
        // A member that has lost its quorum still tells of its own alarm.
        if call.store.check_leader().is_ok() {
            call.store.read_barrier().await?;
        }
        call.admit(Right::Read, None).await?;
        let header = call.header().unwrap_or_default();
        let mut alarms = alarms(&*call.store.backend, header.member_id);
        alarms.retain(|alarm| [AlarmType::None, alarm.alarm()].contains(&kind));
        return Ok(AlarmResponse { header: Some(header), alarms });
    }
    call.admit_admin().await?;
    let is_named = match action {
        _ if kind == AlarmType::None => false,
        AlarmAction::Activate => {
            call.propose(Action::RaiseAlarm(named), None).await.map(|_| true)?
        }
        _ => call.propose(Action::ClearAlarm(named), None).await?.has_written,
    };
    Ok(AlarmResponse { header: call.header(), alarms: Vec::from_iter(is_named.then_some(named)) })
}

pub(super) async fn status(call: Call, _: StatusRequest) -> Result<StatusResponse> {
    call.admit(Right::Read, None).await?;
    let header = call.header().unwrap_or_default();
    let backend = &*call.store.backend;
    let fault = call.store.feed.check_leader().err();
    let alarms = alarms(backend, header.member_id)
        .into_iter()
        .map(|alarm| format!("memberID:{} alarm:{}", alarm.member_id, alarm.alarm().as_str_name()));
    let (leader, index) = match backend.group() {
        Some(group) => (
            group.place().and_then(|place| place.leader),
            backend.heartbeat(true).map_err(from_backend)?.sequence,
        ),
        None => (fault.is_none().then_some(header.member_id), backend.db().stats().sequence),
    };
    let size = backend.size().cast_signed();
    let quota = call.store.feed.settings().quota();
    Ok(StatusResponse {
        header: Some(header),
        version: VERSION.into(),
        storage_version: VERSION.into(),
        db_size: size,
        db_size_in_use: size,
        db_size_quota: quota.map_or(0, |bytes| bytes.try_into().unwrap_or(i64::MAX)),
        leader: leader.unwrap_or(0),
        raft_term: header.raft_term,
        raft_index: index,
        raft_applied_index: index,
        errors: fault.iter().map(ToString::to_string).chain(alarms).collect(),
        is_learner: false,
        downgrade_info: Some(DowngradeInfo::default()),
    })
}

pub(super) async fn hash_kv(call: Call, request: HashKvRequest) -> Result<HashKvResponse> {
    call.admit_admin().await?;
    let (history, revision) = (call.store.feed.current(), request.revision);
    let hash = move |reader: Reader<'_>| reader.hash(revision);
    Ok(HashKvResponse {
        header: call.store.header(history.state.revision),
        hash: call.store.read(call.party(), Breadth::Range, &history, hash).await?,
        compact_revision: history.state.compacted,
        hash_revision: if revision == 0 { history.state.revision } else { revision },
    })
}

/// etcd hashes its whole file here. Members' files differ, so this covers the history alone.
pub(super) async fn hash(call: Call, _: HashRequest) -> Result<HashResponse> {
    let HashKvResponse { header, hash, .. } = hash_kv(call, HashKvRequest::default()).await?;
    Ok(HashResponse { header, hash })
}
