//! Rights on the keys of etcd's API.

use sealstone_proto::v1::{KeyRange, Right};
use tonic::Status;

use super::errors;
use super::span::Span;
use crate::access::{ETCD_KEYSPACE, Rights};

/// Demands `right` on all of `span`, or with no span, on at least some of etcd's keys.
///
/// # Errors
///
/// etcd's `permission denied`.
pub fn require(rights: &Rights, right: Right, span: Option<&Span>) -> Result<(), Status> {
    let is_within = |span: &Span, prefix: &[u8]| {
        prefix.is_empty() || KeyRange::new::<&[u8]>(span.bounds()).is_within(prefix)
    };
    let covers = |prefix: &[u8]| span.is_none_or(|span| is_within(span, prefix));
    rights.has(ETCD_KEYSPACE, right, covers).then_some(()).ok_or_else(errors::permission_denied)
}
