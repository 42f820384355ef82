//! What `cluster status` shows, gathered from what the members say. All its text has been escaped.

use sealstone_client::cluster::{
    Contents, ListMembersResponse, Member, Placement, Replica, Shard, Slot,
};

use super::sighting::Sighting;
use crate::output::Escaped;

pub const CLUSTERS_DATA: &str = "a cluster's data";
const STRANGER: &str = "stranger";

#[derive(Default)]
pub struct Report {
    /// The cluster's id. Like the generation, it is known only to a running replica.
    pub cluster: Option<String>,
    pub generation: Option<u64>,
    /// The group that has the members. It has all keys too, until there are shards.
    pub first: ShardReport,
    pub shards: Vec<ShardReport>,
    pub copies: Option<u32>,
    pub split_bytes: Option<u64>,
}

/// The first key of a shard.
#[derive(Clone)]
pub enum Bound {
    Key {
        keyspace: String,
        key: String,
        hex: String,
    },
    /// The client may not read the key.
    Hidden,
}

#[derive(Default)]
pub struct ShardReport {
    pub id: u64,
    pub term: Option<u64>,
    /// The first shard has no start, and the last has no end.
    pub start: Option<Bound>,
    pub end: Option<Bound>,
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
    /// How many writes it has applied fewer than the member that is furthest.
    pub lag: Option<u64>,
    pub bytes: Option<u64>,
    pub finding: Option<String>,
    pub findings: u64,
    pub obstacle: Option<String>,
    /// Why it has not answered.
    pub failure: Option<String>,
}

impl Report {
    /// The cluster, as a member with a replica has found it.
    pub fn of_cluster(list: &ListMembersResponse) -> Option<Self> {
        let first = list.member.as_ref()?.shards.first()?;
        let own = first.replica.as_ref()?;
        let starts = list.shards.iter().map(Bound::of);
        let ends = starts.clone().skip(1).chain([None]);
        let report = |(shard, (start, end))| ShardReport {
            start,
            end,
            ..ShardReport::of_placement(shard, own.cluster, list)
        };
        let shards = Vec::from_iter(list.shards.iter().zip(starts.zip(ends)).map(report));
        let replicas =
            list.shards.iter().filter_map(|shard| best_replica(shard.id, own.cluster, list));
        Some(Self {
            cluster: Some(format!("{:016x}", own.cluster)),
            generation: replicas.chain([own]).map(|replica| replica.generation).max(),
            first: ShardReport::new(first.id, &own.slots, Some(own), list),
            shards,
            copies: Some(list.copies),
            split_bytes: Some(list.split_bytes),
        })
    }

    /// The groups that have keys.
    pub fn with_keys(&self) -> &[ShardReport] {
        if self.shards.is_empty() { std::slice::from_ref(&self.first) } else { &self.shards }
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
        Self { first: ShardReport { id, members, ..Default::default() }, ..Self::default() }
    }
}

impl Bound {
    fn of(shard: &Placement) -> Option<Self> {
        let Placement { keyspace, key, hidden, .. } = shard;
        if keyspace.is_empty() {
            return hidden.then_some(Self::Hidden);
        }
        Some(Self::Key {
            keyspace: escaped(keyspace),
            key: Escaped(key).to_string(),
            hex: hex::encode(key),
        })
    }
}

impl ShardReport {
    fn of_placement(shard: &Placement, cluster: u64, list: &ListMembersResponse) -> Self {
        let best = best_replica(shard.id, cluster, list);
        Self::new(shard.id, best.map_or(&shard.slots, |replica| &replica.slots), best, list)
    }

    /// A replica of another cluster or generation than the `own` one is a stranger.
    fn new(id: u64, slots: &[Slot], own: Option<&Replica>, list: &ListMembersResponse) -> Self {
        let row = |slot: &Slot| {
            let entry = list.entries.iter().find(|it| it.peer_address == slot.peer_address);
            let member = entry.and_then(|entry| entry.member.as_ref());
            let row = Row {
                slot: Some(slot.number),
                peer_address: Some(escaped(&slot.peer_address)),
                votes: slot.votes,
                failure: entry.and_then(|entry| entry.failure.as_deref()).map(escaped),
                ..Row::new(id, member)
            };
            let life = |replica: &Replica| (replica.cluster, replica.generation);
            let replica = shard_of(id, member).and_then(|shard| shard.replica.as_ref());
            match replica.is_some_and(|it| Some(life(it)) != own.map(life)) {
                true => Row { role: STRANGER, ready: false, ..row },
                false => row,
            }
        };
        let mut members = Vec::from_iter(slots.iter().map(row));
        let furthest =
            members.iter().filter(|it| it.role != STRANGER).filter_map(|it| it.position).max();
        for row in members.iter_mut().filter(|it| it.role != STRANGER) {
            row.lag = furthest.zip(row.position).map(|(furthest, own)| furthest - own);
        }
        Self { id, term: own.map(|it| it.term), members, ..Self::default() }
    }

    pub fn leader(&self) -> Option<&Row> {
        self.members.iter().filter(|it| it.role == "leader").min_by_key(|it| it.lag)
    }

    /// The size of its leader's copy, or else of the largest.
    pub fn bytes(&self) -> Option<u64> {
        self.leader().and_then(|it| it.bytes).or(self
            .members
            .iter()
            .filter_map(|it| it.bytes)
            .max())
    }

    /// Whether a majority of the voters have answered, and are ready.
    pub fn has_majority(&self) -> bool {
        let voters = || self.members.iter().filter(|it| it.votes);
        voters().filter(|it| it.ready).count() > voters().count() / 2
    }

    pub fn has_quorum(&self) -> bool {
        self.has_majority() && self.leader().is_some()
    }
}

impl Row {
    fn new(id: u64, member: Option<&Member>) -> Self {
        let Some(member) = member else { return Self { role: "unreachable", ..Self::default() } };
        let absent = Shard { contents: Contents::Empty.into(), ..Shard::default() };
        let shard = shard_of(id, Some(member)).unwrap_or(&absent);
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
            bytes: shard.replica.as_ref().map(|replica| replica.bytes),
            finding: shard.finding.as_deref().map(escaped),
            findings: shard.findings,
            obstacle: shard.obstacle.as_deref().map(escaped),
            ..Self::default()
        }
    }
}

/// The replica of the shard `id` that knows most.
fn best_replica(id: u64, cluster: u64, list: &ListMembersResponse) -> Option<&Replica> {
    let replicas =
        list.entries.iter().filter_map(|it| shard_of(id, it.member.as_ref())?.replica.as_ref());
    replicas
        .filter(|it| it.cluster == cluster)
        .max_by_key(|it| (it.generation, it.term, it.position))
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
