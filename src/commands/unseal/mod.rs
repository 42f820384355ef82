//! `unseal`: attests a sealed server and sends it the key, once or after every restart.

mod differences;
mod request;
mod restore;

use std::path::Path;
use std::time::Duration;

use lsm::KeyFile;
use owner::{Authority, Provision, Session, Signature, Unsealed};
use sealstone_client::Reason;
use serde_json::json;
use tokio::time::sleep;

use self::restore::Shipment;
use super::ca;
use super::heartbeats::Heartbeats;
use super::watcher::Metrics;
use crate::args::{AnyHeartbeat, StoreArgs, UnsealArgs};
use crate::failure::{Failure, Result, Status};
use crate::store::local;
use crate::{files, output};

const POLL_EVERY: Duration = Duration::from_secs(1);
/// A refusal may have cost a request to the PCCS, so it is not repeated at once.
const PAUSE_AFTER_REFUSAL: Duration = Duration::from_secs(10);

pub fn measurement(file: &Path) -> Result<()> {
    let signature = Signature::parse(&files::read_secret(file)?)?;
    if signature.is_debug {
        output::note("This is a debug build, which `unseal` refuses.");
    }
    let measurement = signature.measurement.to_string();
    output::report(&measurement, json!({ "measurement": measurement, "debug": signature.is_debug }))
}

/// Unseals one server, and remembers what must carry over from one unsealing to the next.
struct Unsealer<'a> {
    endpoint: &'a str,
    key_file: &'a Path,
    authority: Authority,
    provision: Provision,
    heartbeats: Heartbeats,
    metrics: Metrics,
    args: UnsealArgs,
}

pub fn unseal(store: &StoreArgs, args: UnsealArgs) -> Result<()> {
    let endpoints = store.endpoints();
    if endpoints.len() > 1 {
        return Err(Failure::usage(
            "unseal addresses one server, and takes no list; run it once for each endpoint",
        ));
    }
    let (Some(endpoint), Some(key_file), None) = (endpoints.first(), &store.key_file, &store.dir)
    else {
        return Err(Failure::usage(
            "unseal takes --endpoint URL and --key-file FILE, and no --dir",
        ));
    };
    if store.tls.is_given() || store.sets_memory() || store.keyspace.is_some() {
        return Err(Failure::usage(
            "unseal takes its certificates from --ca, and no options of the store's",
        ));
    }
    let mut unsealer = Unsealer {
        endpoint,
        key_file,
        provision: request::provision(&args)?,
        authority: ca::load(&args.ca)?,
        heartbeats: Heartbeats::new(store.expect.clone(), args.heartbeat_file.clone()),
        metrics: Metrics::default(),
        args,
    };
    // The options are checked now, so that a mistake does not wait for the server's next restart.
    request::trust(&unsealer.args)?;
    let expected = unsealer.heartbeats.expected()?;
    if unsealer.args.restore.is_some() && expected.iter().any(AnyHeartbeat::is_clusters) {
        return Err(Failure::usage(
            "a restored cluster is a new one, which satisfies no heartbeat of the old; remove any \
             --heartbeat-file, and give --expect the heartbeat that `verify-backup` prints",
        ));
    }
    let expects_nothing = expected.is_empty();
    let key = unsealer.key()?;
    request::check_abandonment(&unsealer.args, &key)?;
    let is_unguarded = (key.witnesses().is_none() || unsealer.args.abandon_old) && expects_nothing;
    if unsealer.args.insecure_skip_attestation {
        output::note(
            "WARNING: attestation is OFF. Whoever answers gets the key, and a certificate as an enclave.",
        );
    } else if unsealer.args.min_tcb_evaluation.is_none() {
        output::note(
            "No --min-tcb-evaluation: collateral of any TCB evaluation would be accepted.",
        );
    }
    let UnsealArgs { create, member, restore, .. } = &unsealer.args;
    if is_unguarded && !create && !member && restore.is_none() {
        output::note("No witness and no heartbeat: an older copy of the store would be accepted.");
    }
    let shipment = restore.as_ref().map(|from| Shipment::new(from, key, &unsealer.args, store));
    let shipment = shipment.transpose()?;
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .map_err(Failure::other_error)?;
    runtime.block_on(async {
        match &shipment {
            Some(shipment) => unsealer.restore(shipment).await,
            None if unsealer.args.watch => unsealer.watch().await,
            None => unsealer.unseal_and_connect().await.map(drop),
        }
    })
}

impl Unsealer<'_> {
    /// Loads the key file. It is read anew for each unsealing, so that the key can be rotated.
    fn key(&self) -> Result<KeyFile> {
        let key = local::key(self.key_file)?;
        let mut witnesses = key.witnesses().into_iter().flat_map(|set| set.addresses());
        if !self.args.insecure_skip_attestation
            && witnesses.any(|it| !it.url().starts_with("https://"))
        {
            return Err(Failure::usage(
                "an enclave's witnesses must be https://, as its host controls any other",
            ));
        }
        Ok(key)
    }

    /// Unseals the server if it is sealed, and connects to it as its owner.
    async fn unseal_and_connect(&mut self) -> Result<Session> {
        let provision = self.next_provision()?;
        let trust = request::trust(&self.args)?;
        let error = match owner::unseal(self.endpoint, &trust, &self.authority, provision).await {
            Ok(unsealed) => {
                self.take_in(&unsealed)?;
                return self.connect().await;
            }
            Err(error) if may_be_unsealed(&error) => error,
            Err(error) => return Err(error.into()),
        };
        let mut session = match Session::connect(self.endpoint, &self.authority).await {
            Ok(session) => session,
            Err(stranger @ owner::Error::Stranger) => return Err(stranger.into()),
            Err(cause) if matches!(error, owner::Error::NotSealed) => return Err(cause.into()),
            Err(_) => return Err(error.into()),
        };
        let key = self.key()?;
        match differences::check(&mut session, &key, &self.provision.request, &self.args).await {
            // A watcher that cannot unseal still guards against a rollback, and the file may be mended.
            Err(failure) if self.args.watch && failure.status == Status::WrongKey => {
                self.metrics.failed(&failure);
                output::note(format_args!("sealstone: {failure}"));
            }
            // The other key may be that of an old copy, and a rollback is the graver news.
            Err(failure) if failure.status == Status::WrongKey => {
                let expected = self.heartbeats.expected()?.into_iter().map(|it| it.to_string());
                let stale = session.heartbeat(expected.collect()).await.err().map(Failure::from);
                return Err(stale.filter(|it| it.status == Status::NotFresh).unwrap_or(failure));
            }
            checked => checked?,
        }
        let session = self.check_freshness(session).await?;
        self.clear_one_time_requests();
        output::note("The server is unsealed already.");
        Ok(session)
    }

    /// Has the sealed server restore a backup, and serve that.
    async fn restore(&mut self, shipment: &Shipment) -> Result<()> {
        let (provision, trust) = (self.next_provision()?, request::trust(&self.args)?);
        let unsealed = shipment.send(self.endpoint, &trust, &self.authority, provision).await?;
        if self.args.manner.as_new {
            // The backup has satisfied `--expect`, which the new store never will.
            self.heartbeats = Heartbeats::new(None, None);
        }
        self.take_in(&unsealed)?;
        let reported = shipment.report(&unsealed);
        self.connect().await.and(reported)
    }

    /// Reports an unsealing of its own, and keeps the heartbeat.
    fn take_in(&mut self, unsealed: &Unsealed) -> Result<()> {
        if let Some(it) = &unsealed.attested {
            output::note(format_args!(
                "Attested {}, with TCB status {} in evaluation {}.",
                it.measurement, it.tcb_status, it.tcb_evaluation
            ));
        }
        output::note("Unsealed.");
        self.metrics.unsealed();
        if let Some(lost) = self.loss_to_accept() {
            self.heartbeats.give_up(&lost);
        }
        self.clear_one_time_requests();
        if !unsealed.is_member {
            self.heartbeats.unsealed(AnyHeartbeat::parse(&unsealed.heartbeat)?);
        }
        Ok(())
    }

    async fn connect(&mut self) -> Result<Session> {
        let session = Session::connect(self.endpoint, &self.authority).await?;
        self.check_freshness(session).await
    }

    fn next_provision(&self) -> Result<Provision> {
        let mut provision = self.provision.clone();
        let request = &mut provision.request;
        let expected = match self.loss_to_accept() {
            Some(lost) => self.heartbeats.expected_without(&lost)?,
            None => self.heartbeats.expected()?,
        };
        request.also_expect = expected.iter().map(AnyHeartbeat::to_string).collect();
        // An earlier release reads only this field, so it gets the newest.
        request.expect = request.also_expect.pop();
        request.key_file = self.key()?.to_text().to_string();
        Ok(provision)
    }

    /// The loss that the next unsealing accepts.
    fn loss_to_accept(&self) -> Option<AnyHeartbeat> {
        let is_pending = self.provision.request.accept_loss.is_some();
        self.args.accept_loss.clone().filter(|_| is_pending).map(AnyHeartbeat::Store)
    }

    /// Stops asking for a creation, an accepted loss or a change of witnesses. The owner means each of
    /// them to happen once, so a restart must not repeat them.
    fn clear_one_time_requests(&mut self) {
        let request = &mut self.provision.request;
        request.create = None;
        request.accept_loss = None;
        request.old_key_file = None;
    }

    async fn check_freshness(&mut self, mut session: Session) -> Result<Session> {
        let is_member = session.is_member().await?;
        if self.provision.request.member && !is_member {
            return Err(Failure::usage(
                "the server runs as a single one, and not as a cluster's member; have it restarted",
            ));
        }
        // From now on, the host may not turn a member into a single server by a restart.
        self.provision.request.member = is_member;
        let expects_nothing = self.heartbeats.expected()?.is_empty();
        if is_member && expects_nothing && self.args.heartbeat_file.is_none() {
            return Ok(session);
        }
        match self.renew(&mut session).await {
            Err(failure) if self.awaits_quorum(&failure) => output::note(if expects_nothing {
                "The member has no quorum yet, so it has given no heartbeat."
            } else {
                "The member has no quorum yet, so no heartbeat has been checked. It serves nothing \
                 without one; give the heartbeat to `cluster init`, `wait` or `recover`."
            }),
            renewed => renewed?,
        }
        Ok(session)
    }

    async fn renew(&mut self, session: &mut Session) -> Result<()> {
        let ask = async |expected| Ok(session.heartbeat(expected).await?);
        let renewed = self.heartbeats.renew(ask).await;
        self.metrics.tried(renewed.is_ok());
        renewed.map(drop)
    }

    /// Whether `failure` is that of a member which is waiting for the others, or is being rebuilt.
    fn awaits_quorum(&self, failure: &Failure) -> bool {
        self.provision.request.member
            && matches!(failure.reason(), Some(Reason::NoQuorum | Reason::Closed))
    }

    /// Unseals the server after each restart, for ever. A failure that repeats is reported once.
    async fn watch(&mut self) -> Result<()> {
        self.metrics.serve(self.args.metrics_listen).await?;
        let mut last_reported = String::new();
        loop {
            let failure = match self.unseal_and_connect().await {
                Ok(session) => {
                    last_reported.clear();
                    self.follow(session).await
                }
                Err(failure) => failure,
            };
            self.metrics.failed(&failure);
            let is_down = failure.message.starts_with("no answer");
            if failure.message != last_reported {
                output::note(format_args!("sealstone: {failure}"));
                last_reported = failure.message;
            }
            sleep(if is_down { POLL_EVERY } else { PAUSE_AFTER_REFUSAL }).await;
        }
    }

    /// Keeps the server's heartbeats for as long as it gives them.
    async fn follow(&mut self, mut session: Session) -> Failure {
        loop {
            sleep(POLL_EVERY).await;
            match self.renew(&mut session).await {
                Err(failure) if !self.awaits_quorum(&failure) => return failure,
                _ => {}
            }
        }
    }
}

/// Whether the server may be unsealed in spite of this error. It may say so itself, another `unseal`
/// may have come first, or the reply may have been lost.
fn may_be_unsealed(error: &owner::Error) -> bool {
    match error {
        owner::Error::NotSealed => true,
        owner::Error::Server(error) => matches!(error.reason(), None | Some(Reason::AlreadyExists)),
        _ => false,
    }
}
