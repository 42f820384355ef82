//! The members that a command names. They are asked all at once, so a silent one delays no other.

use std::time::{Duration, Instant};

use sealstone_client::cluster::{Link, Slot};
use sealstone_client::{ConnectOptions, Error, Reason};
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::sighting::{Sighting, at, may_pass};
use crate::args::AnyHeartbeat;
use crate::failure::{Failure, Result};

const POLL_EVERY: Duration = Duration::from_millis(100);

/// When to stop trying. A call that is under way runs to its own limit.
#[derive(Clone, Copy)]
pub struct Deadline {
    start: Instant,
    limit: Duration,
}

impl Deadline {
    pub fn after(limit: Duration) -> Self {
        Self { start: Instant::now(), limit }
    }

    /// The same limit, from now on.
    pub fn renewed(self) -> Self {
        Self::after(self.limit)
    }

    /// Makes a `call` to `link` that does no harm if it is made twice, until it is answered.
    pub async fn insist<T>(
        self,
        link: &Link,
        call: impl AsyncFn() -> sealstone_client::Result<T>,
    ) -> Result<T> {
        loop {
            match call().await {
                Err(error) if may_pass(&error) && self.allows_another_try().await => {}
                answer => return answer.map_err(|error| at(link, error)),
            }
        }
    }

    /// Pauses, and says whether there is time for another try.
    pub async fn allows_another_try(self) -> bool {
        let has_time = self.start.elapsed() < self.limit;
        if has_time {
            sleep(POLL_EVERY).await;
        }
        has_time
    }
}

#[derive(Clone)]
pub struct Members {
    links: Vec<Link>,
    options: ConnectOptions,
    /// What `--expect` names.
    pub expected: Option<AnyHeartbeat>,
}

impl Members {
    pub fn new(
        list: &str,
        options: ConnectOptions,
        expected: Option<AnyHeartbeat>,
    ) -> Result<Self> {
        Ok(Self { links: Link::to_each(list, &options)?, options, expected })
    }

    /// Another member, which is reached with the same certificates.
    pub fn other(&self, url: &str) -> Result<Self> {
        Self::new(url, self.options.clone(), None)
    }

    pub fn only<'a>(&self, some: impl IntoIterator<Item = &'a Sighting>) -> Self {
        Self { links: some.into_iter().map(|it| it.link.clone()).collect(), ..self.clone() }
    }

    /// Asks each member about itself. Only a refusal that no waiting would mend is a failure.
    pub async fn look(&self) -> Result<Vec<Sighting>> {
        let calls = self.links.iter().map(|link| tokio::spawn(Sighting::of(link.clone())));
        let mut seen = Vec::new();
        for call in Vec::from_iter(calls) {
            let sighting = call.await.map_err(Failure::other_error)?;
            if sighting.answer.as_ref().is_err_and(|error| !may_pass(error)) {
                sighting.member()?;
            }
            seen.push(sighting);
        }
        Ok(seen)
    }

    /// Whether the endpoints are a single server's. Of several, each must say so, since the silent
    /// ones could be a cluster from which the others have been removed.
    pub async fn are_one_server(&self) -> bool {
        let calls = self.links.iter().cloned().map(Sighting::of);
        let is_no_member = |error: &Error| self.links.len() == 1 || !may_pass(error);
        let seen = JoinSet::from_iter(calls).join_all().await;
        seen.iter().all(|it| it.answer.as_ref().is_err_and(is_no_member))
    }

    /// Looks until `is_enough` or the deadline, and returns what it has seen last.
    pub async fn look_until(
        &self,
        deadline: Deadline,
        is_enough: impl Fn(&[Sighting]) -> bool,
    ) -> Result<Vec<Sighting>> {
        loop {
            let seen = self.look().await?;
            if is_enough(&seen) || !deadline.allows_another_try().await {
                return Ok(seen);
            }
        }
    }

    /// Waits until each member has said what its directory holds.
    pub async fn wait_until_known(&self, deadline: Deadline) -> Result<Vec<Sighting>> {
        let seen = self.look_until(deadline, |seen| seen.iter().all(Sighting::is_known)).await?;
        let silent: Vec<_> = seen.iter().filter(|it| !it.is_known()).collect();
        if !silent.is_empty() {
            return Err(complaint(silent, &[], "not every member has answered"));
        }
        Ok(seen)
    }

    pub async fn wait_until_ready(&self, deadline: Deadline) -> Result<()> {
        self.wait_until_ready_in(&[], deadline).await
    }

    /// Does the same for members that are known to be among `slots`.
    pub async fn wait_until_ready_in(&self, slots: &[Slot], deadline: Deadline) -> Result<()> {
        let seen = self.look_until(deadline, |seen| seen.iter().all(Sighting::is_ready)).await?;
        let slots = best_informed(&seen).map_or(slots, Sighting::slots);
        let late: Vec<_> = seen.iter().filter(|it| !it.is_ready()).collect();
        if !late.is_empty() {
            return Err(complaint(late, slots, "not every member is ready"));
        }
        Ok(())
    }

    /// Waits until some member has a quorum, and has checked `--expect`. Its list of slots is then at
    /// least as new as this command.
    pub async fn find_cluster(&self, deadline: Deadline) -> Result<Vec<Sighting>> {
        let has_leader = |seen: &[Sighting]| seen.iter().any(Sighting::knows_leader);
        let seen = self.look_until(deadline, has_leader).await?;
        if !has_leader(&seen) {
            return Err(complaint(&seen, &[], "no member that was named has a leader"));
        }
        let insiders = self.only(seen.iter().filter(|it| it.knows_leader()));
        insiders.check_quorum().await?;
        insiders.look().await
    }

    /// Returns the first heartbeat that a member gives, or the first verdict against `expected`.
    pub async fn heartbeat(&self, expected: Vec<String>) -> Result<String> {
        let mut calls = JoinSet::new();
        for link in self.links.iter().cloned() {
            let expected = expected.clone();
            calls.spawn(async move { (link.heartbeat(expected).await, link) });
        }
        let mut telling = Failure::other("no member was asked");
        while let Some(call) = calls.join_next().await {
            match call.map_err(Failure::other_error)? {
                (Ok(heartbeat), _) => return Ok(heartbeat),
                (Err(error), link) if !may_pass(&error) => return Err(at(&link, error)),
                (Err(_), _) if telling.reason() == Some(Reason::NoQuorum) => {}
                (Err(error), link) => telling = at(&link, error),
            }
        }
        Err(telling)
    }

    /// Fails unless one of the members has a quorum, and the cluster satisfies any `--expect`.
    pub async fn check_quorum(&self) -> Result<()> {
        self.heartbeat(self.expected.iter().map(ToString::to_string).collect()).await.map(drop)
    }

    /// Holds the cluster to `--expect`, if that was given. This needs a quorum.
    pub async fn check_expected(&self) -> Result<()> {
        if self.expected.is_some() { self.check_quorum().await } else { Ok(()) }
    }
}

/// The first member that knows of a leader, or else the first that has a replica.
pub fn best_informed(seen: &[Sighting]) -> Option<&Sighting> {
    let with_leader = seen.iter().find(|it| it.knows_leader());
    with_leader.or_else(|| seen.iter().find(|it| it.replica().is_some()))
}

/// The same, of members that have just been seen in a cluster.
pub fn insider(seen: &[Sighting]) -> Result<&Sighting> {
    best_informed(seen).ok_or_else(|| Failure::other("the members have stopped answering"))
}

/// A failure with a line for each member that says why it is not ready.
pub fn complaint<'a>(
    members: impl IntoIterator<Item = &'a Sighting>,
    slots: &[Slot],
    headline: &str,
) -> Failure {
    let lines = members.into_iter().map(|it| format!("  {}", it.why_not_ready(slots)));
    lines.fold(Failure::other(format_args!("{headline}:")), Failure::with_note)
}
