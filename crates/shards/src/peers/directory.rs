//! The shards as this member has heard of them.

use std::collections::BTreeMap;
use std::sync::Arc;

use machine::shard::{Place, Range, ShardId, Span};
use parking_lot::RwLock;
use replication::{FIRST_GROUP, Generation, Membership};
use sealstone_proto::v1::Reason;
use tokio::sync::watch;

use super::message::Hint;
use crate::error::{Error, Result};

/// A shard as a call takes it to be. The shard refuses the call if it is otherwise.
#[derive(Clone)]
pub(crate) struct Route {
    pub id: ShardId,
    pub generation: Generation,
    pub range: Range,
}

impl Route {
    pub fn is_same(&self, other: &Self) -> bool {
        (self.id, self.generation, self.range.version)
            == (other.id, other.generation, other.range.version)
    }
}

/// One shard, for those who look at a cluster.
#[derive(Clone)]
#[non_exhaustive]
pub struct Overview {
    /// Its id.
    pub id: ShardId,
    /// Its first key.
    pub start: Place,
    /// Its members. They are unknown until one of them has been heard.
    pub membership: Option<Membership>,
}

#[derive(Default)]
pub(crate) struct Directory {
    known: RwLock<Known>,
    changes: watch::Sender<()>,
}

#[derive(Default)]
struct Known {
    hints: BTreeMap<ShardId, Hint>,
    routes: BTreeMap<ShardId, Arc<Route>>,
    /// The routes that have keys, in the order of those.
    ordered: Vec<Arc<Route>>,
    retired: Vec<ShardId>,
}

impl Directory {
    /// Tells when a shard's range, members or leader change.
    pub fn changes(&self) -> watch::Receiver<()> {
        self.changes.subscribe()
    }

    /// Takes what is new in `hint`.
    pub fn learn(&self, hint: Hint) {
        let mut known = self.known.write();
        if known.retired.contains(&hint.id) {
            return;
        }
        let old = known.hints.get(&hint.id);
        let new = old.map_or_else(|| hint.clone(), |old| merge(old, &hint));
        let is_same_route = old.is_some_and(|it| {
            (it.point.generation, &it.range) == (new.point.generation, &new.range)
        });
        let is_same_group =
            old.is_some_and(|it| (&it.leader, &it.membership) == (&new.leader, &new.membership));
        if !is_same_route {
            let route =
                Route { id: new.id, generation: new.point.generation, range: new.range.clone() };
            known.routes.insert(new.id, route.into());
            known.put_in_order();
        }
        known.hints.insert(new.id, new);
        if !is_same_route || !is_same_group {
            self.changes.send_replace(());
        }
    }

    /// Forgets the shards whose loss the owner has accepted.
    pub fn retire(&self, retired: &[ShardId]) {
        let mut known = self.known.write();
        if known.retired != retired {
            known.retired = retired.to_vec();
            known.hints.retain(|id, _| !retired.contains(id));
            known.routes.retain(|id, _| !retired.contains(id));
            known.put_in_order();
            self.changes.send_replace(());
        }
    }

    pub fn hint(&self, id: ShardId) -> Option<Hint> {
        self.known.read().hints.get(&id).cloned()
    }

    pub fn hints(&self) -> Vec<Hint> {
        self.known.read().hints.values().cloned().collect()
    }

    pub fn leader(&self, id: ShardId) -> Option<String> {
        self.known.read().hints.get(&id)?.leader.clone()
    }

    pub fn route(&self, id: ShardId) -> Result<Arc<Route>> {
        self.known.read().routes.get(&id).cloned().ok_or(Error::Elsewhere)
    }

    /// The highest number of any group's generation. Each recovery takes one above that.
    pub fn newest_generation(&self) -> u64 {
        self.known.read().routes.values().map(|route| route.generation.number).max().unwrap_or(0)
    }

    /// Whether the first group has ever given keys away.
    pub fn is_split(&self) -> bool {
        self.known.read().routes.get(&FIRST_GROUP).is_some_and(|first| first.range.version != 0)
    }

    /// The routes that have keys, in the order of those, whether or not they fit together.
    pub fn ordered(&self) -> Vec<Arc<Route>> {
        self.known.read().ordered.clone()
    }

    /// The shard that holds `place`. It fails while that is unknown, or two shards claim the key.
    pub fn locate(&self, place: &Place) -> Result<Arc<Route>> {
        check_length(&place.keyspace)?;
        let ordered = &self.known.read().ordered;
        let (before, after) =
            ordered.split_at(ordered.partition_point(|it| it.range.start <= *place));
        let (route, earlier) = before.split_last().ok_or(Error::Elsewhere)?;
        let is_clear = route.range.contains(place)
            && after.first().is_none_or(|next| !route.range.contains(&next.range.start))
            && earlier.last().is_none_or(|previous| !previous.range.contains(&route.range.start));
        is_clear.then(|| route.clone()).ok_or(Error::Elsewhere)
    }

    /// Cuts `span` where shards end. One that has no key goes whole to the shard of its start.
    pub fn cut(&self, span: &Span) -> Result<Vec<(Arc<Route>, Span)>> {
        let mut pieces = Vec::new();
        let mut place = Place::new(&span.keyspace, &span.start);
        loop {
            let route = self.locate(&place)?;
            let piece = route.range.clip(span).unwrap_or_else(|| span.clone());
            let rest = route.range.end.clone().filter(|_| piece.end != span.end);
            pieces.push((route, piece));
            match rest {
                Some(next) => place = next,
                None => return Ok(pieces),
            }
        }
    }

    /// The first group, and then every shard that has keys, in the order of those.
    pub fn all(&self) -> Result<Vec<Arc<Route>>> {
        let mut routes = vec![self.route(FIRST_GROUP)?];
        while let Some(end) = routes.last().and_then(|route| route.range.end.as_ref()) {
            routes.push(self.locate(end)?);
        }
        Ok(routes)
    }
}

impl Known {
    fn put_in_order(&mut self) {
        self.ordered = self.routes.values().filter(|it| !it.range.is_empty()).cloned().collect();
        self.ordered.sort_by(|a, b| a.range.start.cmp(&b.range.start));
    }
}

/// No keyspace has so long a name. It is refused before it is copied for each key or shard.
pub(crate) fn check_length(keyspace: &str) -> Result<()> {
    let refusal =
        || Error::new(Reason::NoSuchKeyspace, "no such keyspace; a name has up to 255 bytes");
    (keyspace.len() <= 255).then_some(()).ok_or_else(refusal)
}

/// The newer of two hints, with the leader of the latest term that has had one. A candidate may die
/// with its term, while the leader of an earlier one goes on.
fn merge(old: &Hint, new: &Hint) -> Hint {
    let (older, newer) = if new.point.rank() > old.point.rank() { (old, new) } else { (new, old) };
    let mut merged = newer.clone();
    merged.has_synced_members |= older.has_synced_members && older.point == newer.point;
    if older.point.generation == newer.point.generation {
        if (older.leader.is_some(), older.term) > (newer.leader.is_some(), newer.term) {
            merged.term = older.term;
            merged.leader.clone_from(&older.leader);
        }
        if older.range.version > newer.range.version {
            merged.range = older.range.clone();
        }
    }
    merged
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_later_leader_takes_a_leaders_place() {
        let directory = Directory::default();
        let learn = |term, leader: Option<&str>| {
            directory.learn(Hint { term, leader: leader.map(String::from), ..Hint::default() });
            directory.leader(FIRST_GROUP)
        };
        assert_eq!(learn(8, None), None);
        assert_eq!(learn(7, Some("a")).unwrap(), "a");
        assert_eq!(learn(9, None).unwrap(), "a");
        assert_eq!(learn(8, Some("b")).unwrap(), "b");
        assert_eq!(learn(7, Some("a")).unwrap(), "b");
    }
}
