//! The writes of `sealstone.v1.Store`.

use std::ops::Bound::{self, Included};

use lsm::{Committer, Swap, Transaction};
use sealstone_proto::v1::{KeyRange, Right};

use crate::command::{CompareAndSwap, Decide, Prepare, Write};
use crate::error::Result;
use crate::outcome::{Applied, Outcome};
use crate::view::View;

/// [`View::batch`] checks the right to each key.
pub(crate) fn write(
    view: &View,
    committer: &Committer<'_>,
    write: Write,
    transaction: Option<Transaction>,
) -> Result<Applied> {
    let batch = view.batch(&write.keyspace, write.operations)?;
    let committed = committer.commit(batch, write.request_id.as_deref(), transaction)?;
    let outcome = if committed.is_repeat { Outcome::AlreadyApplied } else { Outcome::Done };
    Ok(Applied { position: committed.position.sequence(), outcome })
}

pub(crate) fn compare_and_swap(
    view: &View,
    committer: &Committer<'_>,
    swap: CompareAndSwap,
) -> Result<Applied> {
    let CompareAndSwap { keyspace, key, expected, value } = swap;
    let keyspace = view.keyspace_for_key(&keyspace, Right::Write, &key)?;
    match committer.compare_and_swap(&keyspace, &key, expected.as_deref(), value.as_deref())? {
        Swap::Done(position) => Ok(Applied::done(position)),
        Swap::Refused(found) => Ok(Applied::without_position(Outcome::Mismatch(found))),
    }
}

pub(crate) fn resolve_request(
    view: &View,
    committer: &Committer<'_>,
    id: &[u8],
) -> Result<Applied> {
    view.rights().require_anywhere(Right::Write)?;
    let was_applied = committer.resolve_request(id)?;
    let outcome = if was_applied { Outcome::AlreadyApplied } else { Outcome::Cancelled };
    Ok(Applied::without_position(outcome))
}

/// A lock keeps others from writing, so each of the transaction's locks takes the right to write.
pub(crate) fn prepare(
    view: &View,
    committer: &Committer<'_>,
    prepare: &Prepare,
    transaction: Option<Transaction>,
) -> Result<Applied> {
    view.rights().require_anywhere(Right::Write)?;
    let may_lock =
        |keyspace: &str, first: &[u8], end: Bound<&[u8]>| require_write(view, keyspace, first, end);
    committer.prepare_if(&prepare.name, &prepare.record, transaction, may_lock).map(Applied::done)
}

/// A commit needs the rights that its client has now. After a refusal the transaction stays
/// prepared, for its client to roll back or for an admin to decide.
pub(crate) fn decide(view: &View, committer: &Committer<'_>, decide: Decide) -> Result<Applied> {
    let rights = view.rights();
    rights.require_anywhere(Right::Write)?;
    let is_full_name =
        rights.require_store_admin().is_ok() && view.prepared()?.contains(&decide.name);
    let name = if is_full_name { decide.name } else { decide.scope + &decide.name };
    if !decide.commit {
        return Ok(Applied::done(committer.rollback_prepared(&name)?));
    }
    let may_write =
        |keyspace: &str, first: &[u8], end: Bound<&[u8]>| require_write(view, keyspace, first, end);
    committer.commit_prepared_if(&name, may_write).map(Applied::done)
}

fn require_write(view: &View, keyspace: &str, first: &[u8], end: Bound<&[u8]>) -> Result<()> {
    let range = KeyRange::new::<&[u8]>((Included(first), end));
    Ok(view.rights().require(keyspace, Right::Write, |prefix| range.is_within(prefix))?)
}
