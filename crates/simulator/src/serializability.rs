//! Finding anomalies in a history of transactions on lists, by the method of Kingsbury and Alvaro's Elle.
//!
//! Each value is a list, and a write appends its transaction's id. So the final lists give the order
//! of all writes, each read names the version that it saw, and the dependencies follow.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

/// The list at each key. An absent key is an empty list.
pub type Lists = BTreeMap<u8, Vec<u32>>;

/// What one transaction did, as its client saw it.
#[derive(Debug, Clone, Default)]
pub struct Observed {
    /// The transaction's id, which is unique in its history.
    pub id: u32,
    /// Each list that it read, without its own id. A scan reads the absent keys of its range too.
    pub reads: Vec<(u8, Vec<u32>)>,
    /// The keys that it appended to.
    pub writes: BTreeSet<u8>,
    /// Whether it is known to have committed, or to have been rolled back.
    pub committed: Option<bool>,
}

/// Why a history is not serializable.
#[derive(Debug, PartialEq, Eq)]
pub enum Anomaly {
    /// This transaction is there in part, is missing though committed, or is there though rolled back.
    Atomicity(u32),
    /// This transaction read a version that is not in the key's history.
    UnknownVersion(u32),
    /// These transactions are on a cycle of dependencies, or depend on one.
    Cycle(Vec<u32>),
}

/// Every anomaly of `history`, which left the lists `last`.
pub fn check_history(history: &[Observed], last: &Lists) -> Vec<Anomaly> {
    check_strict_history(history, last, &BTreeMap::new())
}

/// Does the same for strict serializability. Each transaction in `times` has taken effect within its
/// time, if at all, and so comes after each one whose time had ended before.
pub fn check_strict_history(
    history: &[Observed],
    last: &Lists,
    times: &BTreeMap<u32, Range<u64>>,
) -> Vec<Anomaly> {
    let list = |key: &u8| last.get(key).map_or(&[][..], Vec::as_slice);
    let pairs = last.values().flat_map(|list| list.windows(2));
    let mut edges: BTreeSet<_> = pairs.map(|pair| (pair[0], pair[1])).collect();
    let mut anomalies = Vec::new();
    for (earlier, time) in times {
        let later = times.iter().filter(|(_, other)| time.end < other.start);
        edges.extend(later.map(|(later, _)| (*earlier, *later)));
    }
    for tx in history {
        let present = tx.writes.iter().filter(|key| list(key).contains(&tx.id)).count();
        let committed = tx.committed.unwrap_or(present > 0);
        if present != if committed { tx.writes.len() } else { 0 } {
            anomalies.push(Anomaly::Atomicity(tx.id));
        }
        for (key, seen) in tx.reads.iter().filter(|_| committed) {
            let Some(later) = list(key).strip_prefix(&**seen) else {
                anomalies.push(Anomaly::UnknownVersion(tx.id));
                continue;
            };
            edges.extend(seen.last().map(|&writer| (writer, tx.id)));
            edges.extend(later.first().filter(|&&next| next != tx.id).map(|&next| (tx.id, next)));
        }
    }
    anomalies.extend(Some(unsortable(&edges)).filter(|left| !left.is_empty()).map(Anomaly::Cycle));
    anomalies
}

/// The transactions that a topological sort cannot place, which are on a cycle or depend on one.
fn unsortable(edges: &BTreeSet<(u32, u32)>) -> Vec<u32> {
    let mut waits_for = BTreeMap::<_, usize>::new();
    for &(from, to) in edges {
        waits_for.entry(from).or_default();
        *waits_for.entry(to).or_default() += 1;
    }
    let mut ready: Vec<_> = waits_for.iter().filter(|it| *it.1 == 0).map(|it| *it.0).collect();
    while let Some(id) = ready.pop() {
        for (_, next) in edges.range((id, 0)..=(id, u32::MAX)) {
            waits_for.entry(*next).and_modify(|count| *count -= 1);
            ready.extend((waits_for[next] == 0).then_some(*next));
        }
    }
    waits_for.into_iter().filter(|(_, count)| *count > 0).map(|(id, _)| id).collect()
}
