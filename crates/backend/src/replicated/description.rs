//! A member's groups, in the words of `sealstone.v1.Cluster`.

use machine::Rights;
use machine::shard::Place;
use replication::{Holding, Slot};
use sealstone_proto::v1::{self, Contents, list_leads_response::Lead};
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

/// A shard that splits by itself starts at one of its users' keys.
pub(super) fn describe_placement(
    Overview { id, start, membership, .. }: Overview,
    rights: &Rights,
) -> v1::Placement {
    let hidden =
        start != Place::default() && rights.first_readable_from(&start).as_ref() != Some(&start);
    let Place { keyspace, key } = if hidden { Place::default() } else { start };
    let slots = membership.iter().flat_map(|it| &it.slots).map(describe_slot).collect();
    v1::Placement { id, keyspace, key, slots, hidden }
}

pub(super) fn describe_lead(group: &Handle, rights: &Rights) -> Option<Lead> {
    let replica = group.inspect(|it| it.replica.clone().filter(|_| it.leads() && it.is_sound()))?;
    let range = group.local()?.machine.shard().ok()?.range.clone();
    let start = rights.first_readable_from(&range.start)?;
    let end = range.end.as_ref().and_then(|end| rights.first_readable_from(end));
    let describe = |Place { keyspace, key }| v1::Place { keyspace, key };
    end.as_ref().is_none_or(|end| start < *end).then(|| Lead {
        start: Some(describe(start)),
        end: end.map(describe),
        generation: replica.generation.number,
        term: replica.term,
    })
}

pub(super) fn describe_slot(slot: &Slot) -> v1::Slot {
    v1::Slot {
        number: slot.number,
        peer_address: slot.address.clone(),
        votes: slot.voter.is_some(),
        joining: slot.learner.is_some() || slot.outgoing.is_some(),
    }
}
