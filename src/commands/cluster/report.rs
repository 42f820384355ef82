//! What `cluster status` shows, gathered from what the members say. All its text has been escaped.

use sealstone_client::cluster::{Contents, ListMembersResponse, Member, Replica, Shard, Slot};

use super::sighting::Sighting;
use crate::output::Escaped;

pub const CLUSTERS_DATA: &str = "a cluster's data";

#[derive(Default)]
pub struct Report {
    /// The cluster's id. Like the generation, it is known only to a running replica.
    pub cluster: Option<String>,
    pub generation: Option<u64>,
    pub shards: Vec<ShardReport>,
}

#[derive(Default)]
pub struct ShardReport {
    pub id: u64,
    pub term: Option<u64>,
    pub members: Vec<Row>,
}

/// One member's part in one shard.
#[derive(Default)]
pub struct Row {
    pub slot: Option<u64>,
    pub peer_address: Option<String>,
    pub client_url: Option<String>,
    pub version: Option<String>,
    pub role: &'static str,
    pub votes: bool,
    pub ready: bool,
    pub holds: Option<&'static str>,
    pub position: Option<u64>,
    pub finding: Option<String>,
    pub findings: u64,
    pub obstacle: Option<String>,
    /// Why it has not answered.
    pub failure: Option<String>,
}

impl Report {
    /// The cluster, as a member with a replica has found it.
    pub fn of_cluster(list: &ListMembersResponse) -> Option<Self> {
        let shards = &list.member.as_ref()?.shards;
        let first = shards.first()?.replica.as_ref()?;
        let report = |it: &Shard| Some(ShardReport::new(it.id, it.replica.as_ref()?, list));
        Some(Self {
            cluster: Some(format!("{:016x}", first.cluster)),
            generation: Some(first.generation),
            shards: shards.iter().filter_map(report).collect(),
        })
    }

    /// Members of which none has a replica, so that each knows only itself.
    pub fn of_loners(seen: &[Sighting]) -> Self {
        let first = seen.iter().flat_map(|it| &it.answer).find_map(|it| it.shards.first());
        let id = first.map_or(0, |shard| shard.id);
        let row = |it: &Sighting| Row {
            client_url: Some(escaped(it.url())),
            failure: it.answer.as_ref().err().map(|error| escaped(&error.to_string())),
            ..Row::new(id, it.answer.as_ref().ok())
        };
        let members = seen.iter().map(row).collect();
        Self { shards: vec![ShardReport { id, members, ..Default::default() }], ..Self::default() }
    }
}

impl ShardReport {
    fn new(id: u64, own: &Replica, list: &ListMembersResponse) -> Self {
        let row = |slot: &Slot| {
            let mut entries = list.entries.iter();
            let entry =
                entries.find(|it| it.slot.as_ref().is_some_and(|it| it.number == slot.number));
            let member = entry.and_then(|entry| entry.member.as_ref());
            let row = Row {
                slot: Some(slot.number),
                peer_address: Some(escaped(&slot.peer_address)),
                votes: slot.votes,
                failure: entry.and_then(|entry| entry.failure.as_deref()).map(escaped),
                ..Row::new(id, member)
            };
            let replica = shard_of(id, member).and_then(|shard| shard.replica.as_ref());
            match replica
                .is_some_and(|it| (it.cluster, it.generation) != (own.cluster, own.generation))
            {
                true => Row { role: "stranger", ready: false, ..row },
                false => row,
            }
        };
        Self { id, term: Some(own.term), members: own.slots.iter().map(row).collect() }
    }

    /// Whether a majority of the voters have answered, and are ready.
    pub fn has_majority(&self) -> bool {
        let voters = || self.members.iter().filter(|it| it.votes);
        voters().filter(|it| it.ready).count() > voters().count() / 2
    }

    pub fn has_quorum(&self) -> bool {
        self.has_majority() && self.members.iter().any(|it| it.role == "leader")
    }
}

impl Row {
    fn new(id: u64, member: Option<&Member>) -> Self {
        let Some((member, shard)) = member.zip(shard_of(id, member)) else {
            return Self { role: "unreachable", ..Self::default() };
        };
        Self {
            peer_address: Some(escaped(&member.peer_address)),
            client_url: Some(escaped(&member.client_url)),
            version: Some(escaped(&member.version)),
            role: match &shard.replica {
                None => "waiting",
                Some(replica) if replica.leader == Some(replica.slot) => "leader",
                Some(_) if shard.ready => "follower",
                Some(_) => "learner",
            },
            ready: shard.ready,
            holds: match shard.contents() {
                Contents::Empty => Some("nothing"),
                Contents::Store => Some("a single store"),
                Contents::Replica => Some(CLUSTERS_DATA),
                Contents::Damaged => Some("a damaged store"),
                Contents::WrongKey => Some("a store under another key"),
                Contents::Unspecified => None,
            },
            position: shard.replica.as_ref().map(|replica| replica.position),
            finding: shard.finding.as_deref().map(escaped),
            findings: shard.findings,
            obstacle: shard.obstacle.as_deref().map(escaped),
            ..Self::default()
        }
    }
}

fn shard_of(id: u64, member: Option<&Member>) -> Option<&Shard> {
    member?.shards.iter().find(|shard| shard.id == id)
}

fn escaped(text: &str) -> String {
    Escaped(text.as_bytes()).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_members_text_is_escaped() {
        let text = || String::from("\x1b[2J\u{9b}\n");
        let shard = Shard { finding: Some(text()), obstacle: Some(text()), ..Shard::default() };
        let member = Member {
            version: text(),
            client_url: text(),
            peer_address: text(),
            shards: vec![shard],
            ..Member::default()
        };
        let row = Row::new(0, Some(&member));
        for shown in [row.version, row.client_url, row.peer_address, row.finding, row.obstacle] {
            assert_eq!(shown.unwrap(), r"\x1b[2J\xc2\x9b\n");
        }
    }
}
