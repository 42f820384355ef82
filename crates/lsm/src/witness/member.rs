//! Talking to one witness, on a thread of its own so that a slow one holds no round up.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use super::Witness;
use super::record::{Codec, Record, Request};
use crate::{Error, Result};

/// How long a witness is left alone after a failure.
pub(crate) const PAUSE: Duration = Duration::from_millis(100);
/// A request tries this many swaps. An honest register changes under a request only while another
/// opener races for it.
const MAX_SWAPS: usize = 8;

/// What the register holds after a request, or what is wrong with the witness.
pub(super) type Reply = std::result::Result<Option<Record>, String>;

#[derive(Clone)]
pub(super) struct Job {
    pub(super) request: Request,
    pub(super) deadline: Instant,
    pub(super) replies: mpsc::Sender<(usize, Reply)>,
}

pub(super) struct Link {
    pub(super) number: usize,
    pub(super) url: String,
    pub(super) register: String,
    pub(super) codec: Codec,
    pub(super) witness: Box<dyn Witness>,
    /// What the register last held. It is only a guess, which saves a read before a swap.
    pub(super) last_seen: Option<Vec<u8>>,
}

impl Link {
    fn ask(&mut self, request: &Request, deadline: Instant) -> Reply {
        let left = || deadline.saturating_duration_since(Instant::now());
        // A witness's error text ends up on terminals and in logs, so it is shortened and stripped
        // of control characters.
        let trouble = |cause: std::io::Error| {
            cause.to_string().chars().filter(|c| !c.is_control()).take(200).collect::<String>()
        };
        let is_to_be_replaced = |bytes: &Vec<u8>| {
            self.codec.decode(bytes).is_ok_and(|held| request.replacement(Some(&held)).is_some())
        };
        let mut seen = match self.last_seen.take().filter(is_to_be_replaced) {
            Some(guess) => Some(guess),
            None => self.witness.read(&self.register, left()).map_err(trouble)?,
        };
        for _ in 0..MAX_SWAPS {
            let held = seen.as_ref().map(|bytes| self.codec.decode(bytes)).transpose()?;
            let Some(new) = request.replacement(held.as_ref()) else {
                self.last_seen = seen;
                return Ok(held);
            };
            let new = self.codec.encode(&new);
            let after =
                self.witness.compare_and_swap(&self.register, seen.as_deref(), &new, left());
            seen = after.map_err(trouble)?;
        }
        Err("does not keep what it is given".into())
    }
}

/// A handle to one witness. Its thread ends when this is dropped and its call returns.
pub(super) struct Member {
    shared: Arc<Shared>,
    /// The link to the witness, if it has no thread and is called on the sender's.
    inline: Option<Mutex<Link>>,
}

#[derive(Default)]
struct Shared {
    mailbox: Mutex<Mailbox>,
    changed: Condvar,
    in_trouble: AtomicBool,
}

/// The next job for a witness's thread. A newer job replaces an older one, whose round is over.
#[derive(Default)]
struct Mailbox {
    job: Option<Job>,
    closed: bool,
}

impl Member {
    pub(super) fn start(link: Link, inline: bool) -> Result<Self> {
        let shared = Arc::<Shared>::default();
        if inline {
            return Ok(Self { shared, inline: Some(Mutex::new(link)) });
        }
        let worker = Arc::clone(&shared);
        let thread = thread::Builder::new().name("lsm-witness-link".into());
        thread
            .spawn(move || worker.work(link))
            .map_err(|cause| Error::io("start", "a thread", cause))?;
        Ok(Self { shared, inline: None })
    }

    pub(super) fn send(&self, job: Job) {
        match &self.inline {
            Some(link) => _ = self.shared.run(&mut link.lock(), &job),
            None => {
                self.shared.mailbox.lock().job = Some(job);
                self.shared.changed.notify_one();
            }
        }
    }

    /// Whether the witness failed or refused the last heartbeat that was sent to it.
    pub(super) fn is_in_trouble(&self) -> bool {
        self.shared.in_trouble.load(Relaxed)
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        self.shared.mailbox.lock().closed = true;
        self.shared.changed.notify_one();
    }
}

impl Shared {
    fn work(&self, mut link: Link) {
        loop {
            let mut mailbox = self.mailbox.lock();
            self.changed.wait_while(&mut mailbox, |it| it.job.is_none() && !it.closed);
            let Some(job) = mailbox.job.take() else { return };
            drop(mailbox);
            if Instant::now() < job.deadline && self.run(&mut link, &job) {
                let mut mailbox = self.mailbox.lock();
                self.changed.wait_while_for(&mut mailbox, |it| !it.closed, PAUSE);
                if mailbox.closed {
                    return;
                }
                mailbox.job.get_or_insert(job);
            }
        }
    }

    /// Runs `job`, sends its reply, and says whether it failed.
    fn run(&self, link: &mut Link, job: &Job) -> bool {
        let reply = link.ask(&job.request, job.deadline);
        if let Request::Publish(..) = job.request {
            self.note(&link.url, trouble(&job.request, &reply));
        }
        let failed = reply.is_err();
        let _ = job.replies.send((link.number, reply));
        failed
    }

    fn note(&self, witness: &str, trouble: Option<&str>) {
        match (self.in_trouble.swap(trouble.is_some(), Relaxed), trouble) {
            (false, Some(trouble)) => tracing::warn!(witness, trouble, "a witness has failed"),
            (true, None) => tracing::info!(witness, "a witness is back"),
            _ => {}
        }
    }
}

/// Why `reply` does not grant `request`.
pub(super) fn trouble<'a>(request: &Request, reply: &'a Reply) -> Option<&'a str> {
    match reply {
        Ok(Some(held)) if request.is_granted_by(held) => None,
        Ok(Some(_)) => Some("was claimed by another instance"),
        Ok(None) => Some("has no register for this store"),
        Err(trouble) => Some(trouble),
    }
}
