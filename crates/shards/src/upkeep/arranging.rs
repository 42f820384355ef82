//! The first group's leader moves the shards, one step at a time, and keeps the list of them.
//!
//! It remembers nothing. Each step follows from the shards' own members, so a new leader goes on
//! where the last has stopped.

use std::sync::Arc;

use machine::shard::{Listed, Map};
use replication::FIRST_GROUP;

use super::gossip::has_leader;
use super::map::change_map;
use super::placement::{Layout, Move, Placed};
use crate::context::Context;
use crate::error::Result;
use crate::peers::Hint;
use crate::request::{Ask, Rearrangement};
use crate::router::{Call, Router};

/// It looks this often while there is nothing to do.
const LOOK_TICKS: u64 = 5;
/// It waits this long for a step to show.
const STEP_TICKS: u64 = 10;

pub(crate) async fn arrange(router: Arc<Router>) {
    let cx = &router.cx;
    // A step that fails must not keep the others from their turn.
    let mut failures = 0;
    while cx.clock.sleep(LOOK_TICKS).await {
        while let Some((map, layout)) = look(cx) {
            let call = router.own_call();
            let _ = list_shards(&call, &map).await;
            let moves = layout.moves();
            let Some(next) = moves.get(failures % moves.len().max(1)) else { break };
            if !make(&call, &layout, next).await.unwrap_or(false) {
                failures += 1;
                break;
            }
            failures = 0;
        }
    }
}

/// The layout of a cluster that has been split, if this member is to arrange it.
fn look(cx: &Context) -> Option<(Arc<Map>, Layout)> {
    let first = cx.handles.first().inspect(|state| state.tenure.and(state.replica.clone()))?;
    let map = cx.map().filter(|_| cx.directory.is_split())?;
    let addresses = first.membership.slots.into_iter().map(|slot| slot.address);
    let members =
        addresses.map(|it| (it.clone(), cx.neighbours.is_ready(&it, FIRST_GROUP))).collect();
    let place = |Hint { id, membership, leader, .. }| {
        let voters =
            membership.slots.iter().filter(|slot| slot.voter.is_some()).map(|slot| &slot.address);
        let ready = voters.filter(|address| cx.neighbours.is_ready(address, id)).cloned().collect();
        Placed { id, leader: leader.filter(|_| has_leader(cx, id)), ready, membership }
    };
    let shards =
        cx.directory.hints().into_iter().filter(|hint| hint.id != FIRST_GROUP).map(place).collect();
    let copies = cx.configuration().0 as usize;
    Some((map, Layout { members, shards, copies }))
}

async fn list_shards(call: &Call, map: &Map) -> Result<()> {
    let routes = call.cx().directory.all()?;
    let shards: Vec<_> = routes
        .iter()
        .skip(1)
        .map(|it| Listed { id: it.id, start: it.range.start.clone() })
        .collect();
    // No shard is ever removed but after a loss, so a shorter list is an outdated one.
    if shards.len() > map.shards.len() {
        change_map(call, |map| map.shards.clone_from(&shards)).await?;
    }
    Ok(())
}

/// Says whether the step has been seen to take effect.
async fn make(call: &Call, layout: &Layout, step: &Move<'_>) -> Result<bool> {
    let cx = call.cx();
    let Some(before) = layout.shards.iter().find(|shard| shard.id == step.shard) else {
        return Ok(false);
    };
    let (from, to) = (step.from.map(String::from), step.to.map(String::from));
    tracing::info!(shard = step.shard, ?from, ?to, "moving a shard or its lead");
    let change = Rearrangement { membership: before.membership.clone(), from, to };
    let mut changes = cx.directory.changes();
    call.send_to_leader(&*cx.directory.route(step.shard)?, Ask::Rearrange(change)).await?;
    let has_changed = |hint: Hint| {
        hint.leader.is_some()
            && (hint.membership != before.membership || hint.leader != before.leader)
    };
    let shown = async {
        while !cx.directory.hint(step.shard).is_none_or(has_changed)
            && changes.changed().await.is_ok()
        {}
    };
    Ok(cx.clock.before(cx.clock.after(STEP_TICKS), shown).await.is_some())
}
