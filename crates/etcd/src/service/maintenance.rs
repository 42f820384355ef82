//! What clients ask about the cluster, which is one member that leads itself.

use tonic::{Request, Response, Status};

use super::{Reply, Service};
use crate::Right;
use crate::wire::{alarm_member::AlarmType, alarm_request::AlarmAction, *};

/// Kubernetes chooses features by it.
const VERSION: &str = "3.7.0";

impl Service {
    fn identity(&self) -> ResponseHeader {
        self.0.header(self.0.current().state.revision).unwrap_or_default()
    }
}

#[tonic::async_trait]
impl cluster_server::Cluster for Service {
    async fn member_list(&self, request: Request<MemberListRequest>) -> Reply<MemberListResponse> {
        let ((caller, _), header) = (self.admit(request, Right::Read).await?, self.identity());
        let member = Member {
            id: header.member_id,
            name: "sealstone".into(),
            client_urls: vec![caller.url()],
        };
        Ok(Response::new(MemberListResponse { header: Some(header), members: vec![member] }))
    }
}

#[tonic::async_trait]
impl maintenance_server::Maintenance for Service {
    async fn alarm(&self, request: Request<AlarmRequest>) -> Reply<AlarmResponse> {
        let ((_, request), header) = (self.admit(request, Right::Read).await?, self.identity());
        if request.action != i32::from(AlarmAction::Get) {
            return Err(Status::unimplemented(
                "alarms can only be listed; one lasts until a restart",
            ));
        }
        let is_corrupt =
            self.0.db.health().is_err_and(|error| error.kind() == lsm::ErrorKind::Tampered);
        let alarm = is_corrupt.then_some(AlarmMember {
            member_id: header.member_id,
            alarm: AlarmType::Corrupt.into(),
        });
        Ok(Response::new(AlarmResponse {
            header: Some(header),
            alarms: alarm.into_iter().collect(),
        }))
    }

    async fn status(&self, request: Request<StatusRequest>) -> Reply<StatusResponse> {
        self.admit(request, Right::Read).await?;
        let (header, stats, fault) = (self.identity(), self.0.db.stats(), self.0.db.health().err());
        let size = (stats.memtable_bytes
            + stats.levels.iter().map(|level| level.bytes).sum::<u64>())
        .cast_signed();
        Ok(Response::new(StatusResponse {
            header: Some(header),
            version: VERSION.into(),
            storage_version: VERSION.into(),
            db_size: size,
            db_size_in_use: size,
            leader: if fault.is_none() { header.member_id } else { 0 },
            raft_term: header.raft_term,
            raft_index: stats.sequence,
            raft_applied_index: stats.sequence,
            errors: fault.iter().map(ToString::to_string).collect(),
        }))
    }
}
