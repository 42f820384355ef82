//! Machines, a network and a clock, driven one event at a time.

use std::collections::BTreeMap;

use fastrand::Rng;
use prost::Message;
use replication::{Answer, Envelope, Error, Group, Output, RequestId, Rule, Rules, Ticket};

use crate::member::{Member, MemberId, Process};
use crate::network::{Network, Packet};
use crate::safety::Safety;
use crate::seeds;

/// The time between two ticks of an honest clock. Messages and jobs take a few units.
pub const TICK: u64 = 100;

pub struct World {
    pub rng: Rng,
    pub now: u64,
    pub members: Vec<Member>,
    pub network: Network,
    pub safety: Safety,
    /// Whether each store is verified when it is opened, so that damage shows at once.
    pub verifies: bool,
    /// The number of the last generation that the owner has seen begin with a loss.
    pub last_loss: u64,
    rules: Rules,
    /// Each event is under its time, and a number that keeps those of one time in order.
    events: BTreeMap<(u64, u64), Event>,
    last_event: u64,
    replies: BTreeMap<Request, Reply>,
    is_traced: bool,
}

/// A request to one process.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Request {
    pub member: MemberId,
    life: u64,
    id: RequestId,
}

pub struct Reply {
    pub answer: Result<Answer, Error>,
    /// The heartbeat that a server would send with it.
    pub heartbeat: Option<String>,
}

enum Event {
    Deliver(Packet),
    /// Something happens within one life of a machine.
    Local(MemberId, u64, Local),
}

enum Local {
    Tick,
    Poll,
    RunLog,
    FinishLog,
    RunStore,
    FinishStore,
    /// A command tries for its locks, up to this many more times.
    Lock(Ticket, u8),
}

impl World {
    /// A world with no machines, whose members keep all rules but the `broken` one.
    pub fn new(seed: u64, broken: Option<Rule>) -> Self {
        Self {
            rng: Rng::with_seed(!seed),
            now: 0,
            members: Vec::new(),
            network: Network::default(),
            safety: Safety::default(),
            verifies: false,
            last_loss: 0,
            rules: Rules::without(broken),
            events: BTreeMap::new(),
            last_event: 0,
            replies: BTreeMap::new(),
            is_traced: seeds::setting("SIM_TRACE").is_some(),
        }
    }

    /// Adds a machine that is off. Unless `address` has one already, that leads to it.
    pub fn add_machine(&mut self, address: &str) -> MemberId {
        let id = self.members.len();
        self.members.push(Member::new(address.into(), self.rules, &mut self.rng));
        self.network.routes.entry(address.into()).or_insert(id);
        id
    }

    pub fn start(&mut self, member: MemberId) {
        self.trace(format_args!("start {member}"));
        self.members[member].start(TICK);
        let first_tick = self.rng.u64(1..=TICK);
        self.schedule(member, first_tick, Local::Tick);
        self.wake(member);
    }

    pub fn kill(&mut self, member: MemberId, cuts_power: bool) {
        self.trace(format_args!("kill {member}, power cut: {cuts_power}"));
        self.members[member].kill(cuts_power);
    }

    pub fn process(&mut self, member: MemberId) -> &mut Process {
        self.members[member].process.as_mut().unwrap()
    }

    /// The machine that leads in the highest term, if its store is ready for transactions.
    pub fn leader(&self) -> Option<MemberId> {
        let terms = self.members.iter().enumerate();
        terms.filter_map(|(id, member)| Some((member.tenure()?, id))).max().map(|it| it.1)
    }

    pub fn ask(&mut self, member: MemberId, ask: impl FnOnce(&mut Group) -> RequestId) -> Request {
        let id = ask(&mut self.process(member).group);
        self.wake(member);
        Request { member, life: self.members[member].life, id }
    }

    /// Takes the reply, once there is one. A process that has died leaves the outcome unknown.
    pub fn reply(&mut self, request: Request) -> Option<Reply> {
        let unknown = || Reply { answer: Err(Error::OutcomeUnknown), heartbeat: None };
        self.replies.remove(&request).or_else(|| (!self.is_alive(request)).then(unknown))
    }

    /// Whether the process that got `request` is still running.
    pub fn is_alive(&self, request: Request) -> bool {
        let member = &self.members[request.member];
        member.process.is_some() && member.life == request.life
    }

    /// Runs until `request` has its reply.
    pub fn wait(&mut self, request: Request) -> Reply {
        let is_answered = |world: &Self| world.replies.contains_key(&request);
        let has_ended = self.run_until(600, |world| is_answered(world) || !world.is_alive(request));
        assert!(has_ended, "a request has had no answer");
        self.reply(request).unwrap()
    }

    /// Runs until `is_done`, and says whether that came within so many `ticks`.
    pub fn run_until(&mut self, ticks: u64, is_done: impl Fn(&Self) -> bool) -> bool {
        let end = self.now + ticks * TICK;
        while !is_done(self) {
            if !self.step(end) {
                return false;
            }
        }
        true
    }

    pub fn run(&mut self, ticks: u64) {
        self.run_to(self.now + ticks * TICK);
    }

    pub fn run_to(&mut self, end: u64) {
        while self.step(end) {}
    }

    /// Delivers a packet that was held back, whatever is cut now.
    pub fn deliver(&mut self, packet: Packet) {
        self.push(self.now, Event::Deliver(packet));
    }

    /// With `SIM_TRACE` set, prints what happens.
    pub fn trace(&self, what: std::fmt::Arguments<'_>) {
        if self.is_traced {
            println!("{:>7} {what}", self.now);
        }
    }

    /// Each machine's state, for the message of a test that fails.
    pub fn describe(&self) -> String {
        let describe = |(id, member): (usize, &Member)| {
            let Some(status) = member.group().map(Group::status) else {
                return format!("\n{id}: off");
            };
            let replica = status.replica.as_ref().map(|it| {
                (it.id, it.generation.number, it.term, it.leader, it.committed, it.membership)
            });
            let stored = status.prefix.map(|prefix| prefix.point());
            let trouble = (status.finding, status.obstacle, status.disk_fault);
            format!("\n{id}: ready {}, {stored:?}, {trouble:?}, {replica:?}", status.is_ready)
        };
        self.members.iter().enumerate().map(describe).collect()
    }

    /// Handles the next event up to the time `end`, and says whether there was one.
    fn step(&mut self, end: u64) -> bool {
        let Some(next) = self.events.first_entry().filter(|next| next.key().0 <= end) else {
            self.now = end;
            return false;
        };
        let ((time, _), event) = next.remove_entry();
        self.now = time;
        let (id, life) = match &event {
            Event::Deliver(packet) => (packet.to, self.members[packet.to].life),
            Event::Local(id, life, _) => (*id, *life),
        };
        let member = &self.members[id];
        let Some(process) = member.process.as_ref().filter(|_| member.life == life) else {
            return true;
        };
        let stalled_until = match event {
            Event::Local(.., Local::RunLog) => process.log.stalled_until,
            Event::Local(.., Local::RunStore) => process.store.stalled_until,
            _ => 0,
        };
        let resumes_at = process.paused_until.max(stalled_until);
        match event {
            // A stall may be ended early, so the event looks again soon.
            event if resumes_at > self.now => self.push(resumes_at.min(self.now + TICK), event),
            Event::Deliver(packet) => self.receive(&packet),
            Event::Local(.., local) => self.handle(id, local),
        }
        if self.members[id].has_crashed() {
            let cuts_power = self.rng.bool();
            self.kill(id, cuts_power);
        }
        true
    }

    fn receive(&mut self, packet: &Packet) {
        if self.is_traced {
            let Packet { from, to, message } = packet;
            self.trace(format_args!("  {from} -> {to} {}", message.kind()));
        }
        let envelope = Envelope::decode(&*packet.message.encode_to_vec()).unwrap();
        self.process(packet.to).group.receive(envelope);
        self.wake(packet.to);
    }

    fn handle(&mut self, id: MemberId, event: Local) {
        let delay = self.rng.u64(..3);
        let member = &mut self.members[id];
        let process = member.process.as_mut().unwrap();
        match event {
            Local::Poll => return self.poll(id),
            Local::Tick => {
                let tick = process.tick;
                if !process.is_clock_stopped {
                    process.group.tick();
                    member.do_upkeep(&mut self.rng);
                }
                self.schedule(id, tick, Local::Tick);
            }
            Local::RunLog => {
                let done = process.log.part.run(process.log.jobs.pop_front().unwrap());
                process.log.results.push_back(done);
                return self.schedule(id, delay, Local::FinishLog);
            }
            Local::RunStore => {
                let had_store = process.store.part.machine().is_some();
                let done = process.store.part.run(process.store.jobs.pop_front().unwrap());
                self.safety.check_outcomes(&done);
                process.store.results.push_back(done);
                if let Some(machine) = member.machine().filter(|_| self.verifies && !had_store) {
                    let _ = machine.db().verify();
                }
                return self.schedule(id, delay, Local::FinishStore);
            }
            Local::FinishLog => process.group.finish_log(process.log.results.pop_front().unwrap()),
            Local::FinishStore => {
                process.group.finish_store(process.store.results.pop_front().unwrap());
            }
            Local::Lock(ticket, tries) => {
                let locked = match process.store.part.machine() {
                    None => ticket.give_back(),
                    Some(machine) if tries == 0 => ticket.lock(machine, Some(Default::default())),
                    Some(machine) => match ticket.try_lock(machine) {
                        Ok(locked) => locked,
                        Err(ticket) => {
                            return self.schedule(id, 20, Local::Lock(ticket, tries - 1));
                        }
                    },
                };
                process.group.admit(locked);
            }
        }
        self.wake(id);
    }

    fn poll(&mut self, id: MemberId) {
        let process = self.members[id].process.as_mut().unwrap();
        process.is_poll_due = false;
        let outputs = process.group.poll();
        self.safety.check_status(&process.group.status());
        for output in outputs {
            let delay = self.rng.u64(..8);
            match output {
                Output::Send(envelope) => self.send(id, envelope),
                Output::Log(job) => {
                    self.process(id).log.jobs.push_back(job);
                    self.schedule(id, delay, Local::RunLog);
                }
                Output::Store(job) => {
                    self.process(id).store.jobs.push_back(job);
                    self.schedule(id, delay, Local::RunStore);
                }
                Output::Lock(ticket) => self.schedule(id, delay / 2, Local::Lock(ticket, 10)),
                Output::Answer(request, answer) => {
                    let heartbeat = self.process(id).group.status().prefix.map(|it| it.heartbeat());
                    let request = Request { member: id, life: self.members[id].life, id: request };
                    let earlier = self.replies.insert(request, Reply { answer, heartbeat });
                    assert!(earlier.is_none(), "a request was answered twice");
                }
            }
        }
    }

    fn send(&mut self, from: MemberId, envelope: Envelope) {
        let Some(&to) = self.network.routes.get(envelope.recipient()) else { return };
        let packet = Packet { from, to, message: envelope };
        for time in self.network.send(&packet, self.now, &mut self.rng) {
            self.push(time, Event::Deliver(packet.clone()));
        }
    }

    /// Has the group polled soon, so that inputs sometimes come in batches.
    pub fn wake(&mut self, member: MemberId) {
        if !std::mem::replace(&mut self.process(member).is_poll_due, true) {
            let delay = self.rng.u64(..3);
            self.schedule(member, delay, Local::Poll);
        }
    }

    fn schedule(&mut self, member: MemberId, delay: u64, event: Local) {
        self.push(self.now + delay, Event::Local(member, self.members[member].life, event));
    }

    fn push(&mut self, time: u64, event: Event) {
        self.last_event += 1;
        self.events.insert((time, self.last_event), event);
    }
}
