//! A member that comes back on a disk that is not what it left.

use replication::{Finding, Rule};
use simulator::Files;

use super::{A, ALL, B, C, flip, holds, holds_only_with};

/// Restarts the leader, and then a follower, each on what `edit` makes of its earlier and its last
/// files. Each must be healed, and must report what `is_expected`.
fn heals(edit: impl Fn(Files, Files) -> Files, is_expected: impl Fn(Option<Finding>) -> bool) {
    holds(|world| {
        world.verifies = true;
        world.members.iter_mut().for_each(|member| member.settings.retained_bytes = 20_000);
        world.init(3);
        world.write_w(A);
        for is_leader in [true, false] {
            let member = ALL.into_iter().find(|it| (world.leader() == Some(*it)) == is_leader);
            let member = member.unwrap();
            let earlier = world.files(member);
            world.write_much(member, 3);
            world.run(3);
            world.restart_on(member, edit(earlier, world.files(member)));
            world.heal(&ALL);
            assert!(is_expected(world.finding(member)), "{:?}", world.finding(member));
            assert!(world.has_w(member).unwrap());
            world.check_equal(&ALL);
        }
    });
}

fn is_tampering(finding: Option<Finding>) -> bool {
    matches!(finding, Some(Finding::Tampered(_)))
}

#[test]
fn a_killed_member_is_healed_and_accuses_no_one() {
    heals(|_, last| last, |finding| finding.is_none());
}

#[test]
fn a_wiped_member_is_healed_and_says_so() {
    heals(|_, _| Files::new(), |finding| finding == Some(Finding::Wiped));
}

#[test]
fn a_rolled_back_member_is_healed_and_says_so() {
    heals(|earlier, _| earlier, |finding| finding == Some(Finding::RolledBack));
}

#[test]
fn a_member_with_edited_tables_is_healed_and_says_so() {
    heals(|_, last| flip(last, ".sst"), is_tampering);
}

#[test]
fn a_member_with_an_edited_log_is_healed_and_says_so() {
    let edit = |_, mut last: Files| {
        let (_, oldest) = last.iter_mut().find(|(name, _)| name.ends_with(".raft")).unwrap();
        oldest[hashchain::HEADER_LEN + 30] ^= 1;
        last
    };
    heals(edit, is_tampering);
}

#[test]
fn a_damaged_header_does_not_hide_the_end_of_a_log() {
    let edit = |_, mut last: Files| {
        let (_, newest) = last.iter_mut().rfind(|(name, _)| name.ends_with(".raft")).unwrap();
        newest[30] ^= 1;
        last
    };
    heals(edit, is_tampering);
}

#[test]
fn a_stray_file_with_a_logs_name_keeps_no_member_out() {
    holds(|world| {
        world.members[C].settings.retained_bytes = 1 << 20;
        world.init(3);
        let mut files = world.files(C);
        let id = world.status(C).replica.unwrap().id;
        assert!(files.contains_key(&format!("{id:016x}-000001.raft")));
        files.insert(format!("{id:016x}-000000.raft"), Vec::new());
        world.restart_on(C, files);
        world.heal(&ALL);
    });
}

#[test]
fn a_member_with_a_damaged_store_and_no_log_is_healed() {
    let edit = |_, mut last: Files| {
        last.retain(|name, _| !name.ends_with(".raft"));
        flip(last, ".manifest")
    };
    heals(edit, is_tampering);
}

#[test]
fn a_host_cannot_pass_a_log_off_as_a_later_releases() {
    let edit = |_, mut last: Files| {
        let (_, log) = last.iter_mut().find(|(name, _)| name.ends_with(".raft")).unwrap();
        let (header, checksum) = log[..hashchain::HEADER_LEN].split_last_chunk_mut().unwrap();
        // The version follows eight bytes of magic.
        header[8] += 1;
        *checksum = xxhash_rust::xxh3::xxh3_64(header).to_le_bytes();
        last
    };
    heals(edit, is_tampering);
}

#[test]
fn a_leader_whose_log_is_edited_under_it_sends_none_of_that() {
    holds(|world| {
        world.members[A].settings.cache_bytes = 0;
        world.members[A].settings.retained_bytes = 1 << 20;
        world.init(3);
        world.isolate(C);
        world.write_w(A);
        world.write_much(A, 3);
        world.members[A].disk.replace(flip(world.files(A), ".raft"));
        world.network.mend();
        assert!(world.run_until(50, |world| is_tampering(world.finding(A))));
        world.heal(&ALL);
        assert!(world.has_w(C).unwrap());
        world.check_equal(&ALL);
    });
}

#[test]
fn a_member_that_is_rebuilt_does_not_vote_for_a_log_that_lacks_its_writes() {
    holds_only_with(Rule::FreshIds, |world| {
        world.init(3);
        world.network.cuts.extend([(A, C), (C, A)]);
        world.write_w(A);
        world.network.hold(|from, to, kind| (from, to) == (A, B) && kind.starts_with("Msg"));
        world.restart_on(B, Files::new());
        world.run(8);
        world.isolate(A);
        world.run(30);
        assert_ne!(world.has_w(C).ok(), Some(false));
    });
}

#[test]
fn a_member_keeps_its_old_log_until_its_swap_has_ended() {
    holds_only_with(Rule::KeepOldLogs, |world| {
        world.init(3);
        world.write_w(A);
        world.network.hold(|_, to, kind| to == B && kind == "MsgAppend");
        world.restart(B);
        assert!(world.run_until(20, |world| world.status(B).replica.is_some()));
        world.run(1);
        world.kill(A, false);
        world.network.mend();
        [B, C].into_iter().for_each(|member| world.restart(member));
        assert!(!world.recover(B, None, false).unwrap());
        assert!(world.has_w(B).unwrap());
    });
}

#[test]
fn of_a_member_and_its_clone_only_one_votes() {
    holds(|world| {
        world.init(3);
        let address = world.members[C].address.clone();
        let clone = world.add_machine(&address);
        world.restart_on(clone, world.files(C));
        world.network.routes.insert(address.clone(), clone);
        world.heal(&[A, B, clone]);
        world.write_w(clone);
        assert_eq!(world.status(A).replica.unwrap().membership.voters().count(), 3);
        assert!(world.read(C).is_err());

        // The first has not heard of its removal, and must give up its id to come back.
        world.network.routes.insert(address, C);
        world.heal(&ALL);
        assert!(world.has_w(C).unwrap());
    });
}
