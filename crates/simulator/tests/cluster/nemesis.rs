//! The hosts, and what they do to their machines and to the network.

use simulator::{Fault, Files, Host};

use crate::member::MemberId;
use crate::world::{TICK, World};

/// What the hosts do to disks.
#[derive(Debug, Clone, Copy, PartialEq, PartialOrd)]
pub enum Disks {
    /// They may fail and fill up, but keep all that was synced.
    Honest,
    /// They may also be replaced by empty ones.
    Wiped,
    /// They may also be rolled back, edited and cloned.
    Hostile,
}

pub struct Nemesis {
    pub disks: Disks,
    /// If this is set, only that machine's process and disk are harmed, so a majority stays up.
    pub victim: Option<MemberId>,
    /// The machines that are not clones come first in the world's list.
    originals: usize,
    copies: Vec<(MemberId, Files)>,
    host: Host,
}

impl Nemesis {
    pub fn new(world: &World, disks: Disks) -> Self {
        let originals = world.members.len();
        Self { disks, victim: None, originals, copies: Vec::new(), host: Host::default() }
    }

    /// Does one thing, to the network or to some machine.
    pub fn strike(&mut self, world: &mut World) {
        let any = world.rng.usize(..self.originals);
        // Most of what can go wrong has to do with the leader.
        let any =
            world.leader().filter(|it| *it < self.originals && world.rng.bool()).unwrap_or(any);
        let victim = self.victim.unwrap_or(any);
        match world.rng.u8(..20) {
            0..6 => disturb_network(world, any),
            6..9 => disturb_time(world, any),
            9..11 => self.copy(world, victim),
            11..13 => fail_disk(world, victim),
            13..17 => self.restart(world, victim),
            17 if self.disks == Disks::Hostile => self.clone_machine(world, victim),
            18 if self.disks == Disks::Hostile && self.victim.is_none() => self.edit(world, victim),
            _ => {
                let cuts_power = world.rng.bool();
                world.kill(victim, cuts_power);
            }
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
        let old: Vec<_> = self.copies.iter().filter(|(of, _)| *of == member).collect();
        let files = match world.rng.u8(..8) {
            0 if self.disks >= Disks::Wiped => Some(("wipe", Files::new())),
            1..4 if self.disks == Disks::Hostile => {
                world.rng.choice(old).map(|(_, files)| ("roll back", files.clone()))
            }
            4 if self.disks == Disks::Hostile => self.edited(world, member).map(|it| ("edit", it)),
            _ => None,
        };
        if let Some((what, files)) = files.filter(|_| self.victim.is_none_or(|it| it == member)) {
            world.trace(format_args!("{what} {member}"));
            world.members[member].set_files(files, &mut world.rng);
        }
        world.start(member);
    }

    /// Ends all faults and all clones. Each machine that is off is started on the disk that it has.
    pub fn stop(&self, world: &mut World) {
        world.trace(format_args!("the faults stop"));
        world.network.mend();
        for member in 0..world.members.len() {
            world.members[member].disk.mend();
            if member >= self.originals {
                world.kill(member, false);
                continue;
            }
            world.network.routes.insert(world.members[member].address.clone(), member);
            if world.members[member].process.is_none() {
                world.start(member);
            }
            let process = world.process(member);
            process.tick = TICK;
            process.paused_until = 0;
            process.log.stalled_until = 0;
            process.store.stalled_until = 0;
        }
    }

    fn restart(&mut self, world: &mut World, member: MemberId) {
        let cuts_power = world.rng.bool();
        world.kill(member, cuts_power);
        self.start(world, member);
    }

    fn copy(&mut self, world: &World, member: MemberId) {
        if self.disks == Disks::Hostile {
            let files = world.members[member].disk.files();
            self.host.watch(&world.members[member].disk);
            self.host.remember(files.clone());
            self.copies.push((member, files));
        }
    }

    fn edited(&mut self, world: &mut World, member: MemberId) -> Option<Files> {
        self.copy(world, member);
        let mut files = world.members[member].disk.files();
        let logs: Vec<_> = files.keys().filter(|name| name.ends_with(".raft")).cloned().collect();
        match world.rng.choice(logs).filter(|_| world.rng.bool()) {
            Some(log) => {
                let bytes = files.get_mut(&log).filter(|bytes| !bytes.is_empty())?;
                let at = world.rng.usize(..bytes.len());
                match world.rng.u8(..3) {
                    0 => bytes[at] ^= 1,
                    1 => bytes.truncate(at),
                    _ => drop(files.remove(&log)),
                }
                Some(files)
            }
            None => (!files.is_empty()).then(|| self.host.edit(&files, &mut world.rng).0),
        }
    }

    /// Edits the files under a process that has them open.
    fn edit(&mut self, world: &mut World, member: MemberId) {
        if let Some(files) = self.edited(world, member) {
            world.trace(format_args!("edit {member} while it runs"));
            world.members[member].disk.replace(files);
        }
    }

    /// Starts a second process on a copy of the disk, or sends the slot's messages to another one.
    fn clone_machine(&mut self, world: &mut World, member: MemberId) {
        let address = world.members[member].address.clone();
        let is_twin = |id: &MemberId| world.members[*id].address == address;
        let twins: Vec<_> = (0..world.members.len()).filter(is_twin).collect();
        let mut target = world.rng.choice(twins.iter().copied()).unwrap();
        if world.members[target].process.is_none() || twins.len() == 1 {
            target = twins.get(1).copied().unwrap_or_else(|| world.add_machine(&address));
            world.kill(target, false);
            let files = world.members[member].disk.files();
            world.members[target].set_files(files, &mut world.rng);
            world.members[target].keys = world.members[member].keys.clone();
            world.start(target);
        }
        world.trace(format_args!("{address} leads to {target}"));
        world.network.routes.insert(address, target);
    }
}

fn disturb_network(world: &mut World, member: MemberId) {
    world.network.disturb(member, world.members.len(), &mut world.rng);
    world.trace(format_args!("{:?}, cuts {:?}", world.network.weather, world.network.cuts));
}

fn disturb_time(world: &mut World, member: MemberId) {
    let until = world.now + world.rng.u64(..40 * TICK);
    let kind = world.rng.u8(..5);
    world.trace(format_args!("disturb the time of {member} in way {kind}, until {until}"));
    let Some(process) = &mut world.members[member].process else { return };
    match kind {
        0 => process.paused_until = until,
        1 => process.log.stalled_until = until,
        2 => process.store.stalled_until = until,
        _ => process.tick = [TICK / 5, TICK / 2, 3 * TICK, 30 * TICK][world.rng.usize(..4)],
    }
}

fn fail_disk(world: &mut World, member: MemberId) {
    let faults = [Fault::Crash, Fault::Crash, Fault::WriteError, Fault::ReadError, Fault::Full];
    let (fault, calls) = (faults[world.rng.usize(..5)], world.rng.u64(..40));
    world.trace(format_args!("{fault:?} on {member} after {calls} calls"));
    world.members[member].disk.mend();
    world.members[member].disk.plan(fault, calls);
}
