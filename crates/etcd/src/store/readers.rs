//! The threads that read. Waking one costs more than reading a cached key, so such reads share a trip.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rpc::{Party, Pool, Quota};
use tokio::task::{spawn, spawn_blocking, yield_now};

/// Reads of one key have threads of their own, so that they never wait for a list.
pub(crate) const KEY_READERS: Quota = Quota::new("reading threads", 12, 4).with_owner(1);
pub(crate) const RANGE_READERS: Quota = Quota::new("listing threads", 6, 4).with_owner(1);
/// Reads that take longer together are waiting for storage, and the rest get a thread each.
const QUICK: Duration = Duration::from_micros(500);

pub(super) type Read = Box<dyn FnOnce() + Send>;

pub(super) struct Readers {
    for_keys: Pool,
    for_ranges: Pool,
    gathered: Mutex<Vec<(Party, Read)>>,
}

impl Readers {
    pub fn new() -> Arc<Self> {
        Arc::new(Self {
            for_keys: Pool::new(KEY_READERS),
            for_ranges: Pool::new(RANGE_READERS),
            gathered: Mutex::default(),
        })
    }

    /// Starts a read of any length once it is the party's turn.
    pub async fn start(&self, party: Party, read: Read) {
        run(&self.for_ranges, party, read).await;
    }

    /// Starts the read of one key with all others that arrive before the runtime has nothing else
    /// to do.
    pub fn gather(self: &Arc<Self>, party: Party, read: Read) {
        let mut gathered = self.gathered.lock();
        gathered.push((party, read));
        if gathered.len() == 1 {
            let readers = self.clone();
            spawn(async move {
                yield_now().await;
                let reads = std::mem::take(&mut *readers.gathered.lock());
                let threads = readers.for_keys.clone();
                run(&threads, Party::Server, move || readers.read_while_quick(reads)).await;
            });
        }
    }

    fn read_while_quick(&self, reads: Vec<(Party, Read)>) {
        let start = Instant::now();
        let mut reads = reads.into_iter();
        while start.elapsed() <= QUICK
            && let Some((_, read)) = reads.next()
        {
            read();
        }
        for (party, read) in reads {
            let threads = self.for_keys.clone();
            spawn(async move { run(&threads, party, read).await });
        }
    }
}

async fn run(threads: &Pool, party: Party, read: impl FnOnce() + Send + 'static) {
    let turn = threads.wait_for_one(party).await;
    spawn_blocking(move || {
        read();
        drop(turn);
    });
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
            readers.gather(Party::Owner, Box::new(|| std::thread::sleep(2 * QUICK)));
            for (both, done) in [(both.clone(), done.clone()), (both, done)] {
                readers.gather(
                    Party::Owner,
                    Box::new(move || done.send(both.wait().is_leader()).unwrap()),
                );
            }
            assert_ne!(leaders.recv().await.unwrap(), leaders.recv().await.unwrap());
        });
    }
}
