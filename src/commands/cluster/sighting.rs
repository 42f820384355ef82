//! What one endpoint has said about itself, or why it has said nothing.

use std::net::SocketAddr;

use sealstone_client::cluster::{Contents, Link, Member, Replica, Shard, Slot};
use sealstone_client::{Error, Reason};

use crate::failure::{Failure, Result, Status};
use crate::output::Escaped;

pub struct Sighting {
    pub link: Link,
    pub answer: sealstone_client::Result<Member>,
}

impl Sighting {
    pub async fn of(link: Link) -> Self {
        Self { answer: link.member().await, link }
    }

    pub fn url(&self) -> &str {
        self.link.url()
    }

    pub fn member(&self) -> Result<&Member> {
        self.answer.as_ref().map_err(|error| at(&self.link, error.clone()))
    }

    fn shards(&self) -> impl Iterator<Item = &Shard> {
        self.answer.iter().flat_map(|member| &member.shards)
    }

    /// Its replica of the first group, which has the list of members.
    pub fn replica(&self) -> Option<&Replica> {
        self.shards().next()?.replica.as_ref()
    }

    pub fn slots(&self) -> &[Slot] {
        self.replica().map_or(&[], |replica| &replica.slots)
    }

    /// Whether its first group has these `contents`.
    pub fn holds(&self, contents: Contents) -> bool {
        self.shards().take(1).any(|first| first.contents() == contents)
    }

    pub fn has_clusters_data(&self) -> bool {
        self.shards().any(|shard| shard.replica.is_some() || shard.contents() == Contents::Replica)
    }

    pub fn obstacle(&self) -> Option<&str> {
        self.shards().find_map(|shard| shard.obstacle.as_deref())
    }

    /// Whether it has read its directory, or has found that it cannot.
    pub fn is_known(&self) -> bool {
        let has_read = self.shards().next().is_some() && !self.holds(Contents::Unspecified);
        has_read || self.obstacle().is_some() || self.replica().is_some()
    }

    pub fn is_ready(&self) -> bool {
        self.answer.as_ref().is_ok_and(|member| member.ready)
    }

    pub fn knows_leader(&self) -> bool {
        self.replica().is_some_and(|replica| replica.leader.is_some())
    }

    /// Where its peers reach it. One that listens on every interface is taken to be reached at the
    /// host of its endpoint.
    pub fn peer_address(&self) -> Result<String> {
        let own = &self.member()?.peer_address;
        Ok(match own.parse::<SocketAddr>() {
            Ok(it) if it.ip().is_unspecified() => format!("{}:{}", self.link.host(), it.port()),
            _ => own.clone(),
        })
    }

    /// Whether it is at the address of one of these slots.
    pub fn is_among(&self, slots: &[Slot]) -> bool {
        self.peer_address().is_ok_and(|own| slots.iter().any(|slot| slot.peer_address == own))
    }

    /// Fails if the member's directory keeps it from founding a cluster, or from joining one.
    pub fn check_usable(&self) -> Result<()> {
        let url = self.url();
        if self.holds(Contents::Damaged) {
            let message = format!("the store of {url} has been tampered with; see its log");
            return Err(Failure::new(Status::Tampered, message));
        }
        let Some(obstacle) = self.obstacle() else { return Ok(()) };
        let status = if self.holds(Contents::WrongKey) { Status::WrongKey } else { Status::Other };
        Err(Failure::new(status, format!("{url} cannot be used: {}", Escaped(obstacle.as_bytes()))))
    }

    /// Says why the member is not ready, given the slots that other members know of.
    pub fn why_not_ready(&self, slots: &[Slot]) -> String {
        let why = match (&self.answer, self.obstacle()) {
            (Err(error), _) => return at(&self.link, error.clone()).message,
            (Ok(_), Some(obstacle)) => &Escaped(obstacle.as_bytes()).to_string(),
            _ if !self.is_known() => "it is still reading its directory",
            _ if self.shards().next().is_some_and(|first| first.ready) => {
                "it is not ready in all its shards; `cluster status` says more"
            }
            _ if self.knows_leader() => "it is still catching up",
            _ if self.replica().is_some() => "it has found no leader; `cluster status` says more",
            _ if self.is_among(slots) => {
                "no leader has reached it. That takes a running majority, a peer address that the \
                 others can reach, and one key for all: members with different keys never see each \
                 other"
            }
            _ if !slots.is_empty() => {
                "the cluster has no slot at its peer address; see `cluster add`"
            }
            _ if self.has_clusters_data() => {
                "no leader has reached it; if a majority has stopped, run `cluster recover`"
            }
            _ => "it is in no cluster yet, or no leader has reached it; see `cluster init`",
        };
        format!("{}: {why}", self.url())
    }
}

/// Whether a later try, or another member, may do better.
pub fn may_pass(error: &Error) -> bool {
    use Reason::{Busy, Closed, NoQuorum, OutcomeUnknown};
    matches!(error.reason(), None | Some(Busy | Closed | NoQuorum | OutcomeUnknown))
}

/// The failure of a call to `link`, with the endpoint's name.
pub fn at(link: &Link, error: Error) -> Failure {
    let mut failure = Failure::from(error);
    failure.message = format!("{}: {}", link.url(), failure.message);
    failure
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn an_unspecified_host_is_that_of_the_endpoint() {
        for (url, own, reached) in [
            ("http://localhost:1", "0.0.0.0:2", "localhost:2"),
            ("http://[::1]:1", "[::]:2", "[::1]:2"),
            ("http://localhost:1", "127.0.0.2:2", "127.0.0.2:2"),
        ] {
            let link = Link::to_each(url, &Default::default()).unwrap().remove(0);
            let answer = Ok(Member { peer_address: own.into(), ..Member::default() });
            assert_eq!(Sighting { link, answer }.peer_address().unwrap(), reached);
        }
    }
}
