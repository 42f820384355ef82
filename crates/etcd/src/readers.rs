//! The threads that read. Waking one costs more than reading a cached key, so reads of single keys
//! are gathered and run on one thread together.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rpc::{Party, Pool, Quota};
use tokio::sync::oneshot;
use tokio::task::{spawn, spawn_blocking, yield_now};

/// Reads of one key have threads of their own, so that they never wait for a list.
const KEY_READERS: Quota = Quota::new("reading threads", 12, 4).with_owner(1);
const RANGE_READERS: Quota = Quota::new("listing threads", 6, 4).with_owner(1);
/// Hashing a password is slow on purpose, so a flood of logins must not take the other threads.
const HASHERS: Quota = Quota::new("threads for passwords", 1, 1);
/// The most threads of the runtime's blocking pool that etcd's API uses.
pub const READERS: usize = KEY_READERS.most() + RANGE_READERS.most() + HASHERS.most();
/// Gathered reads that have taken longer than this are waiting for storage. Those that are left
/// then get a thread each.
const QUICK: Duration = Duration::from_micros(500);

type Read = Box<dyn FnOnce() + Send>;

/// How much a read may have to look at.
#[derive(Clone, Copy)]
pub(crate) enum Breadth {
    /// The newest version of one key.
    OneKey,
    /// Any number of keys or changes.
    Range,
}

pub(crate) struct Readers {
    for_keys: Pool,
    for_ranges: Pool,
    for_passwords: Pool,
    gathered: Mutex<Vec<(Party, Read)>>,
}

impl Readers {
    pub fn new() -> Arc<Self> {
        Arc::new(Self {
            for_keys: Pool::new(KEY_READERS),
            for_ranges: Pool::new(RANGE_READERS),
            for_passwords: Pool::new(HASHERS),
            gathered: Mutex::default(),
        })
    }

    /// Returns once `read` is sure to run. That of a range first waits for its party's turn.
    pub async fn start(self: &Arc<Self>, party: Party, breadth: Breadth, read: Read) {
        match breadth {
            Breadth::OneKey => self.gather(party, read),
            Breadth::Range => run(&self.for_ranges, party, read).await,
        }
    }

    /// Runs `work` on a thread for passwords. Returns `None` if it panics.
    pub async fn hash<T: Send + 'static>(
        &self,
        party: Party,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Option<T> {
        let (reply, replied) = oneshot::channel();
        run(&self.for_passwords, party, move || drop(reply.send(work()))).await;
        replied.await.ok()
    }

    /// Starts the read of one key with all others that arrive before the runtime has nothing else
    /// to do.
    fn gather(self: &Arc<Self>, party: Party, read: Read) {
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
            let readers = Readers::new();
            let both = Arc::new(Barrier::new(2));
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
