//! The paths under which etcd's gateway offers its methods in JSON.

use rpc::Json;
use tonic::Status;

use crate::wire::{election::*, lock::*, *};

/// What follows the gateway's prefix in `path`, if that has one.
pub fn route(path: &str) -> Option<&str> {
    path.strip_prefix("/v3/").or_else(|| path.strip_prefix("/v3beta/"))
}

/// The gRPC method that `route` stands for, and the translation of its messages.
///
/// # Errors
///
/// `NOT_FOUND` for a route that etcd lacks too, and otherwise that of [`unsupported`].
pub fn method(route: &str) -> Result<(&'static str, Json), Status> {
    Ok(match route {
        "kv/range" => ("/etcdserverpb.KV/Range", Json::unary::<RangeRequest, RangeResponse>()),
        "kv/put" => ("/etcdserverpb.KV/Put", Json::unary::<PutRequest, PutResponse>()),
        "kv/deleterange" => (
            "/etcdserverpb.KV/DeleteRange",
            Json::unary::<DeleteRangeRequest, DeleteRangeResponse>(),
        ),
        "kv/txn" => ("/etcdserverpb.KV/Txn", Json::unary::<TxnRequest, TxnResponse>()),
        "kv/compaction" => {
            ("/etcdserverpb.KV/Compact", Json::unary::<CompactionRequest, CompactionResponse>())
        }
        "watch" => ("/etcdserverpb.Watch/Watch", Json::stream::<WatchRequest, WatchResponse>()),
        "lease/grant" => (
            "/etcdserverpb.Lease/LeaseGrant",
            Json::unary::<LeaseGrantRequest, LeaseGrantResponse>(),
        ),
        "lease/revoke" | "kv/lease/revoke" => (
            "/etcdserverpb.Lease/LeaseRevoke",
            Json::unary::<LeaseRevokeRequest, LeaseRevokeResponse>(),
        ),
        "lease/keepalive" => (
            "/etcdserverpb.Lease/LeaseKeepAlive",
            Json::stream::<LeaseKeepAliveRequest, LeaseKeepAliveResponse>(),
        ),
        "lease/timetolive" | "kv/lease/timetolive" => (
            "/etcdserverpb.Lease/LeaseTimeToLive",
            Json::unary::<LeaseTimeToLiveRequest, LeaseTimeToLiveResponse>(),
        ),
        "lease/leases" | "kv/lease/leases" => (
            "/etcdserverpb.Lease/LeaseLeases",
            Json::unary::<LeaseLeasesRequest, LeaseLeasesResponse>(),
        ),
        "cluster/member/list" => (
            "/etcdserverpb.Cluster/MemberList",
            Json::unary::<MemberListRequest, MemberListResponse>(),
        ),
        "maintenance/alarm" => {
            ("/etcdserverpb.Maintenance/Alarm", Json::unary::<AlarmRequest, AlarmResponse>())
        }
        "maintenance/status" => {
            ("/etcdserverpb.Maintenance/Status", Json::unary::<StatusRequest, StatusResponse>())
        }
        "maintenance/defragment" => (
            "/etcdserverpb.Maintenance/Defragment",
            Json::unary::<DefragmentRequest, DefragmentResponse>(),
        ),
        "maintenance/hash" => {
            ("/etcdserverpb.Maintenance/Hash", Json::unary::<HashRequest, HashResponse>())
        }
        "maintenance/hashkv" => {
            ("/etcdserverpb.Maintenance/HashKV", Json::unary::<HashKvRequest, HashKvResponse>())
        }
        "maintenance/snapshot" => (
            "/etcdserverpb.Maintenance/Snapshot",
            Json::stream::<SnapshotRequest, SnapshotResponse>(),
        ),
        "maintenance/transfer-leadership" => (
            "/etcdserverpb.Maintenance/MoveLeader",
            Json::unary::<MoveLeaderRequest, MoveLeaderResponse>(),
        ),
        "auth/enable" => (
            "/etcdserverpb.Auth/AuthEnable",
            Json::unary::<AuthEnableRequest, AuthEnableResponse>(),
        ),
        "auth/disable" => (
            "/etcdserverpb.Auth/AuthDisable",
            Json::unary::<AuthDisableRequest, AuthDisableResponse>(),
        ),
        "auth/status" => (
            "/etcdserverpb.Auth/AuthStatus",
            Json::unary::<AuthStatusRequest, AuthStatusResponse>(),
        ),
        "auth/authenticate" => (
            "/etcdserverpb.Auth/Authenticate",
            Json::unary::<AuthenticateRequest, AuthenticateResponse>(),
        ),
        "auth/user/add" => {
            ("/etcdserverpb.Auth/UserAdd", Json::unary::<AuthUserAddRequest, AuthUserAddResponse>())
        }
        "auth/user/get" => {
            ("/etcdserverpb.Auth/UserGet", Json::unary::<AuthUserGetRequest, AuthUserGetResponse>())
        }
        "auth/user/list" => (
            "/etcdserverpb.Auth/UserList",
            Json::unary::<AuthUserListRequest, AuthUserListResponse>(),
        ),
        "auth/user/delete" => (
            "/etcdserverpb.Auth/UserDelete",
            Json::unary::<AuthUserDeleteRequest, AuthUserDeleteResponse>(),
        ),
        "auth/user/changepw" => (
            "/etcdserverpb.Auth/UserChangePassword",
            Json::unary::<AuthUserChangePasswordRequest, AuthUserChangePasswordResponse>(),
        ),
        "auth/user/grant" => (
            "/etcdserverpb.Auth/UserGrantRole",
            Json::unary::<AuthUserGrantRoleRequest, AuthUserGrantRoleResponse>(),
        ),
        "auth/user/revoke" => (
            "/etcdserverpb.Auth/UserRevokeRole",
            Json::unary::<AuthUserRevokeRoleRequest, AuthUserRevokeRoleResponse>(),
        ),
        "auth/role/add" => {
            ("/etcdserverpb.Auth/RoleAdd", Json::unary::<AuthRoleAddRequest, AuthRoleAddResponse>())
        }
        "auth/role/get" => {
            ("/etcdserverpb.Auth/RoleGet", Json::unary::<AuthRoleGetRequest, AuthRoleGetResponse>())
        }
        "auth/role/list" => (
            "/etcdserverpb.Auth/RoleList",
            Json::unary::<AuthRoleListRequest, AuthRoleListResponse>(),
        ),
        "auth/role/delete" => (
            "/etcdserverpb.Auth/RoleDelete",
            Json::unary::<AuthRoleDeleteRequest, AuthRoleDeleteResponse>(),
        ),
        "auth/role/grant" => (
            "/etcdserverpb.Auth/RoleGrantPermission",
            Json::unary::<AuthRoleGrantPermissionRequest, AuthRoleGrantPermissionResponse>(),
        ),
        "auth/role/revoke" => (
            "/etcdserverpb.Auth/RoleRevokePermission",
            Json::unary::<AuthRoleRevokePermissionRequest, AuthRoleRevokePermissionResponse>(),
        ),
        "lock/lock" => ("/v3lockpb.Lock/Lock", Json::unary::<LockRequest, LockResponse>()),
        "lock/unlock" => ("/v3lockpb.Lock/Unlock", Json::unary::<UnlockRequest, UnlockResponse>()),
        "election/campaign" => {
            ("/v3electionpb.Election/Campaign", Json::unary::<CampaignRequest, CampaignResponse>())
        }
        "election/proclaim" => {
            ("/v3electionpb.Election/Proclaim", Json::unary::<ProclaimRequest, ProclaimResponse>())
        }
        "election/leader" => {
            ("/v3electionpb.Election/Leader", Json::unary::<LeaderRequest, LeaderResponse>())
        }
        "election/observe" => {
            ("/v3electionpb.Election/Observe", Json::stream::<LeaderRequest, LeaderResponse>())
        }
        "election/resign" => {
            ("/v3electionpb.Election/Resign", Json::unary::<ResignRequest, ResignResponse>())
        }
        "cluster/member/add"
        | "cluster/member/remove"
        | "cluster/member/update"
        | "cluster/member/promote"
        | "maintenance/downgrade" => return Err(unsupported()),
        _ => return Err(Status::not_found("Not Found")),
    })
}

/// The answer to the methods of etcd's that change members or their version.
pub fn unsupported() -> Status {
    Status::unimplemented("members are changed with `sealstone cluster`, and there is no downgrade")
}
