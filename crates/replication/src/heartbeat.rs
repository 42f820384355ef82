//! A cluster's heartbeat:
//! `hb2-<flags>-<cluster>-<group>-<generation>-<generation id>-<term>-<index>-<MAC>`.
//!
//! It names a committed entry, so it needs no sync of the store. Every member's store has the key.

use authcrypto::MacKey;

use crate::rules::{Rule, Rules};
use crate::state::{Charter, Generation, GroupState, Mismatch, Point};

const PREFIX: &str = "hb2-0-";

/// Whether `token` has the form of a cluster's heartbeat, and not of a single store's.
pub fn is_cluster_heartbeat(token: &str) -> bool {
    token.trim().starts_with(PREFIX)
}

pub(crate) fn issue(key: &MacKey, charter: &Charter, point: Point) -> String {
    let Charter { cluster, group, .. } = charter;
    let Point { generation: Generation { number, id }, term, index } = point;
    let claim = format!("{PREFIX}{cluster:016x}-{group}-{number}-{id:016x}-{term}-{index}");
    let mac = hex::encode(key.sign(&[claim.as_bytes()]));
    format!("{claim}-{mac}")
}

/// The entry that `token` names, if the group of `charter` has issued it.
pub(crate) fn open(key: &MacKey, token: &str, charter: &Charter) -> Result<Point, Mismatch> {
    let (claim, mac) = token.trim().rsplit_once('-').ok_or(Mismatch::Invalid)?;
    let (cluster, group, point) = parse(claim).ok_or(Mismatch::Invalid)?;
    if (cluster, group) != (charter.cluster, charter.group) {
        return Err(Mismatch::Foreign);
    }
    let mac = hex::decode(mac).map_err(|_| Mismatch::Invalid)?;
    key.verify(&[claim.as_bytes()], &mac).map(|()| point).map_err(|_| Mismatch::Invalid)
}

/// Checks a heartbeat's `point` against the history of `state`, which ends at the index `last`.
pub(crate) fn check(
    mut point: Point,
    state: &GroupState,
    last: u64,
    rules: Rules,
) -> Result<(), Mismatch> {
    if !rules.has(Rule::HeartbeatTerms) {
        point.term = state.lineage.at(point.index).unwrap_or(point).term;
    }
    state.check(point, last)
}

fn parse(claim: &str) -> Option<(u64, u64, Point)> {
    let fields: Vec<_> = claim.strip_prefix(PREFIX)?.splitn(6, '-').collect();
    let [cluster, group, number, id, term, index] = &*fields else { return None };
    let hexadecimal = |text| u64::from_str_radix(text, 16).ok();
    let generation = Generation { number: number.parse().ok()?, id: hexadecimal(id)? };
    let point = Point { generation, term: term.parse().ok()?, index: index.parse().ok()? };
    Some((hexadecimal(cluster)?, group.parse().ok()?, point))
}

#[cfg(test)]
mod tests {
    use authcrypto::Secret;

    use super::*;
    use crate::state::Lineage;

    #[test]
    fn no_changed_or_cut_token_passes() {
        let key = MacKey::new(&Secret::from_bytes([3; 32]));
        let first = Point { generation: Generation { number: 1, id: 5 }, term: 1, index: 1 };
        let state = GroupState { lineage: Lineage::starting_at(first), ..GroupState::default() };
        let check = |token: &str| open(&key, token, &state.charter).map(drop);
        let token = issue(&key, &state.charter, Point { index: 42, ..first });
        assert!(is_cluster_heartbeat(&token));
        assert_eq!(check(&format!(" {token}\r\n")), Ok(()));
        for (at, old) in token.char_indices() {
            let new = if old == '1' { "2" } else { "1" };
            assert!(check(&[&token[..at], new, &token[at + 1..]].concat()).is_err());
            assert!(check(&token[..at]).is_err());
        }
    }
}
