//! Machines, a network and a clock, driven one event at a time.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::Arc;

use fastrand::Rng;
use machine::Machine;
use parking_lot::Mutex;
use prost::Message as _;
use replication::{GroupId, Rule, Rules, Ticket};
use shards::{Runtime, Shards, Work};
use simulator::Fault;

use crate::member::{Member, MemberId, Message, Process, address};
use crate::network::{Network, Packet};
use crate::{audit, executor, seeds};

/// The time between two ticks of an honest clock. Messages and jobs take a few units.
pub const TICK: u64 = 100;

pub struct World {
    pub rng: Rng,
    pub now: u64,
    pub members: Vec<Member>,
    pub network: Network,
    /// Whether each store is verified when it is opened.
    pub verifies: bool,
    /// How many messages have been sent, and any record of them that a test has asked for.
    pub sent: u64,
    pub recording: Option<Vec<Packet>>,
    /// Each event is under its time, and a number that keeps those of one time in order.
    events: BTreeMap<(u64, u64), Event>,
    last_event: u64,
    is_traced: bool,
    /// How much of the members' log the trace has shown.
    logged: Cell<usize>,
}

/// A task that a test has given to one process.
pub struct Pending<T> {
    member: MemberId,
    life: u64,
    output: Arc<Mutex<Option<T>>>,
}

enum Event {
    Deliver(Box<Packet>),
    /// Something happens within one life of a machine.
    Local(MemberId, u64, Local),
}

enum Local {
    Tick,
    /// Its tasks and its driver run.
    Turn,
    RunLog(GroupId),
    RunStore(GroupId),
    Run(executor::Work),
    /// A command tries for its locks, up to this many more times.
    Lock(GroupId, Ticket, Arc<Machine>, u8),
}

impl<T> Pending<T> {
    /// Whether the task has ended, or its process has.
    pub fn is_over(&self, world: &World) -> bool {
        let member = &world.members[self.member];
        self.output.lock().is_some() || member.process.is_none() || member.life != self.life
    }

    pub fn output(&self) -> Option<T> {
        self.output.lock().take()
    }
}

impl World {
    /// A world of `count` machines that are off, and that keep all rules but the `broken` one.
    pub fn new(seed: u64, broken: Option<Rule>, count: usize) -> Self {
        let mut rng = Rng::with_seed(!seed);
        let members = (0..count).map(|_| Member::new(Rules::without(broken), &mut rng)).collect();
        let mut network = Network::default();
        network.routes.extend((0..count).map(|member| (address(member), member)));
        Self {
            rng,
            now: 0,
            members,
            network,
            verifies: false,
            sent: 0,
            recording: None,
            events: BTreeMap::new(),
            last_event: 0,
            logged: Cell::new(0),
            is_traced: seeds::setting("SIM_TRACE").is_some(),
        }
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
        // What its threads held goes with it.
        self.events.retain(|_, event| !matches!(event, Event::Local(id, ..) if *id == member));
    }

    pub fn process(&mut self, member: MemberId) -> &mut Process {
        self.members[member].process.as_mut().unwrap()
    }

    /// The machine that leads `group` in the highest term.
    pub fn leader(&self, group: GroupId) -> Option<MemberId> {
        let tenures = self.members.iter().enumerate();
        tenures
            .filter_map(|(id, member)| Some((member.status(group)?.tenure?, id)))
            .max()
            .map(|it| it.1)
    }

    /// Has `member` run a task.
    pub fn spawn<T: Send + 'static, F: Future<Output = T> + Send + 'static>(
        &mut self,
        member: MemberId,
        task: impl FnOnce(Shards) -> F,
    ) -> Pending<T> {
        let process = self.process(member);
        let (task, output) = (task(process.shards.clone()), Arc::<Mutex<_>>::default());
        let slot = output.clone();
        process.executor.outbox.spawn(Box::pin(async move {
            let ended = task.await;
            *slot.lock() = Some(ended);
        }));
        self.wake(member);
        Pending { member, life: self.members[member].life, output }
    }

    /// Runs until a task has ended. There is no output if its process has died.
    #[track_caller]
    pub fn wait<T>(&mut self, pending: &Pending<T>) -> Option<T> {
        let has_ended = self.run_until(1500, |world| pending.is_over(world));
        assert!(has_ended, "a call has had no answer{}", self.describe());
        pending.output()
    }

    #[track_caller]
    pub fn call<T: Send + 'static, F: Future<Output = T> + Send + 'static>(
        &mut self,
        member: MemberId,
        task: impl FnOnce(Shards) -> F,
    ) -> T {
        let pending = self.spawn(member, task);
        self.wait(&pending).expect("the process has died")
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

    /// Delivers a packet that was held back or recorded, whatever is cut now.
    pub fn deliver(&mut self, packet: Packet) {
        self.push(self.now, Event::Deliver(packet.into()));
    }

    /// Mends the network, and delivers all that was held back.
    pub fn release(&mut self) {
        self.network.mend();
        std::mem::take(&mut self.network.held).into_iter().for_each(|packet| self.deliver(packet));
    }

    /// With `SIM_TRACE` set, prints what happens, and what the members have logged.
    pub fn trace(&self, what: std::fmt::Arguments<'_>) {
        if self.is_traced {
            let log = audit::log();
            print!("{}", &log[self.logged.replace(log.len())..]);
            println!("{:>7} {what}", self.now);
        }
    }

    /// Each group's state on each machine, for the message of a test that fails.
    pub fn describe(&self) -> String {
        let mut lines = Vec::new();
        for (id, process) in
            self.members.iter().enumerate().filter_map(|(id, it)| Some((id, it.process.as_ref()?)))
        {
            for (group, status) in process.driver.groups().iter().map(|(id, it)| (id, it.status()))
            {
                let replica = status.replica.as_ref().map(|it| {
                    let slots = it
                        .membership
                        .slots
                        .iter()
                        .map(|it| (&it.address, it.voter.is_some(), it.learner.is_some()));
                    (
                        it.generation.number,
                        it.term,
                        it.leader.is_some(),
                        it.committed,
                        Vec::from_iter(slots),
                    )
                });
                let stored = status.prefix.map(|prefix| (prefix.point().index, prefix.next()));
                let trouble = (status.holding, status.finding, status.obstacle, status.disk_fault);
                let (is_ready, leads) = (status.is_ready, status.tenure.is_some());
                lines.push(format!("\n{group} on {id}: ready {is_ready}, leads {leads}, {stored:?}, {trouble:?}, {replica:?}"));
            }
        }
        lines.sort();
        lines.concat()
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
        let is_stores = matches!(event, Event::Local(.., Local::RunStore(_)));
        let resumes_at =
            process.paused_until.max(if is_stores { process.stalled_until } else { 0 });
        match event {
            // A stall may be ended early, so the event looks again soon.
            event if resumes_at > self.now => self.push(resumes_at.min(self.now + TICK), event),
            Event::Deliver(packet) => self.receive(&packet),
            Event::Local(.., local) => self.handle(id, local),
        }
        if self.members[id].disk.struck() == Some(Fault::Crash) {
            let cuts_power = self.rng.bool();
            self.kill(id, cuts_power);
        }
        true
    }

    fn receive(&mut self, Packet { from, to, message }: &Packet) {
        if self.is_traced {
            self.trace(format_args!("  {from} -> {to} {} {:?}", message.kind(), message.group()));
        }
        self.process(*to).shards.receive(Message::decode(&*message.encode_to_vec()).unwrap());
        self.wake(*to);
    }

    fn handle(&mut self, id: MemberId, event: Local) {
        let process = self.members[id].process.as_mut().unwrap();
        match event {
            Local::Turn => return self.take_turn(id),
            Local::Tick => {
                let tick = process.tick;
                if !process.is_clock_stopped {
                    process.driver.tick();
                    process.shards.tick();
                    process.do_upkeep(&mut self.rng);
                }
                self.schedule(id, tick, Local::Tick);
            }
            Local::RunLog(group) => process.run_log_job(group),
            Local::RunStore(group) => process.run_store_job(group, self.verifies),
            Local::Run(work) => work(),
            Local::Lock(group, ticket, machine, tries) => {
                let locked = match ticket.try_lock(&machine) {
                    Ok(locked) => locked,
                    Err(ticket) if tries == 0 => ticket.lock(&machine, Some(Default::default())),
                    Err(ticket) => {
                        return self.schedule(
                            id,
                            50,
                            Local::Lock(group, ticket, machine, tries - 1),
                        );
                    }
                };
                process.driver.handles().send(shards::Event::Locked(group, locked));
            }
        }
        self.wake(id);
    }

    fn take_turn(&mut self, id: MemberId) {
        let process = self.members[id].process.as_mut().unwrap();
        process.is_turn_due = false;
        process.executor.take_turn(&mut self.rng);
        while let Ok(event) = process.events.try_recv() {
            process.driver.handle(event);
        }
        let outbox = process.executor.outbox.clone();
        let mut jobs = Vec::from_iter(outbox.work.lock().drain(..).map(Local::Run));
        process.driver.poll(|group, work| match work {
            Work::Send(envelope) => outbox.send(envelope.into()),
            Work::Log(job) => {
                process.log_jobs.entry(group).or_default().push_back(job);
                jobs.push(Local::RunLog(group));
            }
            Work::Store(job) => {
                process.store_jobs.entry(group).or_default().push_back(job);
                jobs.push(Local::RunStore(group));
            }
            Work::Lock(ticket, machine) => jobs.push(Local::Lock(group, ticket, machine, 20)),
        });
        if process.executor.has_work()
            || !process.events.is_empty()
            || !outbox.work.lock().is_empty()
        {
            self.wake(id);
        }
        for job in jobs {
            let delay = self.rng.u64(..6);
            self.schedule(id, delay, job);
        }
        for message in std::mem::take(&mut *outbox.messages.lock()) {
            self.send(id, message);
        }
    }

    fn send(&mut self, from: MemberId, message: Message) {
        let packet = Packet { from, to: self.network.routes[message.recipient()], message };
        self.sent += 1;
        self.recording.iter_mut().for_each(|recording| recording.push(packet.clone()));
        for time in self.network.send(&packet, self.now, &mut self.rng) {
            self.push(time, Event::Deliver(packet.clone().into()));
        }
    }

    /// Gives the process a turn soon, so that inputs sometimes come in batches.
    fn wake(&mut self, member: MemberId) {
        if !std::mem::replace(&mut self.process(member).is_turn_due, true) {
            let delay = self.rng.u64(..3);
            self.schedule(member, delay, Local::Turn);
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

impl Drop for World {
    fn drop(&mut self) {
        self.events.clear();
        self.members.iter_mut().for_each(|member| member.kill(false));
    }
}
