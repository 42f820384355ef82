//! Asking all witnesses at once, and counting their replies.

use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use super::member::{Job, Link, Member, Reply, trouble};
use super::record::{Codec, Record, Request};
use crate::config::{Intent, Witnesses};
use crate::freshness::Published;
use crate::{Error, ErrorKind, Options, Result};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_TIMEOUT: Duration = Duration::from_secs(3600);

pub(crate) struct Quorum {
    pub(crate) set: Witnesses,
    members: Vec<Member>,
    timeout: Duration,
    /// Whether reads and claims wait for every witness. An open that accepts a loss needs that, to
    /// see the same heartbeat that a survey showed the owner.
    hears_all: bool,
    options: Options,
}

/// The replies to one request, in the order of the witnesses.
pub(super) struct Tally<'a> {
    quorum: &'a Quorum,
    request: Request,
    pub(super) replies: Vec<Reply>,
}

impl Quorum {
    pub(crate) fn connect(set: &Witnesses, options: &Options) -> Result<Self> {
        let connector = options.connector.as_ref().ok_or_else(|| {
            Error::invalid(
                "the key file names witnesses; say how to reach them with `Options::connector`",
            )
        })?;
        let timeout = options.witness_timeout.unwrap_or(DEFAULT_TIMEOUT);
        if timeout.is_zero() || timeout > MAX_TIMEOUT {
            return Err(Error::invalid(
                "the witness timeout must be above zero and at most an hour",
            ));
        }
        let mut members = Vec::new();
        for (number, address) in set.addresses().iter().enumerate() {
            let url = address.url().to_owned();
            let witness = connector.0(address).map_err(|cause| {
                Error::invalid(format!("cannot use the witness {url}: {cause}")).caused_by(cause)
            })?;
            let register = set.register();
            let codec = Codec::new(set, number);
            let link = Link { number, url, register, codec, witness, last_seen: None };
            members.push(Member::start(link, options.manual)?);
        }
        let hears_all = matches!(options.intent, Intent::AcceptLoss(_) | Intent::Restored(_));
        Ok(Self { set: set.clone(), members, timeout, hears_all, options: options.clone() })
    }

    /// Reaches another register in the same way.
    pub(crate) fn connect_to(&self, set: &Witnesses) -> Result<Arc<Self>> {
        Self::connect(set, &self.options).map(Arc::new)
    }

    /// Keeps asking until the replies are `enough`, all have answered, or the time is up.
    pub(super) fn ask(&self, request: Request, enough: impl Fn(&Tally<'_>) -> bool) -> Tally<'_> {
        let (sender, receiver) = mpsc::channel();
        let deadline = Instant::now() + self.timeout;
        let job = Job { request: request.clone(), deadline, replies: sender };
        self.members.iter().for_each(|member| member.send(job.clone()));
        drop(job);
        let replies = vec![Err("did not answer in time".into()); self.members.len()];
        let hears_all = self.hears_all && !matches!(request, Request::Publish(..));
        let mut tally = Tally { quorum: self, request, replies };
        while (hears_all || !enough(&tally))
            && let Some(left) = deadline.checked_duration_since(Instant::now())
            && let Ok((number, reply)) = receiver.recv_timeout(left)
        {
            tally.replies.get_mut(number).into_iter().for_each(|slot| *slot = reply.clone());
        }
        tally
    }

    pub(crate) fn in_trouble(&self) -> usize {
        self.members.iter().filter(|member| member.is_in_trouble()).count()
    }
}

impl Tally<'_> {
    fn records(&self) -> impl Iterator<Item = &Record> {
        self.replies.iter().flatten().flatten()
    }

    fn grants(&self) -> impl Iterator<Item = &Record> {
        self.records().filter(|record| self.request.is_granted_by(record))
    }

    pub(super) fn failures(&self) -> usize {
        self.replies.iter().filter(|reply| reply.is_err()).count()
    }

    /// How many witnesses must grant the request. A new register needs all of them, since one that
    /// is left out could never join.
    fn needed(&self) -> usize {
        match self.request {
            Request::Enroll(_) => self.replies.len(),
            _ => self.quorum.set.quorum(),
        }
    }

    pub(super) fn is_granted(&self) -> bool {
        self.grants().count() >= self.needed()
    }

    /// Whether the request can no longer be granted, whatever the remaining witnesses reply.
    pub(super) fn is_refused(&self) -> bool {
        self.grants().count() + self.failures() < self.needed()
    }

    pub(super) fn is_decided(&self) -> bool {
        self.is_granted() || self.is_refused()
    }

    /// Whether a quorum says that the store has moved on, so that every later claim learns of it.
    pub(super) fn is_retired(&self) -> bool {
        let published = self.records().filter_map(|record| record.published.as_ref());
        published.filter(|it| it.successor.is_some()).count() >= self.quorum.set.quorum()
    }

    /// Whether a witness refused because another opener got there first.
    pub(super) fn has_rival(&self) -> bool {
        self.records().count() > self.grants().count()
    }

    pub(super) fn highest_term(&self) -> u64 {
        self.records().map(|record| record.ballot.term).max().unwrap_or(0)
    }

    pub(super) fn newest(&self) -> Option<Published> {
        let published = self.grants().filter_map(|record| record.published.as_ref());
        published.max_by_key(|published| published.rank()).cloned()
    }

    /// The error for a request that too few witnesses granted, when no other opener is to blame.
    pub(super) fn shortfall(&self) -> Error {
        if !self.is_refused() {
            return self.unreachable();
        }
        let what = "too many witnesses have lost the store's register to rule out a rollback";
        Error::new(ErrorKind::RolledBack, format!("{what} ({})", self.troubles()))
    }

    pub(super) fn unreachable(&self) -> Error {
        Error::new(ErrorKind::NoQuorum, format!("too few witnesses answer ({})", self.troubles()))
    }

    fn troubles(&self) -> String {
        let addresses = self.quorum.set.addresses().iter();
        let troubles = addresses.zip(&self.replies).filter_map(|(address, reply)| {
            Some(format!("{}: {}", address.url(), trouble(&self.request, reply)?))
        });
        troubles.collect::<Vec<_>>().join("; ")
    }
}
