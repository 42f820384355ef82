//! The first group's map: the owner's settings, and the list of shards.

use std::sync::Arc;

use machine::shard::{self, Map};
use replication::FIRST_GROUP;

use crate::context::Context;
use crate::error::{Error, Result};
use crate::router::{Call, Retry};

/// On how many members each shard is kept, unless the owner has said otherwise.
pub const DEFAULT_COPIES: u32 = 3;
/// The size of keys and values at which a shard splits, unless the owner has said otherwise.
pub const DEFAULT_SPLIT_BYTES: u64 = 4 << 30;

/// The map as this member has it.
pub(super) fn local_map(cx: &Context) -> Option<Arc<Map>> {
    Some(cx.handles.first().local()?.machine.shard().ok()?.map.clone())
}

/// On how many members each shard is kept, and the size at which one splits.
pub(crate) fn configuration(cx: &Context) -> (u32, u64) {
    let (copies, split_bytes) = local_map(cx).map_or((0, 0), |map| (map.copies, map.split_bytes));
    (
        if copies == 0 { DEFAULT_COPIES } else { copies },
        if split_bytes == 0 { DEFAULT_SPLIT_BYTES } else { split_bytes },
    )
}

/// Has `edit` change the newest map. It may be called again, on a newer one.
pub(crate) async fn change_map(call: &Call, edit: impl Fn(&mut Map)) -> Result<()> {
    let cx = call.cx();
    let mut retry = Retry::new(cx);
    loop {
        let attempt = async {
            let old = cx.handles.first().read().await?.machine.shard()?.map.clone();
            let mut new = Map::clone(&old);
            edit(&mut new);
            if new != *old {
                new.version += 1;
                call.propose(&*cx.directory.route(FIRST_GROUP)?, shard::Action::SetMap(new).into())
                    .await?;
            }
            Ok(())
        };
        let changed: Result<()> = attempt.await;
        if let Some(changed) = retry.settle(changed.map_err(Error::of_read)).await {
            return changed;
        }
    }
}
