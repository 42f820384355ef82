//! What happens between two steps of a transaction or a scan.

use machine::command::{Action, Write};
use sealstone_proto::v1::{KeyRange, Operation, Reason, operation::Change};
use shards::{Query, TransactionOptions};

use super::{Stage, X, Y, transfer};
use crate::clients::owners_call;
use crate::member::MemberId;
use crate::plans::{Plan, Transfer};
use crate::{data, seeds};

const LOCKING: TransactionOptions =
    TransactionOptions { is_pessimistic: true, is_fresh: true, lock_ticks: None };

impl Stage {
    fn write(&mut self, member: MemberId, action: Action) {
        self.world
            .call(
                member,
                |shards| async move { owners_call(&shards).write(action).await.map(drop) },
            )
            .unwrap();
    }

    /// A transaction that has locked `account`.
    fn lock(&mut self, account: u8) -> shards::Transaction {
        self.world.call(self.third, |shards| async move {
            let mut transaction = owners_call(&shards).begin(LOCKING).await.unwrap();
            transaction.get(String::new(), data::key(account), true).await.unwrap();
            transaction
        })
    }
}

#[test]
fn a_step_from_before_a_restart_finds_no_session_of_another() {
    seeds::each_as_is(2, |seed| {
        let mut stage = Stage::new(seed, None);
        let (shard, leader) = stage.x;
        let restart = |stage: &mut Stage| {
            stage.world.kill(leader, false);
            stage.world.start(leader);
            stage.world.come_to_rest();
            let holder = stage.world.leader(shard).unwrap();
            let hand_over = move |group: &mut replication::Group| {
                group.hand_to(&crate::member::address(leader))
            };
            stage.world.process(holder).shards.groups().get(shard).unwrap().tell(hand_over);
            assert!(stage.world.run_until(20, |world| world.leader(shard) == Some(leader)));
            stage.lock(X)
        };
        let (mut old, _new) = (restart(&mut stage), restart(&mut stage));
        let step = stage.world.call(stage.third, |_| async move {
            old.get(String::new(), data::key(X), false).await
        });
        assert_eq!(step.unwrap_err().reason(), Reason::Conflict);
    });
}

#[test]
fn a_part_is_finished_though_a_keyspace_that_it_only_names_is_dropped() {
    seeds::each_as_is(2, |seed| {
        let mut stage = Stage::new(seed, None);
        let (third, (_, leader)) = (stage.third, stage.x);
        stage.write(third, Action::CreateKeyspace("a".into()));
        let nothing = Some(Change::DeleteRange(KeyRange::new(b"k".to_vec()..b"k".to_vec())));
        let mut operations =
            Vec::from(data::MIRRORS.map(|account| data::put(data::mirror(account), vec![1])));
        operations.push(Operation { keyspace: "a".into(), change: nothing });
        let write = Action::Write(Write { operations, ..Write::default() });
        stage
            .world
            .spawn(third, |shards| async move { owners_call(&shards).write(write).await.is_ok() });
        stage.hold_call(third, leader, "Forward");
        stage.write(leader, Action::DropKeyspace("a".into()));
        stage.finish();
    });
}

#[test]
fn a_scan_is_not_cut_short_by_a_keyspace_that_is_made_again() {
    seeds::each_as_is(2, |seed| {
        let mut stage = Stage::new(seed, None);
        let (third, name) = (stage.third, || String::from("other"));
        stage.write(third, Action::CreateKeyspace(name()));
        stage.world.split(machine::shard::Place::new("other", b"m"));
        let operations = ["a", "z"].map(|key| data::put(key.into(), Vec::new())).into();
        stage.write(third, Action::Write(Write { keyspace: name(), operations, request_id: None }));
        let query = Query { keyspace: name(), ..Query::default() };
        let (_, rest) = stage
            .world
            .call(third, |shards| async move { owners_call(&shards).scan(query, true).await })
            .unwrap();
        stage.write(third, Action::DropKeyspace(name()));
        stage.write(third, Action::CreateKeyspace(name()));
        match stage.world.call(third, |_| rest.unwrap().next_page()) {
            Ok((page, _)) => assert_eq!(page.entries.len(), 1),
            Err(error) => assert_eq!(error.reason(), Reason::NoSuchKeyspace),
        }
    });
}

/// A write makes the scan start again under locks, of which an idle transaction has one.
#[test]
fn a_scan_across_shards_passes_an_idle_transactions_lock() {
    seeds::each_as_is(2, |seed| {
        let mut stage = Stage::new(seed, None);
        let (third, (_, leader)) = (stage.third, stage.y);
        let idle = stage.lock(Y);
        let scan = stage.begin(third, Plan::Scan(0..data::ACCOUNTS, false, None));
        stage.hold_call(leader, third, "MsgReadIndexResp");
        assert!(stage.run(stage.x.1, Plan::Transfer(Transfer::of(&[X], &[X]))));
        stage.world.release();
        assert!(stage.clients.wait(&mut stage.world, scan));
        drop(idle);
        assert!(stage.run(third, transfer()));
        stage.finish();
    });
}
