//! Witnesses that may lie, behind a network that loses and delays.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use lsm::witness::{Address, Witness};
use parking_lot::Mutex;

use crate::{Process, has_marker};

/// A witness's URL, and the name of a register.
type Place = (String, String);

/// Every witness, by whatever URL it is asked for. Clones share them.
#[derive(Clone)]
pub struct Network(Arc<Mutex<State>>);

struct State {
    rng: Rng,
    registers: BTreeMap<Place, Vec<u8>>,
    /// All that was ever sent to each witness. A liar chooses from it.
    sent: BTreeMap<String, Vec<Vec<u8>>>,
    delayed: Vec<Swap>,
    loss_percent: u8,
    liars: Vec<String>,
    down: Vec<String>,
    hanging: Vec<String>,
}

struct Swap {
    place: Place,
    expected: Option<Vec<u8>>,
    new: Vec<u8>,
}

struct Connection {
    network: Network,
    process: Process,
    url: String,
}

impl Network {
    /// Honest, empty witnesses, on a network that loses nothing.
    pub fn new(seed: u64) -> Self {
        Self(Arc::new(Mutex::new(State {
            rng: Rng::with_seed(seed),
            registers: BTreeMap::new(),
            sent: BTreeMap::new(),
            delayed: Vec::new(),
            loss_percent: 0,
            liars: Vec::new(),
            down: Vec::new(),
            hanging: Vec::new(),
        })))
    }

    /// Makes this share of calls fail. Each loses its request or its reply, or its request arrives
    /// much later.
    pub fn lose(&self, percent: u8) {
        self.0.lock().loss_percent = percent;
    }

    /// From now on this witness replays old records, claims to be empty, and fakes success.
    pub fn corrupt(&self, url: &str) {
        self.0.lock().liars.push(url.into());
    }

    /// Makes these witnesses, and no others, unreachable.
    pub fn cut_off(&self, urls: &[&str]) {
        self.0.lock().down = urls.iter().map(|&url| url.into()).collect();
    }

    /// Has these witnesses, and no others, answer reads and claims but take no new heartbeat.
    pub fn hang_on_heartbeats(&self, urls: &[&str]) {
        self.0.lock().hanging = urls.iter().map(|&url| url.into()).collect();
    }

    /// Puts `bytes` into this register at every witness that has it.
    pub fn overwrite(&self, register: &str, bytes: &[u8]) {
        for (_, held) in self.0.lock().registers.iter_mut().filter(|it| it.0.1 == register) {
            *held = bytes.into();
        }
    }

    /// Has a witness lose its data.
    pub fn wipe(&self, url: &str) {
        self.0.lock().registers.retain(|place, _| place.0 != url);
    }

    /// Returns the connector with which `process` reaches the witnesses.
    pub fn connector(
        &self,
        process: &Process,
    ) -> impl Fn(&Address) -> io::Result<Box<dyn Witness>> + Send + Sync + use<> {
        let network = self.clone();
        let process = process.clone();
        move |address| {
            let network = network.clone();
            let process = process.clone();
            Ok(Box::new(Connection { network, process, url: address.url().into() }))
        }
    }
}

impl Swap {
    /// Whether the record's heartbeat is of the term that holds the register.
    fn publishes(&self) -> bool {
        let fields: Vec<_> = self.new.split(|&byte| byte == b' ').collect();
        fields.get(2) == fields.get(4)
    }
}

impl State {
    fn apply(&mut self, Swap { place, expected, new }: Swap) {
        if self.registers.get(&place) == expected.as_ref() {
            self.registers.insert(place, new);
        }
    }

    fn answer(&mut self, place: &Place, swap: Option<Swap>) -> io::Result<Option<Vec<u8>>> {
        let lost = || Err(io::ErrorKind::TimedOut.into());
        if !self.delayed.is_empty() && self.rng.usize(..8) == 0 {
            let late = self.delayed.swap_remove(self.rng.usize(..self.delayed.len()));
            self.apply(late);
        }
        let hangs = self.hanging.contains(&place.0) && swap.as_ref().is_some_and(Swap::publishes);
        if hangs || self.down.contains(&place.0) {
            return lost();
        }
        if self.liars.contains(&place.0) {
            return match self.rng.usize(..8) {
                0 => Ok(None),
                1 => Ok(Some(b"sw1 0 18446744073709551615 00 00".to_vec())),
                2 => lost(),
                3..7 if swap.is_some() => Ok(swap.map(|swap| swap.new)),
                _ => Ok(self.sent.get(&place.0).and_then(|sent| self.rng.choice(sent).cloned())),
            };
        }
        let is_lost = self.rng.u8(..100) < self.loss_percent;
        match (swap, self.rng.usize(..3)) {
            (Some(swap), 0) if is_lost => self.delayed.push(swap),
            (_, 1) if is_lost => {}
            (swap, _) => swap.into_iter().for_each(|swap| self.apply(swap)),
        }
        if is_lost { lost() } else { Ok(self.registers.get(place).cloned()) }
    }
}

impl Connection {
    fn call(&self, place: Place, swap: Option<Swap>) -> io::Result<Option<Vec<u8>>> {
        self.process.call()?;
        let answer = self.network.0.lock().answer(&place, swap);
        // The reply counts as a second call, so the process may be paused or killed before it
        // arrives.
        self.process.call().and(answer)
    }
}

impl Witness for Connection {
    fn read(&mut self, register: &str, _: Duration) -> io::Result<Option<Vec<u8>>> {
        self.call((self.url.clone(), register.into()), None)
    }

    fn compare_and_swap(
        &mut self,
        register: &str,
        expected: Option<&[u8]>,
        new: &[u8],
        _: Duration,
    ) -> io::Result<Option<Vec<u8>>> {
        assert!(!has_marker(new) && !has_marker(register.as_bytes()), "a secret reached a witness");
        let place = (self.url.clone(), register.to_owned());
        if !self.process.is_dead() {
            self.network.0.lock().sent.entry(self.url.clone()).or_default().push(new.into());
        }
        self.call(
            place.clone(),
            Some(Swap { place, expected: expected.map(Vec::from), new: new.into() }),
        )
    }
}
