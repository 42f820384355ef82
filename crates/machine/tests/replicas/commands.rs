//! A random stream of every kind of command. Names and keys are few, so that commands collide.

use std::time::Duration;

use fastrand::Rng;
use lsm::{Transaction, TransactionOptions};
use machine::audit::{Origin, Record, event};
use machine::command::{
    Action, Command, CompareAndSwap, Decide, GrantAccess, Note, Prepare, Refusals, ReplaceOwner,
    Write,
};
use machine::etcd::{
    self, AuthChange, AuthCommand, ExpireLease, GrantLease, Login, Password, Settings, State,
};
use machine::{ClientId, Machine, Principal};
use prost::Message;
use sealstone_proto::etcd::compare::{CompareResult, CompareTarget, Operand};
use sealstone_proto::etcd::request_op::Request;
use sealstone_proto::etcd::{
    AlarmMember, AuthRoleGrantPermissionRequest, AuthUserGrantRoleRequest, Compare,
    DeleteRangeRequest, Permission, PutRequest, RangeRequest, RequestOp, TxnRequest,
};
use sealstone_proto::v1::{
    Actor, AuditRule, Entry, Grant, KeyRange, Operation, Right, operation::Change,
};

pub const KINDS: [&str; 30] = [
    "write",
    "commit",
    "compare and swap",
    "resolve request",
    "prepare",
    "decide",
    "create keyspace",
    "drop keyspace",
    "grant access",
    "revoke access",
    "revoke grant",
    "replace owner",
    "set audit rule",
    "trim audit",
    "note",
    "note refusals",
    "start",
    "put",
    "delete range",
    "txn",
    "large txn",
    "compact",
    "grant lease",
    "revoke lease",
    "expire lease",
    "discard",
    "clean",
    "configure",
    "alarm",
    "auth",
];

/// A command, and the transaction that holds its locks on the leader.
pub struct Proposal {
    pub kind: &'static str,
    pub command: Command,
    pub transaction: Option<Transaction>,
}

pub struct Stream {
    rng: Rng,
    has_started: bool,
    /// A transaction that stays open on the leader, whose lock the follower knows nothing of.
    bystander: Option<Transaction>,
}

impl Stream {
    pub fn new(rng: Rng) -> Self {
        Self { rng, has_started: false, bystander: None }
    }

    /// Returns `None` if a transaction has failed before it could be proposed.
    pub fn next(&mut self, leader: &Machine) -> Option<Proposal> {
        let is_first = !std::mem::replace(&mut self.has_started, true);
        let kind = if is_first { "start" } else { self.pick(&KINDS) };
        let principal = match is_first || self.rng.u8(..4) > 0 {
            true => Principal::Owner,
            false => Principal::Client(self.client()),
        };
        if self.rng.u8(..20) == 0 {
            let key = self.key();
            let _ = self.bystander.insert(begin(leader, true)).get_for_update(key);
        }
        let mut transaction = None;
        let action = match kind {
            "commit" => {
                let tx = transaction.insert(self.transaction(leader, principal)?);
                tx.lock_all().ok()?;
                Action::Write(Write::of_transaction(tx, self.request_id()).unwrap())
            }
            "prepare" => {
                let tx = transaction.insert(self.transaction(leader, principal)?);
                let record = tx.take_prepare_record().ok()?;
                Action::Prepare(Prepare { name: self.pick(&["p", "q"]).into(), record })
            }
            "drop keyspace" => {
                // A prepared transaction must keep its keyspaces, so the proposer locks it first.
                // The stores must agree even if it does not.
                let name = self.pick(&["a", "c", "default"]);
                if let Ok(keyspace) = leader.db().keyspace(name)
                    && self.rng.bool()
                {
                    let tx = transaction.insert(begin(leader, true));
                    tx.keyspace(&keyspace).range_for_update(..).next().transpose().ok()?;
                }
                Action::DropKeyspace(name.into())
            }
            _ => self.native(kind).unwrap_or_else(|| Action::Etcd(self.etcd(kind, leader))),
        };
        Some(Proposal {
            kind,
            command: Command::new(principal, action).by(self.origin()),
            transaction,
        })
    }

    fn native(&mut self, kind: &str) -> Option<Action> {
        Some(match kind {
            "write" => Action::Write(Write {
                keyspace: self.keyspace(),
                operations: self.operations(),
                request_id: self.request_id(),
            }),
            "compare and swap" => Action::CompareAndSwap(CompareAndSwap {
                keyspace: self.keyspace(),
                key: self.key(),
                expected: self.rng.bool().then(|| self.value()),
                value: self.rng.bool().then(|| self.value()),
            }),
            "resolve request" => Action::ResolveRequest(vec![self.rng.u8(..12)]),
            "decide" => Action::Decide(Decide {
                scope: String::new(),
                name: self.pick(&["p", "q"]).into(),
                commit: self.rng.bool(),
            }),
            "create keyspace" => Action::CreateKeyspace(self.keyspace()),
            "grant access" => Action::GrantAccess(self.grant()),
            "revoke grant" => Action::RevokeGrant(self.grant()),
            "replace owner" => {
                let [old, new] = [(); 2].map(|()| vec![self.rng.u8(..8); 16]);
                Action::ReplaceOwner(ReplaceOwner { old, new })
            }
            "set audit rule" => {
                let Grant { keyspace, prefix, .. } = self.grant().grant;
                Action::SetAuditRule(AuditRule { level: self.rng.i32(0..3), keyspace, prefix })
            }
            "trim audit" => Action::TrimAudit(self.rng.u64(..200)),
            "note" => {
                Action::Note(Note { needs_owner: self.rng.bool(), ..Note::of(event("note", "")) })
            }
            "note refusals" => {
                let record = Record { origin: self.origin(), events: vec![event("refused", "")] };
                Action::NoteRefusals(Refusals { records: vec![record] })
            }
            "revoke access" => Action::RevokeAccess(self.client().0.into()),
            _ => return None,
        })
    }

    fn grant(&mut self) -> GrantAccess {
        GrantAccess {
            client: self.client().0.into(),
            label: self.pick(&["", "label"]).into(),
            grant: Grant {
                right: self.pick(&[Right::Read, Right::Append, Right::Write, Right::Admin]).into(),
                keyspace: self.pick(&[None, Some("a"), Some(".etcd")]).map(String::from),
                prefix: self.key()[..self.rng.usize(..2)].into(),
            },
        }
    }

    /// Most times are behind the trail's last id, so that a store which loses count of that shows.
    fn origin(&mut self) -> Origin {
        let actor = Actor { client: self.client().to_string(), ..Actor::default() };
        Origin { time_micros: self.rng.u64(..100), actor }
    }

    /// Runs a transaction on the leader, up to just before its end.
    fn transaction(&mut self, leader: &Machine, principal: Principal) -> Option<Transaction> {
        let view = leader.view(principal).unwrap();
        let tx = begin(leader, self.rng.bool());
        tx.get(self.key()).ok()?;
        if self.rng.bool() {
            tx.range(self.range().into_bounds()).try_for_each(|entry| entry.map(drop)).ok()?;
        }
        tx.write(&view.batch("", self.operations()).ok()?).ok()?;
        Some(tx)
    }

    fn operations(&mut self) -> Vec<Operation> {
        let count = self.rng.usize(..5);
        let operation = |_| {
            let change = match self.rng.u8(..8) {
                0 => Change::DeleteRange(self.range()),
                1 => Change::Delete(self.key()),
                _ => Change::Put(Entry { key: self.key(), value: self.value() }),
            };
            Operation { keyspace: self.keyspace(), change: Some(change) }
        };
        (0..count).map(operation).collect()
    }

    fn etcd(&mut self, kind: &str, leader: &Machine) -> etcd::Command {
        let history = leader.history().ok();
        let State { revision, compacted, .. } = history.as_ref().map_or(State::NEW, |it| it.state);
        let action = match kind {
            "start" => etcd::Action::Start(if self.rng.u8(..8) == 0 { revision + 1000 } else { 0 }),
            "put" => etcd::Action::Put(self.put()),
            "delete range" => etcd::Action::DeleteRange(self.delete()),
            "txn" => etcd::Action::Txn(self.txn(revision, 2).encode_to_vec()),
            "large txn" => etcd::Action::Txn(self.large_txn(revision).encode_to_vec()),
            "compact" => etcd::Action::Compact(revision + 1 - self.rng.i64(0..8)),
            "grant lease" => {
                let ttl = self.rng.i64(2..1000);
                etcd::Action::GrantLease(GrantLease { id: self.lease(), ttl })
            }
            "revoke lease" => etcd::Action::RevokeLease(self.lease()),
            "expire lease" => {
                let first = history.and_then(|it| it.reader().lease_after(0).unwrap());
                let (id, granted_at) = first.map_or((1, 0), |(id, lease)| (id, lease.granted_at));
                // Half of these are for an earlier lease of the same id.
                let granted_at = granted_at.saturating_sub(self.rng.u64(..2));
                etcd::Action::ExpireLease(ExpireLease { id, granted_at })
            }
            "discard" => etcd::Action::Discard(compacted),
            "clean" => etcd::Action::Clean(self.pick(&[10 << 10, 2 << 20])),
            "configure" => etcd::Action::Configure(Settings {
                max_txn_ops: self.pick(&[None, Some(1), Some(2)]),
                ..Settings::default()
            }),
            "alarm" => {
                let up = history.and_then(|it| it.config.alarms.first().copied());
                let new = AlarmMember { member_id: 1, alarm: self.rng.i32(1..3) };
                match self.rng.u8(..6) {
                    0 => etcd::Action::RaiseAlarm(new),
                    _ => etcd::Action::ClearAlarm(up.unwrap_or(new)),
                }
            }
            "auth" => etcd::Action::Auth(AuthCommand { change: Some(self.auth_change()) }),
            _ => panic!("no such kind of command: {kind}"),
        };
        let login = (self.rng.u8(..4) == 0).then(|| Login { name: self.name(), stamp: None });
        etcd::Command {
            reply_room: self.pick(&[100, 100_000, u64::MAX]),
            action: Some(action),
            login,
        }
    }

    fn name(&mut self) -> String {
        self.pick(&["root", "root", "other"]).into()
    }

    fn auth_change(&mut self) -> AuthChange {
        let (name, role) = (self.name(), self.name());
        match self.rng.u8(..12) {
            0..3 => AuthChange::AddUser(Password { name, hash: None }),
            3..6 => AuthChange::GrantRole(AuthUserGrantRoleRequest { user: name, role }),
            6..8 => AuthChange::Enable(vec![self.rng.u8(..); 32]),
            8 => AuthChange::AddRole(role),
            9 => {
                let perm = Permission { perm_type: 2, key: self.key(), range_end: vec![0] };
                AuthChange::GrantPermission(AuthRoleGrantPermissionRequest {
                    name,
                    perm: Some(perm),
                })
            }
            10 => AuthChange::DeleteUser(name),
            _ => AuthChange::Disable(()),
        }
    }

    fn put(&mut self) -> PutRequest {
        PutRequest {
            key: self.key(),
            value: self.value(),
            lease: if self.rng.u8(..3) == 0 { self.lease() } else { 0 },
            prev_kv: self.rng.bool(),
            ..Default::default()
        }
    }

    fn delete(&mut self) -> DeleteRangeRequest {
        let range_end = self.pick(&[&[][..], &[0], &[2], &[5]]).into();
        DeleteRangeRequest { key: self.key(), range_end, prev_kv: self.rng.bool() }
    }

    fn etcd_range(&mut self, revision: i64) -> RangeRequest {
        let revision = self.pick(&[0, 0, revision, revision - 3]);
        RangeRequest { key: vec![0], range_end: self.key(), revision, ..Default::default() }
    }

    fn txn(&mut self, revision: i64, depth: u8) -> TxnRequest {
        let compare = Compare {
            result: self.pick(&[CompareResult::Equal, CompareResult::Greater]).into(),
            target: CompareTarget::Version.into(),
            key: self.key(),
            operand: Some(Operand::Version(self.rng.i64(0..2))),
            ..Default::default()
        };
        let [success, failure] = [(); 2].map(|()| {
            let count = self.rng.usize(..4);
            let request = |_| match self.rng.u8(..6) {
                0 => Request::RequestDeleteRange(self.delete()),
                1 => Request::RequestRange(self.etcd_range(revision)),
                2 if depth > 0 => Request::RequestTxn(self.txn(revision, depth - 1)),
                _ => Request::RequestPut(self.put()),
            };
            (0..count).map(request).map(operation).collect()
        });
        TxnRequest { compare: vec![compare], success, failure }
    }

    /// The follower commits this in several pieces, and the leader in one. Its last step may fail.
    fn large_txn(&mut self, revision: i64) -> TxnRequest {
        let first = self.rng.u8(..6);
        let lease = self.pick(&[0, 0, 1]);
        let put = |second| {
            let key = vec![first, second];
            Request::RequestPut(PutRequest {
                key,
                value: vec![second; 1000],
                lease,
                ..Default::default()
            })
        };
        let last = Request::RequestRange(self.etcd_range(revision));
        let success = (0..120).map(put).chain([last]).map(operation).collect();
        TxnRequest { success, ..Default::default() }
    }

    fn keyspace(&mut self) -> String {
        self.pick(&["", "", "", "a", "b", "c"]).into()
    }

    fn key(&mut self) -> Vec<u8> {
        vec![self.rng.u8(..6), self.rng.u8(..3)]
    }

    fn range(&mut self) -> KeyRange {
        let start = self.key();
        let end = (self.rng.u8(..8) > 0).then(|| vec![start[0] + self.rng.u8(..2), 2]);
        KeyRange { start, end, exclude_start: self.rng.bool(), include_end: self.rng.bool() }
    }

    fn value(&mut self) -> Vec<u8> {
        vec![self.rng.u8(..2); self.pick(&[0, 1, 3000])]
    }

    fn request_id(&mut self) -> Option<Vec<u8>> {
        self.rng.bool().then(|| vec![self.rng.u8(..12)])
    }

    fn client(&mut self) -> ClientId {
        ClientId([self.rng.u8(..2); 16])
    }

    fn lease(&mut self) -> i64 {
        self.rng.i64(1..4)
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())]
    }
}

fn begin(leader: &Machine, is_pessimistic: bool) -> Transaction {
    let options = TransactionOptions::default().lock_timeout(Duration::ZERO);
    leader.db().begin(options.pessimistic(is_pessimistic)).unwrap()
}

fn operation(request: Request) -> RequestOp {
    RequestOp { request: Some(request) }
}
