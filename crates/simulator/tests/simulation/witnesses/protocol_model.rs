//! The witness protocol as an abstract model, of which `stateright` explores every state.
//!
//! Two instances each open the store once, write at most once, and run one round that makes that
//! write stable and a read fresh. Any request may be lost, repeated or delivered at any later time,
//! and any reply may be lost. An instance that is never stepped again has crashed. The first,
//! read-only check of an open is left out, as it can only rule executions out.

use stateright::{Checker, Model, Property};

const MAX_WITNESSES: usize = 4;

/// The instances that wrote, in order and counted from 1, and then zeros.
type History = [u8; 2];

fn len(history: History) -> usize {
    history.iter().filter(|&&writer| writer > 0).count()
}

fn holds(state: History, heartbeat: History) -> bool {
    state[..len(heartbeat)] == heartbeat[..len(heartbeat)]
}

/// A publishing term, and a heartbeat.
type Published = (u8, History);
/// The files of each epoch.
type Directory = [Option<History>; 3];

#[derive(Clone, Copy, Debug, Default, Hash, PartialEq)]
struct Register {
    term: u8,
    owner: usize,
    published: Published,
}

#[derive(Clone, Copy, Debug, Default, Hash, PartialEq, PartialOrd)]
enum Phase {
    #[default]
    Idle,
    Claiming,
    Recovered,
    Publishing,
    Serving,
    InRound,
    Done,
}

#[derive(Clone, Copy, Debug, Default, Hash, PartialEq)]
struct Instance {
    phase: Phase,
    term: u8,
    /// A bit for each witness that has granted the current request.
    grants: u8,
    newest: Published,
    opened: History,
    current: History,
    /// What had been promised when its read began.
    promised_before: History,
}

#[derive(Clone, Debug, Default, Hash, PartialEq)]
struct State {
    registers: [Register; MAX_WITNESSES],
    instances: [Instance; 2],
    directories: [Directory; 2],
    promised: History,
    forked: bool,
    stale: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Action {
    Bid {
        term: u8,
    },
    /// Delivers the request that the instance sent in a phase, and perhaps the reply.
    Deliver {
        sent_in: Phase,
        witness: usize,
        heard: bool,
    },
    Write,
    Advance,
}

/// A rule that is left out, to show that the properties need it.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Flaw {
    FilesNotReadAgain,
    DeletesBeforePublishing,
    OnlyTheNewestManifest,
    RanksBySequence,
    EqualTermWins,
    QuorumTooSmall,
    ReadsWithoutRound,
}

#[derive(Clone, Copy)]
struct Protocol {
    witnesses: usize,
    /// Witness 0 grants everything, and shows the oldest record that there is.
    has_liar: bool,
    /// The second instance runs on a copy of the directory, made when it starts.
    on_copy: bool,
    flaw: Option<Flaw>,
}

impl Protocol {
    fn has(&self, flaw: Flaw) -> bool {
        self.flaw == Some(flaw)
    }

    fn quorum(&self) -> u32 {
        let liars = usize::from(self.has_liar);
        ((self.witnesses + liars) / 2 + 1) as u32 - u32::from(self.has(Flaw::QuorumTooSmall))
    }

    fn newer(&self, a: Published, b: Published) -> Published {
        let rank = |(term, beat)| (term * u8::from(!self.has(Flaw::RanksBySequence)), len(beat));
        if rank(b) > rank(a) { b } else { a }
    }

    /// The epoch and state that an opener recovers, given the newest heartbeat.
    fn recover(&self, directory: &Directory, heartbeat: History) -> Option<(u8, History)> {
        let states = (0..3).rev().filter_map(|epoch| Some((epoch, directory[epoch as usize]?)));
        let tried = if self.has(Flaw::OnlyTheNewestManifest) { 1 } else { 3 };
        states.take(tried).find(|&(_, state)| holds(state, heartbeat))
    }

    /// The newest heartbeat as each quorum would show it.
    fn readings(&self, state: &State) -> impl Iterator<Item = History> {
        let quorums = (0..1u8 << self.witnesses).filter(|set| set.count_ones() >= self.quorum());
        quorums.map(|set| {
            let members = state.registers.iter().enumerate().filter(|(at, _)| set >> at & 1 == 1);
            members.fold(Published::default(), |newest, (_, it)| self.newer(newest, it.published)).1
        })
    }

    fn deliver(&self, state: &mut State, who: usize, sent_in: Phase, witness: usize, heard: bool) {
        let instance = &mut state.instances[who];
        let register = &mut state.registers[witness];
        let term = instance.term;
        let before = *register;
        if sent_in != Phase::Claiming {
            let beat =
                if sent_in == Phase::Publishing { instance.opened } else { instance.current };
            let is_behind = before.published.0 != term || len(before.published.1) < len(beat);
            if before.term <= term && (is_behind || before.owner != who) {
                *register = Register { term, owner: who, published: (term, beat) };
            }
        } else if before.term < term + u8::from(self.has(Flaw::EqualTermWins)) {
            *register = Register { term, owner: who, ..before };
        }
        let lies = self.has_liar && witness == 0;
        if lies {
            *register = Register::default();
        }
        if heard && (lies || (register.term, register.owner) == (term, who)) {
            instance.grants |= 1 << witness;
            if sent_in == Phase::Claiming {
                instance.newest = self.newer(instance.newest, register.published);
            }
        }
    }

    fn advance(&self, state: &mut State, who: usize) -> Option<()> {
        let instance = &mut state.instances[who];
        let directory = &mut state.directories[who * usize::from(self.on_copy)];
        let is_granted = std::mem::take(&mut instance.grants).count_ones() >= self.quorum();
        let epoch = instance.term as usize;
        instance.phase = match instance.phase {
            Phase::Claiming if is_granted => {
                let heartbeat = std::mem::take(&mut instance.newest).1;
                if !self.has(Flaw::FilesNotReadAgain) {
                    let recovered = self.recover(directory, heartbeat);
                    instance.opened = recovered.filter(|&(epoch, _)| epoch < instance.term)?.1;
                }
                instance.current = instance.opened;
                Phase::Recovered
            }
            Phase::Recovered => {
                directory[epoch] = Some(instance.opened);
                if self.has(Flaw::DeletesBeforePublishing) {
                    directory[..epoch].fill(None);
                }
                Phase::Publishing
            }
            Phase::Publishing if is_granted => {
                directory[..epoch].fill(None);
                Phase::Serving
            }
            Phase::Serving => {
                instance.promised_before = state.promised;
                state.stale |=
                    self.has(Flaw::ReadsWithoutRound) && !holds(instance.current, state.promised);
                Phase::InRound
            }
            Phase::InRound if is_granted => {
                state.stale |= !holds(instance.current, instance.promised_before);
                if !holds(state.promised, instance.current) {
                    state.forked |= !holds(instance.current, state.promised);
                    state.promised = instance.current;
                }
                Phase::Done
            }
            _ => return None,
        };
        Some(())
    }
}

impl Model for Protocol {
    type State = State;
    type Action = (usize, Action);

    fn init_states(&self) -> Vec<State> {
        let mut state = State::default();
        state.directories[0][0] = Some(History::default());
        vec![state]
    }

    fn actions(&self, state: &State, actions: &mut Vec<Self::Action>) {
        for (who, instance) in state.instances.iter().enumerate() {
            let mut add = |action| actions.push((who, action));
            match instance.phase {
                Phase::Idle => (1..=2).for_each(|term| add(Action::Bid { term })),
                Phase::Serving if instance.current == instance.opened => add(Action::Write),
                _ => {}
            }
            add(Action::Advance);
            let requests = [Phase::Claiming, Phase::Publishing, Phase::InRound].into_iter();
            for sent_in in requests.filter(|&sent_in| sent_in <= instance.phase) {
                for witness in 0..self.witnesses {
                    add(Action::Deliver { sent_in, witness, heard: false });
                    if sent_in == instance.phase && instance.grants.count_ones() < self.quorum() {
                        add(Action::Deliver { sent_in, witness, heard: true });
                    }
                }
            }
        }
    }

    fn next_state(&self, last: &State, (who, action): Self::Action) -> Option<State> {
        let mut state = last.clone();
        let directory = who * usize::from(self.on_copy);
        match action {
            Action::Bid { term } => {
                state.directories[directory] = state.directories[0];
                let instance = &mut state.instances[who];
                instance.phase = Phase::Claiming;
                instance.term = term;
                if self.has(Flaw::FilesNotReadAgain) {
                    instance.opened = self.recover(&state.directories[directory], [0; 2])?.1;
                }
            }
            Action::Deliver { sent_in, witness, heard } => {
                self.deliver(&mut state, who, sent_in, witness, heard);
            }
            Action::Write => {
                let Instance { term, current, .. } = &mut state.instances[who];
                current[len(*current)] = who as u8 + 1;
                // A write to a log that was removed goes nowhere.
                state.directories[directory][*term as usize]
                    .iter_mut()
                    .for_each(|it| *it = *current);
            }
            Action::Advance => self.advance(&mut state, who)?,
        }
        (state != *last).then_some(state)
    }

    fn properties(&self) -> Vec<Property<Self>> {
        vec![
            Property::always("no fork", |_, state: &State| !state.forked),
            Property::always("no stale read", |_, state: &State| !state.stale),
            Property::always("every loss is seen", |model: &Self, state: &State| {
                model.readings(state).all(|heartbeat| holds(heartbeat, state.promised))
            }),
            Property::always("the store reopens", |model: &Self, state: &State| {
                let opens =
                    |beat| state.directories.iter().any(|it| model.recover(it, beat).is_some());
                model.readings(state).all(opens)
            }),
            Property::sometimes("both make a write stable", |_, state: &State| {
                len(state.promised) == 2
            }),
        ]
    }
}

#[test]
fn the_protocol_holds_in_every_state() {
    for (witnesses, has_liar, on_copy) in
        [(3, false, false), (3, false, true), (4, true, false), (4, true, true)]
    {
        let checker =
            Protocol { witnesses, has_liar, on_copy, flaw: None }.checker().spawn_bfs().join();
        checker.assert_properties();
        println!(
            "{witnesses} witnesses, on a copy: {on_copy}: {} states",
            checker.unique_state_count()
        );
    }
}

#[test]
fn each_rule_is_needed() {
    for (flaw, broken) in [
        (Flaw::FilesNotReadAgain, "every loss is seen"),
        (Flaw::DeletesBeforePublishing, "the store reopens"),
        (Flaw::OnlyTheNewestManifest, "the store reopens"),
        (Flaw::RanksBySequence, "the store reopens"),
        (Flaw::EqualTermWins, "the store reopens"),
        (Flaw::QuorumTooSmall, "every loss is seen"),
        (Flaw::ReadsWithoutRound, "no stale read"),
    ] {
        let protocol = Protocol { witnesses: 3, has_liar: false, on_copy: false, flaw: Some(flaw) };
        let found = stateright::HasDiscoveries::AnyOf([broken].into());
        let checker = protocol.checker().finish_when(found).spawn_bfs().join();
        assert!(checker.discovery(broken).is_some(), "{flaw:?} does not break {broken:?}");
    }
}
