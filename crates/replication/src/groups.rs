//! All the groups of one member, as shards come to it and leave it.

use std::collections::{BTreeMap, BTreeSet};

use authcrypto::CryptoError;

use crate::context::Output;
use crate::group::{Group, Word};
use crate::message::{Body, Envelope};
use crate::settings::{ABSENT_TICKS, Settings};
use crate::state::{FIRST_GROUP, GroupId};
use crate::store::Bequest;

/// A member makes no further group for a peer or for a file once it has this many. A recovery has
/// one for each shard of the cluster.
const MAX_GROUPS: usize = 128;

/// A member's groups. Like a [`Group`], it does no I/O and never blocks.
///
/// Its driver makes a group's log files and store when their first job comes, and drops them after
/// their last.
pub struct Groups {
    settings: Settings,
    /// Each comes with the tick at which it was last of use.
    groups: BTreeMap<GroupId, (Group, u64)>,
    /// These have had an input since they were polled.
    due: BTreeSet<GroupId>,
    now: u64,
    /// Whether the first group has locked the directory, and listed it.
    is_listed: bool,
    is_leaving: bool,
}

impl Groups {
    /// The first group alone. The others follow from the directory, and from what peers send.
    ///
    /// # Errors
    ///
    /// Fails if the system has no randomness.
    pub fn new(settings: Settings) -> Result<Self, CryptoError> {
        let groups = [(FIRST_GROUP, (Group::new(FIRST_GROUP, settings.clone())?, 0))].into();
        Ok(Self {
            settings,
            groups,
            due: [FIRST_GROUP].into(),
            now: 0,
            is_listed: false,
            is_leaving: false,
        })
    }

    /// The group `id`, if the member has it.
    pub fn get(&self, id: GroupId) -> Option<&Group> {
        self.groups.get(&id).map(|(group, _)| group)
    }

    /// The same, to give it an input.
    pub fn get_mut(&mut self, id: GroupId) -> Option<&mut Group> {
        let (group, _) = self.groups.get_mut(&id)?;
        self.due.insert(id);
        Some(group)
    }

    /// The same, and makes the group if it can.
    pub fn open(&mut self, id: GroupId) -> Option<&mut Group> {
        if self.is_listed && self.groups.len() < MAX_GROUPS && !self.groups.contains_key(&id) {
            let mut group = Group::new(id, self.settings.clone()).ok()?;
            if self.is_leaving {
                group.retire();
            }
            self.groups.insert(id, (group, self.now));
        }
        self.groups.get_mut(&id)?.1 = self.now;
        self.get_mut(id)
    }

    /// Each group, in the order of their ids.
    pub fn iter(&self) -> impl Iterator<Item = (GroupId, &Group)> {
        self.groups.iter().map(|(id, (group, _))| (*id, group))
    }

    /// See [`Group::receive`]. A leader's probe and a recovery make the group that they are for.
    pub fn receive(&mut self, envelope: Envelope) {
        let first = self.get(FIRST_GROUP).map(Group::status);
        let own = first
            .and_then(|it| it.replica.map(|it| it.cluster).or(it.prefix.map(|it| it.cluster())));
        let opens = match envelope.body {
            Some(Body::Probe(_)) => own == Some(envelope.header.cluster),
            Some(Body::Survey(_)) => true,
            Some(Body::Fence(_)) => own.is_none_or(|own| own == envelope.header.cluster),
            _ => false,
        };
        let id = envelope.group();
        if let Some(group) = if opens { self.open(id) } else { self.get_mut(id) } {
            group.receive(envelope);
        }
    }

    /// Lets one tick pass for each group, and has those depart that have long been vacant.
    pub fn tick(&mut self) {
        self.now += 1;
        let running = self.iter().filter(|(_, group)| group.status().replica.is_some()).count();
        for (id, (group, used_at)) in &mut self.groups {
            group.share(&self.settings, running);
            group.tick();
            if !group.is_vacant() {
                *used_at = self.now;
            } else if self.now - *used_at > 10 * ABSENT_TICKS {
                group.depart();
            }
            self.due.insert(*id);
        }
    }

    /// See [`Group::retire`].
    pub fn retire(&mut self) {
        self.is_leaving = true;
        self.due.extend(self.groups.keys());
        self.groups.values_mut().for_each(|(group, _)| group.retire());
    }

    /// Polls the next group that has had an input. If that has now departed, it is gone afterwards.
    pub fn poll(&mut self) -> Option<(GroupId, Vec<Output>)> {
        let id = self.due.pop_first()?;
        let Some((group, _)) = self.groups.get_mut(&id) else { return Some((id, Vec::new())) };
        let (outputs, words) = (group.poll(), group.take_words());
        if group.has_departed() {
            self.groups.remove(&id);
        }
        words.into_iter().for_each(|word| self.pass_on(id, word));
        Some((id, outputs))
    }

    fn pass_on(&mut self, from: GroupId, word: Word) {
        match word {
            Word::Found(shards) if from == FIRST_GROUP => {
                self.is_listed = true;
                shards.iter().for_each(|id| _ = self.open(*id));
            }
            Word::Found(_) => {}
            Word::Born { parent, .. } => {
                if let Some(parent) = self.get_mut(parent) {
                    parent.hear(word);
                }
            }
            Word::Bequest(Bequest { parent, child, .. }) => match self.open(child) {
                Some(child) => child.hear(word),
                None => {
                    let fault = Some(machine::Error::Unreadable("this member has too many shards"));
                    self.pass_on(child, Word::Born { parent, child, fault });
                }
            },
        }
    }
}
