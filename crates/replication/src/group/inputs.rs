//! What a group's driver gives it: ticks, messages and the results of jobs.

use super::life::Group;
use super::waiting::Word;
use crate::answer::{Answer, Error};
use crate::context::Output;
use crate::disk::Finding;
use crate::log::{self, LogDone, is_damage};
use crate::message::{Body, Envelope, VERSION};
use crate::settings::ELECTION_TICKS;
use crate::store::{self, Contents, StoreDone};

impl Group {
    /// Lets one tick pass. Ticks that come at the wrong times can stall the group, but no more.
    pub fn tick(&mut self) {
        self.cx.now += 1;
        let cx = &mut self.cx;
        self.replica.iter_mut().for_each(|replica| replica.tick(cx));
        self.coordinator.iter_mut().for_each(|coordinator| coordinator.tick(cx));
        self.coordinator.take_if(|coordinator| coordinator.has_ended());
        self.begin_round();
        self.tick_reservation();
        self.tick_departure();
        let (until, farewells) = &self.farewells;
        if self.cx.now <= *until {
            farewells.iter().cloned().for_each(|(header, body)| self.cx.send(header, body));
        }
        if self.disk_fault.is_some() && self.cx.now.is_multiple_of(ELECTION_TICKS as u64) {
            self.settle_disk();
        }
    }

    /// Takes a message from a peer that the transport has authenticated.
    pub fn receive(&mut self, envelope: Envelope) {
        let Envelope { header, body: Some(body) } = envelope else { return };
        if header.version > VERSION || header.group != self.cx.group || self.founding.is_some() {
            return;
        }
        if self.departure.is_some() || self.is_call_for_reserved(&header, &body) {
            return;
        }
        let cx = &mut self.cx;
        match (body, &mut self.coordinator) {
            (Body::Probe(probe), _) => self.on_probe(&header, &probe),
            (Body::Welcome(welcome), _) => self.on_welcome(&header, *welcome),
            (Body::Survey(expected), _) => self.on_survey(&header, &expected),
            (Body::Fence(expected), _) => self.on_fence(header, expected),
            (Body::Start(start), _) => self.on_start(&header, *start),
            (Body::Report(report), Some(coordinator)) => {
                coordinator.on_report(&header, *report, cx)
            }
            (Body::Started(()), Some(coordinator)) => coordinator.on_started(&header, cx),
            (body, _) => {
                if let Some(replica) = &mut self.replica {
                    replica.receive(&header, body, cx);
                }
            }
        }
        self.coordinator.take_if(|coordinator| coordinator.has_ended());
        self.stop_if_ended();
    }

    /// Takes the result of an [`Output::Log`].
    pub fn finish_log(&mut self, LogDone { done, outline }: LogDone) {
        self.cx.jobs -= 1;
        let disk = &mut self.cx.disk;
        if let Some((logs, outline)) = disk.logs.as_mut().zip(outline) {
            logs.insert(outline.owner.replica, outline);
        }
        if let log::Done::Fetched(Err(cause)) | log::Done::Seeded(Err(cause)) = &done
            && is_damage(cause)
        {
            disk.report(Finding::Tampered(format!("tampered: the Raft log: {cause}")));
        }
        match done {
            log::Done::Closed => self.cx.store_job(store::Job::Erase),
            log::Done::Scanned(Ok((outlines, shards))) => {
                self.words.push(Word::Found(shards));
                if outlines.iter().any(|outline| outline.is_damaged) {
                    disk.report(Finding::Tampered("tampered: a Raft log is damaged".into()));
                }
                disk.logs = Some(outlines.into_iter().map(|it| (it.owner.replica, it)).collect());
            }
            log::Done::Scanned(Err(cause)) => {
                tracing::warn!(%cause, "cannot read the Raft logs, and will try again");
                self.disk_fault = Some(machine::Error::Unreadable("the Raft logs cannot be read"));
            }
            log::Done::KeptOnly(kept) => {
                disk.logs.iter_mut().for_each(|logs| logs.retain(|replica, _| *replica == kept));
            }
            log::Done::Rekeyed(is_moved) => self.on_logs_rekeyed(is_moved),
            log::Done::Seeded(seeded) => self.on_seeded(seeded),
            log::Done::Written(written) if self.founding.is_some() => self.on_founders_log(written),
            done => {
                if let Some(replica) = &mut self.replica {
                    replica.on_log(done, &mut self.cx);
                }
            }
        }
        self.stop_if_ended();
    }

    /// Takes the result of an [`Output::Store`].
    pub fn finish_store(&mut self, StoreDone { done, contents }: StoreDone) {
        use store::Done::{
            Applied, BackedUp, Bequeathed, Created, Erased, Founded, Inherited, Opened, Rekeyed,
            Switched, Synced,
        };
        self.cx.jobs -= 1;
        let disk = &mut self.cx.disk;
        let was_tampered = matches!(disk.contents, Contents::Tampered(_));
        if let (Contents::Tampered(cause), false) = (&contents, was_tampered) {
            disk.report(Finding::Tampered(cause.clone()));
        }
        disk.contents = contents;
        disk.is_rejected &= !matches!(done, Switched(Ok(())));
        if matches!(done, Opened(Ok(())) | Founded(Ok(())) | Synced(Ok(())) | Switched(Ok(()))) {
            disk.synced = disk.applied();
        }
        if let Applied { bequest: Some(bequest), .. } = &done {
            self.words.push(Word::Bequest(bequest.clone()));
        }
        match (done, &mut self.replica) {
            (BackedUp(request, None), _) => self.cx.answer(request, Err(Error::Deposed)),
            (BackedUp(request, Some(export)), _) => {
                self.cx.answer(request, export.map(Answer::Exported).map_err(Error::from))
            }
            (Bequeathed(bequest), _) => self.on_bequeathed(bequest),
            (Inherited(is_complete), _) => self.on_inherited(is_complete),
            (Erased(is_erased), _) => self.on_erased(is_erased),
            (Rekeyed(moved), _) => self.on_store_rekeyed(moved),
            (done, Some(replica)) => replica.on_store(done, &mut self.cx),
            (Opened(Err(cause)) | Synced(Err(cause)), None) => {
                tracing::warn!(%cause, "cannot open or sync the store, and will try again");
                self.disk_fault = Some(cause);
            }
            (Created(created), None) => self.on_created(created),
            (Founded(founded), None) => self.on_founded(founded),
            _ => {}
        }
        self.stop_if_ended();
    }

    /// Does all that the inputs so far have made possible, and returns what is to be done outside.
    pub fn poll(&mut self) -> Vec<Output> {
        self.advance_inheritance();
        self.advance_reservation();
        self.replica.iter_mut().for_each(|replica| replica.advance(&mut self.cx));
        self.stop_if_ended();
        self.advance_departure();
        if self.is_at_rest() {
            self.disk_fault = None;
        } else if self.disk_fault.is_none() {
            self.settle_disk();
        }
        self.keep_promise();
        std::mem::take(&mut self.cx.outputs)
    }
}
