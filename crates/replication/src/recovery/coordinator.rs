//! The process that runs a recovery. It keeps nothing on disk, so it may crash at any step.

use std::collections::BTreeSet;

use super::plan::{self, Plan, Reports};
use crate::answer::{Answer, Refusal, RequestId};
use crate::context::Context;
use crate::message::{Body, Expected, Header, Report, Start, VERSION};
use crate::rules::Rule;
use crate::settings::RESEND_TICKS;
use crate::state::{Begin, Change, Generation, Point};

/// Positions jump at least this far after a loss, which may reach beyond all that any disk shows.
const MIN_JUMP: u64 = 1 << 32;
/// No clock takes positions past this, so that etcd's signed revisions never run out.
const MAX_RESUME: u64 = 1 << 61;

/// What the owner asks of a recovery.
#[derive(Debug, Clone, Default)]
pub struct Recovery {
    /// The address at which the peers reach this process.
    pub address: String,
    /// The addresses of other members. Those that the members' disks name are asked too.
    pub peers: Vec<String>,
    /// The history to go on from must satisfy all of these.
    pub heartbeats: Vec<String>,
    /// With this, it goes on even if writes may be lost. Positions and etcd's revisions then jump
    /// to at least this number, which should follow the clock, so that no two losses reuse any.
    pub accept_loss: Option<u64>,
    /// How many ticks each step waits for the members that do not answer.
    pub patience: u64,
    /// Whether to end after the survey, which changes nothing.
    pub only_looks: bool,
    /// The new generation gets at least this number.
    pub least_number: u64,
}

pub(crate) struct Coordinator {
    request: RequestId,
    asked: Recovery,
    /// The generation to begin. Its number is 0 until the survey has ended.
    generation: Generation,
    cluster: u64,
    step: Step,
    deadline: u64,
    /// The addresses that this step is for.
    members: BTreeSet<String>,
    reports: Reports,
}

enum Step {
    Survey,
    /// A loss is accepted only if the survey has shown it, and not because a fence has failed.
    Fence {
        may_lose: bool,
    },
    /// It comes with the address of the member that has the chosen history.
    Start(Box<Start>, String),
    Ended,
}

impl Coordinator {
    pub fn new(request: RequestId, asked: Recovery, cx: &mut Context) -> Self {
        let id = if cx.has(Rule::GenerationIds) { cx.fresh_id() } else { 1 };
        let coordinator = Self {
            request,
            generation: Generation { number: 0, id },
            cluster: 0,
            step: Step::Survey,
            deadline: cx.now.saturating_add(asked.patience),
            members: asked.peers.iter().chain([&asked.address]).cloned().collect(),
            reports: Reports::new(),
            asked,
        };
        coordinator.ask(cx);
        coordinator
    }

    pub fn has_ended(&self) -> bool {
        matches!(self.step, Step::Ended)
    }

    pub fn tick(&mut self, cx: &mut Context) {
        if cx.now >= self.deadline {
            self.end_step(cx);
        } else if cx.now.is_multiple_of(RESEND_TICKS) {
            self.ask(cx);
        }
    }

    pub fn on_report(&mut self, header: &Header, report: Report, cx: &mut Context) {
        let wants_reports = matches!(self.step, Step::Survey | Step::Fence { .. });
        if header.generation != self.generation || !wants_reports {
            return;
        }
        self.members.remove(&header.sender);
        self.reports.entry(header.sender.clone()).or_insert(report);
        if matches!(self.step, Step::Survey) {
            let named = plan::addresses(&self.reports).into_iter();
            self.members.extend(named.filter(|address| !self.reports.contains_key(address)));
        }
        if self.members.is_empty() || self.finds_alive(cx) {
            self.end_step(cx);
        }
    }

    pub fn on_started(&mut self, header: &Header, cx: &mut Context) {
        if let Step::Start(start, _) = &self.step
            && header.generation == self.generation
        {
            let is_loss = start.begin.resume_at.is_some();
            cx.answer(self.request, Ok(Answer::Recovered { generation: self.generation, is_loss }));
            self.step = Step::Ended;
        }
    }

    fn finds_alive(&self, cx: &Context) -> bool {
        matches!(self.step, Step::Survey)
            && cx.has(Rule::LookFirst)
            && plan::is_alive(&self.reports)
    }

    /// Sends this step's message to each member that has not answered it.
    fn ask(&self, cx: &mut Context) {
        let expected = || Expected { heartbeats: self.asked.heartbeats.clone() };
        let body = match &self.step {
            Step::Survey => Body::Survey(expected()),
            Step::Fence { .. } => Body::Fence(expected()),
            Step::Start(start, _) => Body::Start(start.clone()),
            Step::Ended => return,
        };
        for address in &self.members {
            let header = Header {
                version: VERSION,
                cluster: self.cluster,
                group: cx.group,
                generation: self.generation,
                sender: self.asked.address.clone(),
                recipient: address.clone(),
                ..Header::default()
            };
            cx.send(header, body.clone());
        }
    }

    fn end_step(&mut self, cx: &mut Context) {
        match self.next_step(cx) {
            Ok(step) => {
                self.step = step;
                self.members = std::mem::take(&mut self.reports).into_keys().collect();
                self.deadline = cx.now.saturating_add(self.asked.patience);
                self.ask(cx);
            }
            Err(refusal) => {
                cx.answer(self.request, Err(refusal.into()));
                self.step = Step::Ended;
            }
        }
    }

    fn next_step(&mut self, cx: &mut Context) -> Result<Step, Refusal> {
        let rules = cx.settings.rules;
        match self.step {
            Step::Survey if self.finds_alive(cx) => Err(Refusal::Alive),
            Step::Survey => {
                let plan = plan::decide(&self.reports, self.asked.accept_loss.is_some(), rules)?;
                // After a loss, only a heartbeat may be left of the newest generation.
                let seen = plan.history.expected_generation;
                let promised = self.reports.values().map(|report| report.promised);
                let number = (promised.fold(seen, u64::max) + 1).max(self.asked.least_number);
                if self.asked.only_looks {
                    cx.answer(
                        self.request,
                        Ok(Answer::Surveyed { number, next: plan.history.next }),
                    );
                    self.reports.clear();
                    return Ok(Step::Ended);
                }
                self.generation.number = number;
                self.cluster = plan.history.state.charter.cluster;
                let may_lose = plan.is_loss;
                // A process that is in no slot, and has none of the data, is left as it is.
                let slots = plan::addresses(&self.reports);
                self.reports.retain(|at, report| report.history.is_some() || slots.contains(at));
                Ok(Step::Fence { may_lose })
            }
            // Members may have gone on since the survey, so only these reports count.
            Step::Fence { may_lose } => {
                let plan = plan::decide(&self.reports, may_lose, rules);
                plan.ok().and_then(|plan| self.start(&plan, cx)).ok_or(Refusal::Interrupted)
            }
            Step::Start(_, ref seeder) => Err(Refusal::NotStarted(seeder.clone())),
            Step::Ended => Err(Refusal::Interrupted),
        }
    }

    fn start(&self, plan: &Plan<'_>, cx: &Context) -> Option<Step> {
        let histories = || plan::histories(&self.reports).map(|(_, history)| history);
        let known = histories().map(|it| it.position.max(it.state.restored_at)).max()?;
        let resume_at = self.asked.accept_loss.filter(|_| plan.is_loss);
        let begin = Begin {
            generation: self.generation,
            membership: plan.membership(),
            resume_at: resume_at.map(|least| least.min(MAX_RESUME).max(known + MIN_JUMP)),
        };
        let end = plan.history.end();
        let first = Point { generation: self.generation, term: end.term + 1, index: end.index + 1 };
        let change = Change::Begin(begin.clone());
        let start = Start {
            state: plan.history.state.after(first, Some(&change), cx.settings.rules)?,
            index: first.index,
            begin,
            seeder: plan.seeder.reserved?,
            // A store may have only a part of its last entry.
            common: histories().map(|it| it.stored.index.saturating_sub(1)).min()?,
        };
        let seeder = start.state.membership.slot_of(start.seeder)?.address.clone();
        Some(Step::Start(start.into(), seeder))
    }
}
