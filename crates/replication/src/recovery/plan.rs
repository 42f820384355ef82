//! What a recovery makes of the members' reports. Nothing here has an effect.

use std::collections::BTreeMap;

use crate::answer::Refusal;
use crate::message::{History, Report, Running};
use crate::rules::{Rule, Rules};
use crate::state::{Membership, Mismatch, ReplicaId, Slot};

/// Each report, by the address at which it was given. A process may answer at several.
pub(super) type Reports = BTreeMap<String, Report>;

/// How a new generation would begin.
pub(super) struct Plan<'a> {
    pub history: &'a History,
    /// The member that has that history. It is among the voters.
    pub seeder: &'a Report,
    /// There is one for each slot of the history's membership.
    seats: Vec<Seat<'a>>,
    pub is_loss: bool,
}

/// Where a slot is to be, and the member there that is to vote for it.
struct Seat<'a> {
    address: &'a String,
    member: Option<&'a Report>,
}

/// Whether the group can go on by itself, leader or not.
pub(super) fn is_alive(reports: &Reports) -> bool {
    let running: Vec<_> = reports.values().filter_map(|it| it.running.as_ref()).collect();
    running.iter().filter(|it| it.may_lead).any(|candidate| {
        let is_peer = |it: &&&Running| it.committed.generation == candidate.committed.generation;
        let peers = running.iter().filter(is_peer);
        let runs = |id: &&ReplicaId| peers.clone().any(|peer| peer.id == **id);
        // One that is behind would learn of the later membership, and only that one counts.
        !peers.clone().any(|it| it.may_lead && it.committed.index > candidate.committed.index)
            && candidate.membership.has_quorum(|half| half.iter().filter(runs).count())
    })
}

/// The addresses of all slots that the reports know to be in use.
pub(super) fn addresses(reports: &Reports) -> Vec<String> {
    let newest = histories(reports).map(|(_, it)| it).max_by_key(|it| it.end().rank());
    let memberships = newest.into_iter().flat_map(|history| {
        history.earlier.iter().map(|it| &it.membership).chain([&history.state.membership])
    });
    memberships.flat_map(|it| &it.slots).map(|slot| slot.address.clone()).collect()
}

/// Chooses the history to go on from, and the voters. It loses nothing if that can be shown.
pub(super) fn decide(reports: &Reports, may_lose: bool, rules: Rules) -> Result<Plan<'_>, Refusal> {
    let mut candidates: Vec<_> = histories(reports).collect();
    let rank = |history: &History| match history.end().rank() {
        (_, term, index) if !rules.has(Rule::GenerationFirst) => (0, term, index),
        rank => rank,
    };
    candidates.sort_by_key(|(_, history)| std::cmp::Reverse(rank(history)));
    let (_, best) = *candidates.first().ok_or(Refusal::NoData)?;
    if candidates.iter().any(|(_, other)| other.state.charter != best.state.charter) {
        return Err(Refusal::SeveralClusters);
    }
    // What is no heartbeat of this cluster shows no loss that the owner could accept.
    let mismatch = best.mismatch.and_then(|it| Mismatch::try_from(it).ok());
    if let Some(mismatch @ (Mismatch::Invalid | Mismatch::Foreign)) = mismatch {
        return Err(Refusal::Heartbeat(mismatch));
    }
    let plan = match without_loss(reports, &candidates, rules) {
        Err(_) if may_lose => with_loss(reports, &candidates, rules),
        plan => plan,
    }?;
    let needed = best.state.charter.most_operations;
    let is_small = |seat: &&Seat<'_>| seat.member.is_some_and(|it| it.most_operations < needed);
    match plan.seats.iter().find(is_small) {
        Some(seat) => Err(Refusal::SmallBudget(seat.address.clone())),
        None => Ok(plan),
    }
}

fn without_loss<'a>(
    reports: &'a Reports,
    candidates: &[(&'a Report, &'a History)],
    rules: Rules,
) -> Result<Plan<'a>, Refusal> {
    // A learner may have the best history, but it must not get its slot's vote: the voter's disk may
    // be hidden, and count in another recovery. What is committed, the counted disks have too.
    for &(seeder, history) in candidates {
        check_complete(reports, history, rules)?;
        let seats = seat(reports, &history.state.membership, rules);
        if is_seated(seeder, &seats) {
            return Ok(Plan { history, seeder, seats, is_loss: false });
        }
    }
    Err(Refusal::TooFewLogs)
}

/// Checks that `history` has every entry that was ever committed, unless a disk has lied.
fn check_complete(reports: &Reports, history: &History, rules: Rules) -> Result<(), Refusal> {
    if let Some(mismatch) = history.mismatch {
        return Err(Refusal::Heartbeat(mismatch.try_into().unwrap_or(Mismatch::Forked)));
    }
    let stored = || histories(reports).map(|(_, other)| other.stored);
    let is_ahead = stored().any(|point| point.rank() > history.end().rank());
    let shared = stored().filter(|point| history.state.check(*point, history.last).is_ok());
    let committed = shared.map(|point| point.index).max().unwrap_or(0);
    let earlier = history.earlier.iter().filter(|it| it.until > committed);
    let mut in_force = earlier.map(|it| &it.membership).chain([&history.state.membership]);
    let has_logs = |membership: &Membership| {
        membership.has_quorum(|half| {
            let voters = half.iter().map(|id| Some(*id));
            holders(reports, membership, voters, rules).into_iter().flatten().count()
        })
    };
    let is_complete = in_force.all(has_logs) && !(is_ahead && rules.has(Rule::GenerationFirst));
    is_complete.then_some(()).ok_or(Refusal::TooFewLogs)
}

/// Gives each slot that no log speaks for to whichever process is at its address.
fn with_loss<'a>(
    reports: &'a Reports,
    candidates: &[(&'a Report, &'a History)],
    rules: Rules,
) -> Result<Plan<'a>, Refusal> {
    let plan = |&(seeder, history): &(&'a Report, &'a History)| {
        let mut seats = seat(reports, &history.state.membership, rules);
        for (address, report) in reports {
            let is_free = !is_seated(report, &seats);
            let seat = seats.iter_mut().find(|seat| is_free && seat.address == address);
            seat.into_iter().for_each(|seat| _ = seat.member.get_or_insert(report));
        }
        is_seated(seeder, &seats).then_some(Plan { history, seeder, seats, is_loss: true })
    };
    candidates.iter().find_map(plan).ok_or(Refusal::NoData)
}

/// Gives each slot to the disk that has its voter's log. A swap that is under way is taken back.
///
/// If that disk has been moved, the slot follows it. A slot whose address is taken in that way gets
/// one that has been left.
fn seat<'a>(reports: &'a Reports, membership: &'a Membership, rules: Rules) -> Vec<Seat<'a>> {
    let slots = &membership.slots;
    let holders = holders(reports, membership, slots.iter().map(Slot::old_voter), rules);
    let is_taken = |address: &&String| holders.iter().flatten().any(|(at, _)| at == address);
    let moved = slots.iter().zip(&holders).filter(|(_, holder)| holder.is_some());
    let mut left = moved.map(|(slot, _)| &slot.address).filter(|address| !is_taken(address));
    let seat = |(slot, holder): (&'a Slot, &Option<(&'a String, &'a Report)>)| match *holder {
        Some((address, report)) => Seat { address, member: Some(report) },
        None => {
            let other = is_taken(&&slot.address).then(|| left.next()).flatten();
            Seat { address: other.unwrap_or(&slot.address), member: None }
        }
    };
    slots.iter().zip(&holders).map(seat).collect()
}

/// For each of `voters`, the member whose disk has its log. No member stands for two.
fn holders<'a>(
    reports: &'a Reports,
    membership: &Membership,
    voters: impl Iterator<Item = Option<ReplicaId>>,
    rules: Rules,
) -> Vec<Option<(&'a String, &'a Report)>> {
    let mut holders: Vec<Option<(&String, &Report)>> = Vec::new();
    for voter in voters {
        let holder = voter.and_then(|voter| {
            let at_home = reports.get_key_value(&membership.slot_of(voter)?.address);
            let is_new = |report: &Report| {
                holders.iter().flatten().all(|(_, other)| other.process != report.process)
            };
            let has_log = |it: &(_, &Report)| it.1.logs.contains(&voter) && is_new(it.1);
            match rules.has(Rule::CountVotersLogs) {
                true => at_home.into_iter().chain(reports).find(has_log),
                false => at_home,
            }
        });
        holders.push(holder);
    }
    holders
}

fn is_seated(report: &Report, seats: &[Seat<'_>]) -> bool {
    seats.iter().filter_map(|seat| seat.member).any(|seated| seated.process == report.process)
}

pub(super) fn histories(reports: &Reports) -> impl Iterator<Item = (&Report, &History)> {
    reports.values().filter_map(|report| Some((report, report.history.as_ref()?)))
}

impl Plan<'_> {
    /// The members of the new generation, from reports that were given after the fence.
    ///
    /// A slot whose member has not answered keeps its old voter, which never runs in the new
    /// generation, so it is healed as after any crash. Only if the others are then too few, as they
    /// can be after a loss, is it left without a voter.
    pub fn membership(&self) -> Membership {
        let mut membership = self.history.state.membership.clone();
        let seated = self.seats.iter().filter_map(|seat| seat.member).count();
        let slots = membership.slots.iter().zip(&self.seats);
        let voters =
            slots.filter(|(slot, seat)| slot.old_voter().is_some() || seat.member.is_some());
        let is_majority = seated > voters.count() / 2;
        for (slot, Seat { address, member }) in membership.slots.iter_mut().zip(&self.seats) {
            let absent = slot.old_voter().filter(|_| is_majority);
            slot.address.clone_from(address);
            slot.voter = member.and_then(|report| report.reserved).or(absent);
            slot.version = member.map_or(slot.version, |report| report.version);
            slot.learner = None;
            slot.outgoing = None;
        }
        // After a loss, either end of a move may have changed whether it votes.
        let voting: Vec<_> =
            membership.slots.iter().filter_map(|it| it.voter.and(Some(it.number))).collect();
        for slot in &mut membership.slots {
            slot.replaces.take_if(|old| voting.contains(&slot.number) || !voting.contains(old));
        }
        membership
    }
}
