//! Fresh reads, on leaders that have been replaced without knowing it.

use replication::Rule;

use super::{A, B, C, holds_only_with};
use crate::data;
use crate::world::World;

/// Has B commit the write, while A hears nothing and its clock stands still.
fn depose_a(world: &mut World) {
    world.network.traps.clear();
    world.process(A).is_clock_stopped = true;
    world.isolate(A);
    let held = world.network.held.len();
    world.elect(B);
    world.network.held.truncate(held);
    world.write_w(B);
}

/// Begins a read at A, delivers what was held back, and checks that the read is not answered stale.
fn read_at_a(world: &mut World) {
    let read = world.ask(A, |group| group.read());
    world.run(1);
    world.release();
    world.run(1);
    if world.reply(read).is_some_and(|reply| reply.answer.is_ok()) {
        let lists = data::read_lists(world.members[A].machine().unwrap()).unwrap();
        assert_eq!(lists[&0], [super::W]);
    }
}

#[test]
fn a_leader_whose_clock_has_stopped_gives_no_stale_read() {
    holds_only_with(Rule::ReadIndex, |world| {
        world.init(3);
        depose_a(world);
        read_at_a(world);
    });
}

#[test]
fn a_followers_round_is_not_taken_for_the_leaders_round_of_the_same_number() {
    holds_only_with(Rule::ReadContexts, |world| {
        world.init(3);
        world.network.hold(|from, _, kind| from == C && kind == "MsgReadIndex");
        world.ask(C, |group| group.read());
        assert!(world.run_until(1, |world| !world.network.held.is_empty()));
        world.network.hold(|from, _, kind| from == C && kind == "MsgHeartbeatResponse");
        world.read(A).unwrap();
        world.run(1);
        depose_a(world);
        read_at_a(world);
    });
}

#[test]
fn a_round_that_arrives_twice_releases_no_later_read() {
    holds_only_with(Rule::ReadOnce, |world| {
        world.init(3);
        world.network.hold(|from, _, kind| from == C && kind == "MsgReadIndex");
        let read = world.ask(C, |group| group.read());
        assert!(world.run_until(1, |world| !world.network.held.is_empty()));
        world.deliver(world.network.held[0].clone());
        world.network.hold(|from, _, kind| from == C && kind == "MsgHeartbeatResponse");
        world.wait(read).answer.unwrap();
        world.run(1);
        depose_a(world);
        read_at_a(world);
    });
}

#[test]
fn a_leader_that_commits_its_own_removal_answers_no_read_alone() {
    holds_only_with(Rule::StopWhenRemoved, |world| {
        world.elect_a_before_its_removal_commits();
        assert!(
            world.run_until(50, |world| world.status(B).replica.unwrap().membership.slots.len()
                == 1)
        );
        world.network.held.clear();
        depose_a(world);
        read_at_a(world);
    });
}
