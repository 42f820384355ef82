//! Every method that the server answers, and what a client needs before its request is even read.
//! The handlers then check each key, range and keyspace.

use sealstone_proto::v1::Right;
use tonic::Status;

use self::Need::{Anywhere, StoreAdmin};
use super::Rights;

#[derive(Clone, Copy)]
enum Need {
    Anywhere(Right),
    StoreAdmin,
}

const READ: Need = Anywhere(Right::Read);
const WRITE: Need = Anywhere(Right::Write);
const ADMIN: Need = Anywhere(Right::Admin);

#[derive(Clone, Copy)]
pub(crate) struct Rule {
    pub path: &'static str,
    need: Need,
    /// Whether the client sends a stream of messages.
    pub streams: bool,
}

const fn one(path: &'static str, need: Need) -> Rule {
    Rule { path, need, streams: false }
}

const fn many(path: &'static str, need: Need) -> Rule {
    Rule { path, need, streams: true }
}

const RULES: &[Rule] = &[
    one("/sealstone.v1.Store/Get", READ),
    one("/sealstone.v1.Store/MultiGet", READ),
    one("/sealstone.v1.Store/Scan", READ),
    one("/sealstone.v1.Store/Put", WRITE),
    one("/sealstone.v1.Store/Delete", WRITE),
    one("/sealstone.v1.Store/DeleteRange", WRITE),
    one("/sealstone.v1.Store/Batch", WRITE),
    one("/sealstone.v1.Store/CompareAndSwap", WRITE),
    many("/sealstone.v1.Store/Transact", READ),
    one("/sealstone.v1.Store/ResolveRequest", WRITE),
    one("/sealstone.v1.Store/ListPrepared", WRITE),
    one("/sealstone.v1.Store/DecidePrepared", WRITE),
    one("/sealstone.v1.Store/WaitStable", WRITE),
    one("/sealstone.v1.Store/CreateKeyspace", ADMIN),
    one("/sealstone.v1.Store/DropKeyspace", ADMIN),
    one("/sealstone.v1.Store/ListKeyspaces", READ),
    one("/sealstone.v1.Store/GetHeartbeat", READ),
    one("/sealstone.v1.Store/GetStatus", READ),
    one("/sealstone.v1.Store/Compact", StoreAdmin),
    one("/sealstone.v1.Store/Verify", StoreAdmin),
    many("/sealstone.v1.Store/Backup", StoreAdmin),
    one("/sealstone.v1.Store/RotateKey", StoreAdmin),
    one("/sealstone.v1.Store/GrantAccess", StoreAdmin),
    one("/sealstone.v1.Store/RevokeAccess", StoreAdmin),
    one("/sealstone.v1.Store/ListAccess", StoreAdmin),
    one("/etcdserverpb.KV/Range", READ),
    one("/etcdserverpb.KV/RangeStream", READ),
    one("/etcdserverpb.KV/Put", WRITE),
    one("/etcdserverpb.KV/DeleteRange", WRITE),
    one("/etcdserverpb.KV/Txn", READ),
    one("/etcdserverpb.KV/Compact", ADMIN),
    many("/etcdserverpb.Watch/Watch", READ),
    one("/etcdserverpb.Lease/LeaseGrant", WRITE),
    one("/etcdserverpb.Lease/LeaseRevoke", WRITE),
    many("/etcdserverpb.Lease/LeaseKeepAlive", WRITE),
    one("/etcdserverpb.Lease/LeaseTimeToLive", READ),
    one("/etcdserverpb.Lease/LeaseLeases", READ),
    one("/etcdserverpb.Cluster/MemberList", READ),
    one("/etcdserverpb.Maintenance/Alarm", READ),
    one("/etcdserverpb.Maintenance/Status", READ),
    one("/grpc.health.v1.Health/Check", READ),
    one("/grpc.health.v1.Health/Watch", READ),
    many("/grpc.reflection.v1.ServerReflection/ServerReflectionInfo", READ),
    many("/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo", READ),
];

impl Rule {
    /// A method without a rule is never called.
    pub fn find(path: &str) -> Option<Self> {
        RULES.iter().find(|rule| rule.path == path).copied()
    }

    pub fn is_etcds(self) -> bool {
        self.path.starts_with("/etcdserverpb.")
    }

    pub fn check(self, rights: &Rights) -> Result<(), Status> {
        match self.need {
            Anywhere(right) => rights.require_anywhere(right),
            StoreAdmin => rights.require_store_admin(),
        }
    }
}
