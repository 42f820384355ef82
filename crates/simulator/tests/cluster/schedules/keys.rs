//! Rotating the root key.

use std::sync::Arc;

use lsm::{Db, ErrorKind, Options};
use replication::{Error, Keys, Refusal};
use simulator::{Fault, Files, Platform};

use super::{A, ALL, B, C, holds};
use crate::member::{MemberId, both_keys, new_key, root_key};
use crate::world::World;
use crate::{audit, data, seeds};

/// Makes a cluster whose members keep long logs, and have accepted the new key.
fn init_with_both_keys(world: &mut World) {
    world.members.iter_mut().for_each(|member| member.settings.retained_bytes = 1 << 20);
    world.init(3);
    world.write_much(A, 2);
    world.write_w(A);
    ALL.into_iter().for_each(|member| set_keys(world, member, both_keys(false)).unwrap());
}

/// Gives `keys` to the member's process, and to its later ones.
fn set_keys(world: &mut World, member: MemberId, keys: Keys) -> Result<(), Error> {
    world.members[member].keys = keys.clone();
    world.call(member, |group| group.set_keys(keys)).answer.map(drop)
}

/// Takes the last two steps, and checks that the new key alone then brings everything back.
fn finish(world: &mut World) {
    for keys in [both_keys(true), new_key().into()] {
        ALL.into_iter().for_each(|member| set_keys(world, member, keys.clone()).unwrap());
    }
    world.check_equal(&ALL);
    // Gramine cannot sync a removal, so there the power stays on until the host has done that.
    for member in world.members.iter().filter(|it| it.platform == Platform::Gramine) {
        member.disk.replace(member.disk.files());
    }
    world.black_out(&[]);
    for member in &world.members[..3] {
        assert!(!member.has_log_under(&root_key()));
        let options = Options::default().member().read_only(true);
        let refused = Db::open_in(Arc::new(member.disk.clone()), &root_key(), options).unwrap_err();
        assert_eq!(refused.kind(), ErrorKind::WrongKey);
    }
    world.black_out(&ALL);
    assert!(!world.recover(B, None, false).unwrap());
    world.heal(&ALL);
    assert!(world.has_w(C).unwrap());
    assert_eq!(ALL.map(|member| world.finding(member)), [None, None, None]);
}

#[test]
fn a_rotation_fails_no_write_and_keeps_replicas_equal_and_heartbeats_valid() {
    holds(|world| {
        init_with_both_keys(world);
        let (heartbeat, tenure) = (world.heartbeat(A), world.members[A].tenure());
        let snapshots = audit::log().matches("taking a snapshot").count();
        for member in ALL {
            let moving = world.ask(member, |group| group.set_keys(both_keys(true)));
            world.write_much(member, 3);
            world.wait(moving).answer.unwrap();
            world.check_equal(&ALL);
        }
        assert_eq!(world.members[A].tenure(), tenure);
        assert_eq!(audit::log().matches("taking a snapshot").count(), snapshots);
        finish(world);
        assert_eq!(world.status(C).prefix.unwrap().check(&heartbeat), Ok(()));
    });
}

#[test]
fn all_members_may_die_at_any_call_of_a_rotation() {
    seeds::each(2, |seed| {
        seeds::at_every_step(15, |step| {
            let world = &mut World::with_machines(seed, None, 3);
            init_with_both_keys(world);
            // Only A and B have this write, and the recovery is not shown the other of the two.
            world.isolate(C);
            world.run(35);
            world.write(A, &data::count(1)).unwrap();
            let victim = [A, B][seed as usize % 2];
            world.members[victim].disk.plan(Fault::Crash, step.into());
            let _ = set_keys(world, victim, both_keys(true));
            let has_crashed = world.members[victim].process.is_none();

            world.members.iter_mut().for_each(|member| member.keys = both_keys(true));
            world.black_out(&[victim, C]);
            assert!(!world.recover(C, None, false).unwrap());
            world.start(A + B - victim);
            world.heal(&ALL);
            finish(world);
            assert_eq!(data::times_counted(world.members[C].machine().unwrap(), 1), 1);
            has_crashed
        });
    });
}

#[test]
fn a_member_may_die_at_any_call_of_moving_its_store_at_its_start() {
    seeds::each(1, |seed| {
        seeds::at_every_step(20, |step| {
            let world = &mut World::with_machines(seed, None, 3);
            init_with_both_keys(world);
            world.black_out(&[]);
            world.members[A].keys = both_keys(true);
            world.members[A].disk.plan(Fault::Crash, step.into());
            world.start(A);
            let has_crashed = world.run_until(3, |world| world.members[A].process.is_none());
            world.black_out(&ALL);
            assert!(!world.recover(A, None, false).unwrap());
            world.heal(&ALL);
            let store = world.members[A].machine().unwrap().db();
            assert!(!store.needs_rotation_to(&new_key()).unwrap());
            assert!(world.has_w(A).unwrap() && world.finding(A).is_none());
            has_crashed
        });
    });
}

#[test]
fn entries_that_the_store_lacks_stay_under_the_old_key_and_no_recovery_passes_over_them() {
    holds(|world| {
        init_with_both_keys(world);
        // B has the entry, and never hears that it is committed.
        world.isolate(C);
        world.ask(A, |group| group.propose(&data::count(1)));
        world.network.hold(|from, _, kind| from == B && kind == "MsgAppendResponse");
        assert!(world.run_until(5, |world| !world.network.held.is_empty()));
        world.network.cuts.insert((A, B));
        world.release();
        world.run(1);
        assert_eq!(data::times_counted(world.members[A].machine().unwrap(), 1), 1);
        assert!(matches!(set_keys(world, B, both_keys(true)), Err(Error::Declined(_))));

        world.members[B].keys = new_key().into();
        world.black_out(&[B, C]);
        let refused = world.recover(C, None, false);
        assert!(matches!(refused, Err(Error::Recovery(Refusal::TooFewLogs))), "{refused:?}");
        world.members[B].keys = both_keys(true);
        world.black_out(&[B, C]);
        assert!(!world.recover(C, None, false).unwrap());
        world.heal(&[B, C]);
        assert_eq!(data::times_counted(world.members[C].machine().unwrap(), 1), 1);
    });
}

#[test]
fn a_snapshot_under_the_old_key_lands_under_the_new_one() {
    holds(|world| {
        world.members.iter_mut().for_each(|member| member.settings.retained_bytes = 0);
        world.init(3);
        world.write_w(A);
        world.isolate(C);
        world.run(40);
        world.write_much(A, 10);
        world.network.mend();
        world.network.hold(|_, _, kind| kind == "Push");
        assert!(world.run_until(30, |world| !world.network.held.is_empty()));
        let id = world.status(C).replica.unwrap().id;
        set_keys(world, C, both_keys(true)).unwrap();
        world.network.mend();
        world.check_equal(&ALL);
        assert_eq!(world.status(C).replica.unwrap().id, id);
        let store = world.members[C].machine().unwrap().db();
        assert!(!store.needs_rotation_to(&new_key()).unwrap());

        world.members[B].keys = both_keys(true);
        world.restart_on(B, Files::new());
        world.heal(&ALL);
        finish(world);
    });
}

#[test]
fn a_disk_from_before_the_rotation_waits_for_the_old_key() {
    holds(|world| {
        init_with_both_keys(world);
        let before = world.files(C);
        finish(world);
        world.restart_on(C, before.clone());
        world.run(30);
        let fault = world.status(C).disk_fault.and_then(machine::Error::kind);
        assert_eq!(fault, Some(ErrorKind::WrongKey));
        assert!(world.files(C) == before);
        assert!(matches!(set_keys(world, C, both_keys(true)), Err(Error::NoReplica)));
        world.restart(C);
        world.heal(&ALL);
        finish(world);
    });
}

#[test]
fn a_manifest_under_the_old_key_that_a_power_cut_brings_back_raises_no_alarm() {
    holds(|world| {
        world.members[C].keys = both_keys(false);
        world.init(3);
        world.write_w(A);
        world.check_equal(&ALL);
        let mut files = world.files(C);
        files.retain(|name, _| name.ends_with(".manifest"));
        world.call(C, |group| group.set_keys(both_keys(true)));
        world.members[C].machine().unwrap().db().rekey(|_| {}).unwrap();
        (0..20).for_each(|_| world.members[C].do_upkeep(&mut world.rng));

        files.extend(world.files(C));
        world.restart_on(C, files);
        world.heal(&ALL);
        assert_eq!(world.finding(C), None);
    });
}
