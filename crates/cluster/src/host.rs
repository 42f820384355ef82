//! What the shards' tasks run on: the server's runtime, and the links to the peers.

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use shards::{Message, Runtime};
use tokio::runtime::Handle;

use crate::net::Links;

pub(crate) struct Host {
    runtime: Handle,
    /// They are absent once the member has stopped.
    links: Mutex<Option<Links>>,
}

impl Host {
    /// This must be called within a runtime.
    pub fn new(links: Links) -> Self {
        Self { runtime: Handle::current(), links: Mutex::new(Some(links)) }
    }

    /// Ends the connections to the peers, and drops all further messages.
    pub fn disconnect(&self) {
        self.links.lock().take();
    }
}

impl Runtime for Host {
    fn spawn(&self, task: BoxFuture<'static, ()>) {
        self.runtime.spawn(task);
    }

    fn run(&self, work: Box<dyn FnOnce() + Send>) {
        self.runtime.spawn_blocking(work);
    }

    fn send(&self, message: Message) {
        if let Some(links) = &mut *self.links.lock() {
            links.send(message, &self.runtime);
        }
    }

    fn time_micros(&self) -> u64 {
        time_micros()
    }
}

/// The microseconds since 1970, by the host's clock.
pub fn time_micros() -> u64 {
    let since = std::time::UNIX_EPOCH.elapsed().unwrap_or_default();
    since.as_micros().try_into().unwrap_or(u64::MAX)
}
