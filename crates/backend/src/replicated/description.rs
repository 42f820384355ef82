//! A member's groups, in the words of `sealstone.v1.Cluster`.

use machine::shard::Place;
use replication::{Holding, Slot};
use sealstone_proto::v1::{self, Contents};
use shards::{Handle, Overview, Replica};

use crate::group::place_of;

pub(super) fn describe_shard(group: &Handle) -> v1::Shard {
    let state = group.inspect(Clone::clone);
    let contents = match state.holding {
        Holding::Unknown if state.has_wrong_key => Contents::WrongKey,
        Holding::Unknown => Contents::Unspecified,
        Holding::Empty => Contents::Empty,
        Holding::Store => Contents::Store,
        Holding::Replica => Contents::Replica,
        Holding::Damage => Contents::Damaged,
    };
    v1::Shard {
        id: group.id(),
        contents: contents.into(),
        ready: state.is_sound(),
        replica: state.replica.as_ref().map(|replica| describe_replica(group, replica)),
        finding: state.finding.as_ref().map(ToString::to_string),
        findings: state.findings,
        obstacle: state.obstacle,
    }
}

fn describe_replica(group: &Handle, replica: &Replica) -> v1::Replica {
    let (place, store) = (place_of(replica), group.local());
    v1::Replica {
        cluster: replica.cluster,
        generation: replica.generation.number,
        term: place.term,
        slot: place.slot,
        leader: place.leader,
        position: store.as_ref().map_or(0, |store| store.prefix.position()),
        slots: replica.membership.slots.iter().map(describe_slot).collect(),
        bytes: store.map_or(0, |store| store.machine.size()),
    }
}

pub(super) fn describe_placement(
    Overview { id, start, membership, .. }: Overview,
) -> v1::Placement {
    let Place { keyspace, key } = start;
    let slots = membership.iter().flat_map(|it| &it.slots).map(describe_slot).collect();
    v1::Placement { id, keyspace, key, slots }
}

pub(super) fn describe_slot(slot: &Slot) -> v1::Slot {
    v1::Slot {
        number: slot.number,
        peer_address: slot.address.clone(),
        votes: slot.voter.is_some(),
        joining: slot.learner.is_some() || slot.outgoing.is_some(),
    }
}
