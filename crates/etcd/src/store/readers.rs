//! The threads that read. Waking one costs more than reading a cached key, so such reads share a trip.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::task::{spawn, spawn_blocking, yield_now};

use crate::READERS;

/// Reads that take longer together are waiting for storage, and the rest get a thread each.
const QUICK: Duration = Duration::from_micros(500);

pub(super) type Read = Box<dyn FnOnce() + Send>;

pub(super) struct Readers {
    threads: Arc<Semaphore>,
    gathered: Mutex<Vec<Read>>,
}

impl Readers {
    pub fn new() -> Arc<Self> {
        Arc::new(Self { threads: Arc::new(Semaphore::new(READERS)), gathered: Mutex::default() })
    }

    /// Starts `read` with all others that arrive before the runtime has nothing else to do.
    pub fn gather(self: &Arc<Self>, read: Read) {
        let mut gathered = self.gathered.lock();
        gathered.push(read);
        if gathered.len() == 1 {
            let readers = self.clone();
            spawn(async move {
                yield_now().await;
                let reads = std::mem::take(&mut *readers.gathered.lock());
                readers.start(reads);
            });
        }
    }

    pub fn start(self: &Arc<Self>, reads: Vec<Read>) {
        let readers = self.clone();
        spawn(async move {
            let turn = readers.threads.clone().acquire_owned().await;
            spawn_blocking(move || {
                let (_turn, mut reads, start) = (turn, reads.into_iter(), Instant::now());
                while let Some(read) = reads.next() {
                    read();
                    if start.elapsed() > QUICK {
                        return reads.for_each(|read| readers.start(vec![read]));
                    }
                }
            });
        });
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;

    use super::*;

    #[test]
    fn after_a_slow_read_the_rest_run_side_by_side() {
        tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(async {
            let (readers, both) = (Readers::new(), Arc::new(Barrier::new(2)));
            let (done, mut leaders) = tokio::sync::mpsc::unbounded_channel();
            readers.gather(Box::new(|| std::thread::sleep(2 * QUICK)));
            for (both, done) in [(both.clone(), done.clone()), (both, done)] {
                readers.gather(Box::new(move || done.send(both.wait().is_leader()).unwrap()));
            }
            assert_ne!(leaders.recv().await.unwrap(), leaders.recv().await.unwrap());
        });
    }
}
