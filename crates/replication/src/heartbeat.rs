//! A cluster's heartbeat: `hb2-<flags>-<cluster>-<entry>-...-<MAC>`, where each entry is
//! `<group>-<generation>-<generation id>-<term>-<index>`.
//!
//! It names committed entries, so it needs no sync of a store. Every store of the cluster has the
//! key.

use std::collections::BTreeMap;
use std::fmt::Write;

use authcrypto::MacKey;

use crate::rules::{Rule, Rules};
use crate::state::{Generation, GroupId, GroupState, Mismatch, Point};

const PREFIX: &str = "hb2-0-";

/// One committed entry of each group that a heartbeat covers.
pub type Points = BTreeMap<GroupId, Point>;

/// Whether `token` has the form of a cluster's heartbeat, and not of a single store's.
pub fn is_cluster_heartbeat(token: &str) -> bool {
    token.trim().starts_with(PREFIX)
}

/// The groups that `token` claims to cover. Nothing is authenticated.
pub fn groups_in(token: &str) -> Vec<GroupId> {
    let claim = token.trim().rsplit_once('-').and_then(|(claim, _)| parse(claim));
    claim.into_iter().flat_map(|(_, points)| points.into_keys()).collect()
}

pub(crate) fn issue(key: &MacKey, cluster: u64, points: &Points) -> String {
    let mut claim = format!("{PREFIX}{cluster:016x}");
    for (group, Point { generation: Generation { number, id }, term, index }) in points {
        let _ = write!(claim, "-{group}-{number}-{id:016x}-{term}-{index}");
    }
    let mac = hex::encode(key.sign(&[claim.as_bytes()]));
    format!("{claim}-{mac}")
}

/// The entries that `token` names, if `cluster` has issued it.
pub(crate) fn open(key: &MacKey, token: &str, cluster: u64) -> Result<Points, Mismatch> {
    let (claim, mac) = token.trim().rsplit_once('-').ok_or(Mismatch::Invalid)?;
    let (issuer, points) = parse(claim).ok_or(Mismatch::Invalid)?;
    if issuer != cluster {
        return Err(Mismatch::Foreign);
    }
    let mac = hex::decode(mac).map_err(|_| Mismatch::Invalid)?;
    key.verify(&[claim.as_bytes()], &mac).map(|()| points).map_err(|_| Mismatch::Invalid)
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

fn parse(claim: &str) -> Option<(u64, Points)> {
    let hexadecimal = |text| u64::from_str_radix(text, 16).ok();
    let mut fields = claim.strip_prefix(PREFIX)?.split('-');
    let cluster = hexadecimal(fields.next()?)?;
    let mut points = Points::new();
    while let Some(group) = fields.next() {
        let (number, id) = (fields.next()?.parse().ok()?, hexadecimal(fields.next()?)?);
        let (term, index) = (fields.next()?.parse().ok()?, fields.next()?.parse().ok()?);
        points.insert(
            group.parse().ok()?,
            Point { generation: Generation { number, id }, term, index },
        );
    }
    (!points.is_empty()).then_some((cluster, points))
}

#[cfg(test)]
mod tests {
    use authcrypto::Secret;

    use super::*;

    #[test]
    fn no_changed_or_cut_token_passes() {
        let key = MacKey::new(&Secret::from_bytes([3; 32]));
        let first = Point { generation: Generation { number: 1, id: 5 }, term: 1, index: 1 };
        let points = Points::from([(0, first), (77, Point { index: 42, ..first })]);
        let check = |token: &str| open(&key, token, 9);
        let token = issue(&key, 9, &points);
        assert!(is_cluster_heartbeat(&token));
        assert_eq!(check(&format!(" {token}\r\n")), Ok(points));
        for (at, old) in token.char_indices() {
            let new = if old == '1' { "2" } else { "1" };
            assert!(check(&[&token[..at], new, &token[at + 1..]].concat()).is_err());
            assert!(check(&token[..at]).is_err());
        }
    }
}
