//! The hosts, and what they do to their machines and to the network.

use replication::shard_of_file;
use simulator::{Fault, Files};

use crate::audit;
use crate::member::MemberId;
use crate::world::{TICK, World};

#[derive(Default)]
pub struct Nemesis {
    /// If this is set, only that machine's process and disk are harmed, so a majority stays up. Its
    /// disk may then be wiped, rolled back and edited. Other disks keep all that was synced.
    pub victim: Option<MemberId>,
    /// Whether the victim has been started on another disk than its own.
    pub has_lied: bool,
    copies: Vec<(MemberId, Files)>,
}

impl Nemesis {
    /// Does one thing, to the network or to some machine.
    pub fn strike(&mut self, world: &mut World) {
        let count = world.members.len();
        let any = world.rng.usize(..count);
        let (victim, cuts_power) = (self.victim.unwrap_or(any), world.rng.bool());
        match world.rng.u8(..20) {
            0..6 => {
                world.network.disturb(any, count, &mut world.rng);
                world.trace(format_args!(
                    "{:?}, cuts {:?}",
                    world.network.weather, world.network.cuts
                ));
            }
            6..9 => disturb_time(world, any),
            9..12 => self.copies.push((victim, world.members[victim].disk.files())),
            12..15 => fail_disk(world, victim),
            15..19 => {
                world.kill(victim, cuts_power);
                self.start(world, victim);
            }
            _ => world.kill(victim, cuts_power),
        }
    }

    /// Cuts the power of all machines, at once or soon after each other.
    pub fn black_out(&mut self, world: &mut World) {
        for member in 0..world.members.len() {
            world.kill(member, true);
            let pause = world.rng.u64(..10);
            world.run_to(world.now + pause);
        }
    }

    /// Starts a machine that is off, perhaps on another disk.
    pub fn start(&mut self, world: &mut World, member: MemberId) {
        let may_lie = self.victim == Some(member) && !has_split_thinly();
        if let Some(files) = may_lie.then(|| self.other_files(world, member)).flatten() {
            world.members[member].set_files(files, &mut world.rng);
            self.has_lied = true;
        }
        world.start(member);
    }

    fn other_files(&self, world: &mut World, member: MemberId) -> Option<Files> {
        let own = Vec::from_iter(self.copies.iter().filter(|(of, _)| *of == member));
        let old = world.rng.choice(own).map(|(_, files)| files.clone()).unwrap_or_default();
        let mut files = world.members[member].disk.files();
        let name = world.rng.choice(files.keys())?.clone();
        let is_in_group = |other: &String| shard_of_file(other) == shard_of_file(&name);
        let kind = world.rng.u8(..8);
        world.trace(format_args!("change the disk of {member} in way {kind}, at {name}"));
        match kind {
            0 => files.clear(),
            1 | 2 => files = old,
            // One group alone is rolled back.
            3 | 4 => {
                files.retain(|other, _| !is_in_group(other));
                files.extend(old.into_iter().filter(|(other, _)| is_in_group(other)));
            }
            5 if name.ends_with(".sst") || name.ends_with(".raft") => {
                let bytes = files.get_mut(&name).filter(|bytes| !bytes.is_empty())?;
                let at = world.rng.usize(..bytes.len());
                bytes[at] ^= 1;
            }
            _ => return None,
        }
        Some(files)
    }

    /// Ends all faults. Each machine that is off is started on the disk that it has.
    pub fn stop(&self, world: &mut World) {
        world.trace(format_args!("the faults stop"));
        world.network.mend();
        for member in 0..world.members.len() {
            world.members[member].disk.mend();
            if world.members[member].process.is_none() {
                world.start(member);
            }
            let process = world.process(member);
            (process.tick, process.paused_until, process.stalled_until) = (TICK, 0, 0);
        }
    }
}

/// Whether a shard has been born with a voter missing. It may then have lost its majority to the
/// failure of one more machine.
pub fn has_split_thinly() -> bool {
    audit::log().contains("splitting a shard without all its voters")
}

fn disturb_time(world: &mut World, member: MemberId) {
    let (until, kind) = (world.now + world.rng.u64(..40 * TICK), world.rng.u8(..3));
    world.trace(format_args!("disturb the time of {member} in way {kind}, until {until}"));
    let Some(process) = &mut world.members[member].process else { return };
    match kind {
        0 => process.paused_until = until,
        1 => process.stalled_until = until,
        _ => process.tick = [TICK / 5, TICK / 2, 3 * TICK, 30 * TICK][world.rng.usize(..4)],
    }
}

fn fail_disk(world: &mut World, member: MemberId) {
    let faults = [Fault::Crash, Fault::Crash, Fault::WriteError, Fault::ReadError, Fault::Full];
    let (fault, calls) = (faults[world.rng.usize(..5)], world.rng.u64(..80));
    world.trace(format_args!("{fault:?} on {member} after {calls} calls"));
    world.members[member].disk.mend();
    world.members[member].disk.plan(fault, calls);
}
