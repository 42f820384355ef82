//! The network between members, which their hosts own.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;

use crate::member::{MemberId, Message};

/// No message is on its way for longer than this.
pub const LONGEST_DELAY: u64 = 4096;

#[derive(Clone)]
pub struct Packet {
    pub from: MemberId,
    pub to: MemberId,
    pub message: Message,
}

/// How often, in a hundred, each thing happens to a message.
#[derive(Debug, Default, Clone, Copy)]
pub struct Weather {
    pub lost: u8,
    pub repeated: u8,
    /// A late message is overtaken by others, for up to several elections.
    pub late: u8,
}

type Trap = Box<dyn Fn(&Packet) -> bool>;

#[derive(Default)]
pub struct Network {
    pub weather: Weather,
    /// The machine that gets what is sent to each address.
    pub routes: BTreeMap<String, MemberId>,
    /// Nothing passes from the first machine of a pair to the second.
    pub cuts: BTreeSet<(MemberId, MemberId)>,
    /// The messages that any of these picks are kept in `held`, for a script to deliver or not.
    pub traps: Vec<Trap>,
    pub held: Vec<Packet>,
    /// When the last punctual message on each link arrives. Those stay in order.
    arrivals: BTreeMap<(MemberId, MemberId), u64>,
}

impl Network {
    /// Returns the times at which `packet` arrives, if it ever does.
    pub fn send(&mut self, packet: &Packet, now: u64, rng: &mut Rng) -> Vec<u64> {
        let link = (packet.from, packet.to);
        if self.traps.iter().any(|trap| trap(packet)) {
            self.held.push(packet.clone());
            return Vec::new();
        }
        if self.cuts.contains(&link) || rng.u8(..100) < self.weather.lost {
            return Vec::new();
        }
        let late = |rng: &mut Rng| {
            let longest = LONGEST_DELAY >> rng.u32(..10);
            now + rng.u64(1..longest)
        };
        let mut times = Vec::new();
        if rng.u8(..100) < self.weather.late {
            times.push(late(rng));
        } else {
            let last = self.arrivals.entry(link).or_default();
            *last = (now + rng.u64(1..6)).max(*last);
            times.push(*last);
        }
        if rng.u8(..100) < self.weather.repeated {
            times.push(late(rng));
        }
        times
    }

    /// Cuts `member` off from all `count` machines, both ways.
    pub fn isolate(&mut self, member: MemberId, count: usize) {
        for other in (0..count).filter(|other| *other != member) {
            self.cuts.extend([(member, other), (other, member)]);
        }
    }

    /// Does something to the links of `member`, or to all among `count` machines.
    pub fn disturb(&mut self, member: MemberId, count: usize, rng: &mut Rng) {
        let other = rng.usize(..count);
        match rng.u8(..8) {
            0..3 => {
                self.cuts.clear();
                self.isolate(member, count);
            }
            3 => self.cuts.extend((0..count).map(|other| (other, member))),
            4 => drop(self.cuts.insert((member, other))),
            5 => {
                let mut share = || [0, 3, 25][rng.usize(..3)];
                self.weather = Weather { lost: share(), repeated: share(), late: share() };
            }
            _ => self.mend(),
        }
    }

    /// From now on, holds back each message that `trap` picks by its sender, recipient and kind.
    pub fn hold(&mut self, trap: impl Fn(MemberId, MemberId, &str) -> bool + 'static) {
        self.traps.push(Box::new(move |it| trap(it.from, it.to, &it.message.kind())));
    }

    pub fn mend(&mut self) {
        self.weather = Weather::default();
        self.cuts.clear();
        self.traps.clear();
    }
}
