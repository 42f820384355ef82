//! Background threads that serve several stores in turn.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use parking_lot::Mutex;

use crate::signal::Signal;

/// One store's background work of one kind. Each call takes one step of it.
pub(crate) type Duty = Box<dyn FnMut() -> Turn + Send>;

/// What has come of one call of a [`Duty`].
pub(crate) enum Turn {
    Worked,
    /// There is nothing to do until the store changes, or until this time has passed.
    Idle(Option<Duration>),
    Ended,
}

/// A thread for each kind of work. They are started when they are first needed, and end with this.
pub(crate) struct Crew {
    lanes: Mutex<BTreeMap<String, Arc<Lane>>>,
    signal: Arc<Signal>,
}

#[derive(Default)]
struct Lane {
    duties: Mutex<Vec<Hired>>,
    is_dismissed: AtomicBool,
}

/// A duty that a crew has taken on.
#[derive(Clone)]
pub(crate) struct Hired(Arc<Mutex<Option<Duty>>>);

impl Hired {
    /// Waits for any step that is under way, and lets no other follow.
    pub(crate) fn end(&self) {
        *self.0.lock() = None;
    }

    fn take_turn(&self) -> Turn {
        self.0.lock().as_mut().map_or(Turn::Ended, |duty| duty())
    }
}

impl Crew {
    /// The threads sleep until `signal` tells of a change.
    pub(crate) fn new(signal: Arc<Signal>) -> Self {
        Self { lanes: Mutex::default(), signal }
    }

    /// Gives `duty` to the thread with this `name`.
    pub(crate) fn hire(&self, name: String, duty: Duty) -> io::Result<Hired> {
        let mut lanes = self.lanes.lock();
        let lane = match lanes.entry(name.clone()) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                let (lane, signal) = (Arc::<Lane>::default(), Arc::clone(&self.signal));
                let own = Arc::clone(&lane);
                thread::Builder::new().name(name).spawn(move || own.serve(&signal))?;
                entry.insert(lane)
            }
        };
        let hired = Hired(Arc::new(Mutex::new(Some(duty))));
        lane.duties.lock().push(hired.clone());
        self.signal.notify();
        Ok(hired)
    }
}

impl Drop for Crew {
    fn drop(&mut self) {
        self.lanes.get_mut().values().for_each(|lane| lane.is_dismissed.store(true, Relaxed));
        self.signal.notify();
    }
}

impl Lane {
    fn serve(&self, signal: &Signal) {
        loop {
            let ticket = signal.ticket();
            if self.is_dismissed.load(Relaxed) {
                return;
            }
            let duties = self.duties.lock().clone();
            let mut pause = None;
            for duty in duties {
                match duty.take_turn() {
                    Turn::Worked => pause = Some(Duration::ZERO),
                    Turn::Idle(time) => pause = pause.into_iter().chain(time).min(),
                    Turn::Ended => self.duties.lock().retain(|it| !Arc::ptr_eq(&it.0, &duty.0)),
                }
            }
            signal.wait_at_most(ticket, pause);
        }
    }
}
