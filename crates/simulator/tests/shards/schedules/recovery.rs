//! Recovering a cluster whose hosts have all set its disks back, in whole or in part.

use replication::shard_of_file;
use sealstone_proto::v1::Reason;
use simulator::Files;

use super::{Stage, X, Y, transfer};
use crate::clients::owners_call;
use crate::plans::{Plan, Transfer};
use crate::world::World;
use crate::{data, seeds};

impl Stage {
    fn disks(&self) -> Vec<Files> {
        self.world.members.iter().map(|member| member.disk.files()).collect()
    }

    /// Restarts all members, with their `old` files in the place of those that are `picked`.
    fn set_back(&mut self, old: Vec<Files>, picked: impl Fn(Option<u64>) -> bool) {
        let world = &mut self.world;
        (0..3).for_each(|member| world.kill(member, false));
        for (member, old) in old.into_iter().enumerate() {
            let mut files = world.members[member].disk.files();
            files.retain(|name, _| !picked(shard_of_file(name)));
            files.extend(old.into_iter().filter(|(name, _)| picked(shard_of_file(name))));
            world.members[member].set_files(files, &mut world.rng);
            world.start(member);
        }
        world.run(10);
    }

    /// The recovery must be refused, and then succeed with a loss that the old heartbeat shows.
    fn accept_loss(&mut self) {
        let Self { world, clients, .. } = self;
        let heartbeat = clients.newest_heartbeats().remove(0);
        let refusal = world.recover(0, vec![heartbeat.clone()], false).unwrap_err();
        assert!(matches!(refusal.reason(), Reason::RolledBack | Reason::Forked), "{refusal:?}");
        assert!(world.recover(0, vec![heartbeat.clone()], true).unwrap());
        world.come_to_rest();
        world.check_stores();
        let verdict =
            world.call(1, |shards| async move { owners_call(&shards).expect(&heartbeat).await });
        assert_eq!(verdict.unwrap_err().reason(), Reason::Restored);
        assert!(clients.forget_heartbeats().run(world, 2, transfer()));
    }
}

#[test]
fn a_heartbeat_shows_that_one_shard_was_rolled_back_everywhere() {
    seeds::each_as_is(2, |seed| {
        let mut stage = Stage::new(seed, None);
        let (old, (shard, _)) = (stage.disks(), stage.x);
        assert!(stage.run(0, transfer()));
        stage.set_back(old, |group| group == Some(shard));
        stage.accept_loss();
    });
}

#[test]
fn the_keys_of_a_shard_that_is_gone_pass_to_its_neighbour() {
    seeds::each_as_is(4, |seed| {
        let mut stage = Stage::new(seed, None);
        let (shard, _) = [stage.x, stage.y][seed as usize % 2];
        stage.set_back(vec![Files::new(); 3], |group| group == Some(shard));
        stage.accept_loss();
    });
}

#[test]
fn a_parent_from_before_its_split_takes_no_keys_back() {
    seeds::each_as_is(2, |seed| {
        let mut stage = Stage::new(seed, None);
        let (old, (parent, _)) = (stage.disks(), stage.y);
        stage.world.split(data::place(Y));
        assert!(stage.run(0, Plan::Swap(Y)) && stage.run(0, Plan::Get(vec![X, Y])));
        stage.world.come_to_rest();
        let child = stage.world.shard_of(Y).0;
        stage.set_back(old, |group| group == Some(parent));
        // The shards do not fit each other, which shows even without a heartbeat.
        assert_eq!(
            stage.world.recover(0, Vec::new(), false).unwrap_err().reason(),
            Reason::RolledBack
        );
        assert!(stage.world.recover(0, Vec::new(), true).unwrap());
        stage.world.come_to_rest();
        stage.world.check_stores();
        assert_eq!(stage.world.shard_of(Y).0, child);
    });
}

#[test]
fn a_prepared_transaction_that_only_a_shard_still_has_is_rolled_back() {
    seeds::each_as_is(2, |seed| {
        let mut stage = Stage::new(seed, None);
        let (shard, leader) = stage.x;
        let prepared = Transfer { decision: Some(true), ..Transfer::of(&[X, Y], &[X, Y]) };
        let id = stage.begin(stage.third, Plan::Transfer(prepared));
        let has_it = |world: &World| {
            !world.members[leader].machine(shard).unwrap().db().prepared().unwrap().is_empty()
        };
        assert!(stage.world.run_until(20, has_it));
        let old = stage.disks();
        assert!(stage.clients.wait(&mut stage.world, id));
        stage.set_back(old, |group| group == Some(shard));
        stage.accept_loss();
    });
}

/// One voter has never run, so the old members have no majority of logs without the one that leaves.
#[test]
fn a_member_that_leaves_keeps_its_log_until_a_store_has_synced_that() {
    seeds::each_as_is(3, |seed| {
        let mut world = World::new(seed, None, 4);
        world.members.iter_mut().for_each(|member| member.settings.segment_bytes = 1 << 20);
        world.init(4);
        world.call(0, |shards| async move { shards.configure(Some(4), None).await }).unwrap();
        world.kill(1, false);
        world.run(20);
        world.split(data::place(0));
        let removal = world.begin_change(0, 3, false);
        world.wait(&removal).unwrap().unwrap();
        world.run(30);
        // Only a member hears that it may remove its files.
        world.call(0, |shards| async move { shards.configure(Some(3), None).await }).unwrap();
        world.begin_change(0, 3, true);
        let has_left = |world: &World| {
            world.members[3].disk.files().keys().all(|name| shard_of_file(name).is_none())
        };
        assert!(world.run_until(100, has_left));
        (0..4).for_each(|member| world.kill(member, true));
        (0..4).for_each(|member| world.start(member));
        world.run(10);
        assert!(!world.recover(0, Vec::new(), false).unwrap());
        world.come_to_rest();
    });
}
