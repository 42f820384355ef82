//! Every method that the server answers, and what a client needs before its request is even read.
//! The handler or the command then checks each key, range and keyspace.

use machine::Rights;
use sealstone_proto::v1::Right;
use tonic::Status;

use self::Need::{Anywhere, StoreAdmin};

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
}

const fn rule(path: &'static str, need: Need) -> Rule {
    Rule { path, need }
}

const RULES: &[Rule] = &[
    rule("/sealstone.v1.Store/Get", READ),
    rule("/sealstone.v1.Store/MultiGet", READ),
    rule("/sealstone.v1.Store/Scan", READ),
    rule("/sealstone.v1.Store/Put", WRITE),
    rule("/sealstone.v1.Store/Delete", WRITE),
    rule("/sealstone.v1.Store/DeleteRange", WRITE),
    rule("/sealstone.v1.Store/Batch", WRITE),
    rule("/sealstone.v1.Store/CompareAndSwap", WRITE),
    rule("/sealstone.v1.Store/Transact", READ),
    rule("/sealstone.v1.Store/ResolveRequest", WRITE),
    rule("/sealstone.v1.Store/ListPrepared", WRITE),
    rule("/sealstone.v1.Store/DecidePrepared", WRITE),
    rule("/sealstone.v1.Store/WaitStable", WRITE),
    rule("/sealstone.v1.Store/CreateKeyspace", ADMIN),
    rule("/sealstone.v1.Store/DropKeyspace", ADMIN),
    rule("/sealstone.v1.Store/ListKeyspaces", READ),
    rule("/sealstone.v1.Store/GetHeartbeat", READ),
    rule("/sealstone.v1.Store/GetStatus", READ),
    rule("/sealstone.v1.Store/Compact", StoreAdmin),
    rule("/sealstone.v1.Store/Verify", StoreAdmin),
    rule("/sealstone.v1.Store/Backup", StoreAdmin),
    rule("/sealstone.v1.Store/RotateKey", StoreAdmin),
    rule("/sealstone.v1.Store/GrantAccess", StoreAdmin),
    rule("/sealstone.v1.Store/RevokeAccess", StoreAdmin),
    rule("/sealstone.v1.Store/ListAccess", StoreAdmin),
    rule("/etcdserverpb.KV/Range", READ),
    rule("/etcdserverpb.KV/RangeStream", READ),
    rule("/etcdserverpb.KV/Put", WRITE),
    rule("/etcdserverpb.KV/DeleteRange", WRITE),
    rule("/etcdserverpb.KV/Txn", READ),
    rule("/etcdserverpb.KV/Compact", ADMIN),
    rule("/etcdserverpb.Watch/Watch", READ),
    rule("/etcdserverpb.Lease/LeaseGrant", WRITE),
    rule("/etcdserverpb.Lease/LeaseRevoke", WRITE),
    rule("/etcdserverpb.Lease/LeaseKeepAlive", WRITE),
    rule("/etcdserverpb.Lease/LeaseTimeToLive", READ),
    rule("/etcdserverpb.Lease/LeaseLeases", READ),
    rule("/etcdserverpb.Cluster/MemberList", READ),
    rule("/etcdserverpb.Maintenance/Alarm", READ),
    rule("/etcdserverpb.Maintenance/Status", READ),
    rule("/grpc.health.v1.Health/Check", READ),
    rule("/grpc.health.v1.Health/Watch", READ),
    rule("/grpc.reflection.v1.ServerReflection/ServerReflectionInfo", READ),
    rule("/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo", READ),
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
