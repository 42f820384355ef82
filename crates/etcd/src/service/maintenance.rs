//! What clients ask about the cluster, which is one member that leads itself.

use lsm::ErrorKind;
use tonic::Status;

use super::Call;
use crate::Right;
use crate::error::Result;
use crate::wire::{alarm_member::AlarmType, alarm_request::AlarmAction, *};

/// Kubernetes chooses features by it.
const VERSION: &str = "3.7.0";

impl Call {
    pub async fn member_list(self, _: MemberListRequest) -> Result<MemberListResponse> {
        self.admit(Right::Read).await?;
        let header = self.header().unwrap_or_default();
        let member = Member {
            id: header.member_id,
            name: "sealstone".into(),
            client_urls: vec![self.caller.url()],
        };
        Ok(MemberListResponse { header: Some(header), members: vec![member] })
    }

    pub async fn alarm(self, request: AlarmRequest) -> Result<AlarmResponse> {
        self.admit(Right::Read).await?;
        let header = self.header().unwrap_or_default();
        if request.action != i32::from(AlarmAction::Get) {
            return Err(Status::unimplemented(
                "alarms can only be listed; NOSPACE ends once there is room, and CORRUPT at a restart",
            ));
        }
        let alarm = match self.store.db.health().map_err(|fault| fault.kind()) {
            Err(ErrorKind::Tampered) => Some(AlarmType::Corrupt),
            Err(ErrorKind::OutOfSpace) => Some(AlarmType::Nospace),
            _ => None,
        };
        let alarm = alarm.map(|it| AlarmMember { member_id: header.member_id, alarm: it.into() });
        Ok(AlarmResponse { header: Some(header), alarms: alarm.into_iter().collect() })
    }

    pub async fn status(self, _: StatusRequest) -> Result<StatusResponse> {
        self.admit(Right::Read).await?;
        let header = self.header().unwrap_or_default();
        let stats = self.store.db.stats();
        let fault = self.store.fault();
        let alarm = (self.store.is_out_of_space())
            .then(|| format!("memberID:{} alarm:NOSPACE", header.member_id));
        let size = (stats.memtable_bytes
            + stats.levels.iter().map(|level| level.bytes).sum::<u64>())
        .cast_signed();
        Ok(StatusResponse {
            header: Some(header),
            version: VERSION.into(),
            storage_version: VERSION.into(),
            db_size: size,
            db_size_in_use: size,
            leader: if fault.is_none() { header.member_id } else { 0 },
            raft_term: header.raft_term,
            raft_index: stats.sequence,
            raft_applied_index: stats.sequence,
            errors: fault.iter().map(ToString::to_string).chain(alarm).collect(),
        })
    }
}
