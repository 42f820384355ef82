//! Setting memory aside for the reply to a write.
//!
//! How much memory a client has left must not decide what a command does. So the room for its reply
//! is set aside first, and the command says how much that is. If it is refused for needing more,
//! which changes nothing, it is proposed again with more.

use std::cell::Cell;

use machine::etcd::kv::{self, ReplySize};
use machine::etcd::{Action, Command, Outcome, Reader};
use rpc::Share;

use crate::call::{Call, reserve_reply};
use crate::error::{Result, from_backend, from_share};
use crate::readers::Breadth;

/// The first try gets this much room, and as much again as its request takes, since a key's old
/// value is often as large as its new one.
const USUAL_BYTES: usize = 16 << 10;

/// Has a command applied whose reply may hold keys and values. Its request takes `request_bytes`.
pub(crate) async fn propose_with_room(
    call: &Call,
    action: Action,
    request_bytes: usize,
) -> Result<Outcome> {
    let share = &call.caller.share;
    let mut room = reserve_between(share, 0, USUAL_BYTES + request_bytes)?;
    let mut is_measured = false;
    loop {
        let command = Command { reply_room: room as u64, ..action.clone().into() };
        let needed = match call.try_propose(command, None).await {
            Err(backend::Error::Machine(machine::Error::ReplyTooLarge(needed))) => needed,
            outcome => return outcome.map_err(from_backend),
        };
        // One measurement is nearly always enough. If the keys keep growing, the room doubles.
        let wanted = match std::mem::replace(&mut is_measured, true) {
            false => needed.max(measure(call, &action).await) + USUAL_BYTES + request_bytes,
            true => needed.saturating_mul(2),
        };
        room = reserve_between(share, needed, wanted)?;
    }
}

/// About the size of all that `action` could return now. This reads the published history, and so
/// holds up no write. It stops at the most that the client has memory for.
async fn measure(call: &Call, action: &Action) -> usize {
    let ranges = kv::returned_ranges(action);
    let share = call.caller.share.clone();
    let read = move |reader: Reader<'_>| {
        let total = Cell::new(0);
        let make_room = |bytes| {
            total.set(bytes);
            reserve_reply(&share, bytes)
        };
        let mut size = ReplySize::new(&make_room);
        // A range that fails here may be in the branch that is not taken. If not, the command fails.
        ranges.iter().for_each(|range| drop(kv::range(reader, range, &mut size)));
        Ok(total.get())
    };
    let history = call.store.feed.current();
    call.store.read(call.party(), Breadth::Range, &history, read).await.unwrap_or(0)
}

/// Sets aside `wanted` bytes for the reply, or as many as the client can get, but not under `least`.
fn reserve_between(share: &Share, least: usize, wanted: usize) -> Result<usize> {
    if share.reserve_reply(wanted).is_ok() {
        return Ok(wanted);
    }
    share.reserve_reply(least).map_err(from_share)?;
    let mut reserved = least;
    let mut refused = wanted;
    while reserved + 1 < refused {
        let middle = reserved.midpoint(refused);
        match share.reserve_reply(middle) {
            Ok(()) => reserved = middle,
            Err(_) => refused = middle,
        }
    }
    Ok(reserved)
}
