//! `unseal`: attests a sealed server and sends it the key, once or after every restart.

mod heartbeats;

use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::{ArgGroup, Args, ValueEnum};
use lsm::{Heartbeat, KeyFile};
use owner::{Authority, Collateral, Measurement, Policy, Provision, Session, Signature, Trust};
use sealstone_client::Reason;
use tokio::time::sleep;

use self::heartbeats::Heartbeats;
use super::ca;
use crate::args::{CreationArgs, StoreArgs, parse_heartbeat};
use crate::etcd::EtcdArgs;
use crate::failure::{Failure, Result};
use crate::store::local;
use crate::{output, tls};

const POLL_EVERY: Duration = Duration::from_secs(1);
/// A refusal may have cost a request to the PCCS, so it is not repeated at once.
const PAUSE_AFTER_REFUSAL: Duration = Duration::from_secs(10);

#[derive(Args)]
#[command(group(ArgGroup::new("trust").required(true).args(["mrenclave", "insecure_skip_attestation"])))]
#[command(group(ArgGroup::new("source").args(["collateral", "pccs"])))]
pub struct UnsealArgs {
    /// The directory that `ca init` made
    #[arg(long, value_name = "DIR")]
    ca: PathBuf,
    /// The measurement of a build to trust; repeat for more
    #[arg(long, value_name = "HEX", requires = "source")]
    mrenclave: Vec<Measurement>,
    /// Intel's collateral for the host's platform, as JSON
    #[arg(long, value_name = "FILE", requires = "mrenclave")]
    collateral: Option<PathBuf>,
    /// A PCCS to get that collateral from
    #[arg(long, value_name = "URL", requires = "mrenclave")]
    pccs: Option<String>,
    /// The CA of its certificate if that is not a public one, or its self-signed certificate (PEM)
    #[arg(long, value_name = "FILE", requires = "pccs")]
    pccs_ca: Option<PathBuf>,
    /// Which of Intel's TCB evaluations to ask it for [default: standard]
    #[arg(long, value_name = "UPDATE", requires = "pccs", conflicts_with_all = ["collateral", "insecure_skip_attestation"])]
    tcb_update: Option<TcbUpdate>,
    /// Refuse collateral whose tcbEvaluationDataNumber is below this
    #[arg(long, value_name = "N", conflicts_with = "insecure_skip_attestation")]
    min_tcb_evaluation: Option<u32>,
    /// A TCB status to accept beside UpToDate, such as SWHardeningNeeded; repeat for more
    #[arg(long, value_name = "STATUS", requires = "mrenclave")]
    accept_tcb: Vec<String>,
    /// Send the key to whoever answers. Only for trying things out, as under gramine-direct
    #[arg(long)]
    insecure_skip_attestation: bool,
    /// A name or address under which clients reach the server, beside the endpoint's; repeat for more
    #[arg(long = "host", value_name = "NAME")]
    hosts: Vec<String>,
    /// Keep running, and unseal the server again after each restart
    #[arg(long)]
    watch: bool,
    /// Expect the heartbeat in this file, beside any --expect, and keep the newest one there
    #[arg(long, value_name = "FILE")]
    heartbeat_file: Option<PathBuf>,
    /// The store is at this s3:// URL; the enclave is sent the credentials in the AWS_ variables
    #[arg(long, value_name = "URL")]
    bucket: Option<String>,
    /// Create the store if there is none, and no heartbeat is expected
    #[arg(long)]
    create: bool,
    #[command(flatten)]
    creation: CreationArgs,
    /// Go on with a store that has lost what this heartbeat covers
    #[arg(long, value_name = "HEARTBEAT", value_parser = parse_heartbeat, conflicts_with_all = ["create", "old_key_file"])]
    accept_loss: Option<Heartbeat>,
    /// Move the store from the witnesses of this key file to those of --key-file
    #[arg(long, value_name = "FILE", conflicts_with = "create")]
    old_key_file: Option<PathBuf>,
    #[command(flatten)]
    etcd: EtcdArgs,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum TcbUpdate {
    Standard,
    Early,
}

pub fn measurement(file: &Path) -> Result<()> {
    let signature = Signature::parse(&tls::read(file)?)?;
    if signature.is_debug {
        output::note("This is a debug build, which `unseal` refuses.");
    }
    output::line(signature.measurement)
}

struct Keeper<'a> {
    endpoint: &'a str,
    key_file: &'a Path,
    authority: Authority,
    provision: Provision,
    heartbeats: Heartbeats,
    /// What `--accept-loss` names, once a server has carried that out.
    lost: Option<Heartbeat>,
    args: UnsealArgs,
}

pub fn unseal(store: &StoreArgs, args: UnsealArgs) -> Result<()> {
    let (Some(endpoint), Some(key_file), None) = (&store.endpoint, &store.key_file, &store.dir)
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
    let mut keeper = Keeper {
        endpoint,
        key_file,
        provision: provision(&args)?,
        authority: ca::load(&args.ca)?,
        heartbeats: Heartbeats::new(store.expect.clone(), args.heartbeat_file.clone()),
        lost: None,
        args,
    };
    // Mistakes show now, and not at the server's next restart.
    keeper.args.trust()?;
    let expects_nothing = keeper.heartbeats.expected(None)?.is_empty();
    let is_unguarded = keeper.key()?.witnesses().is_none() && expects_nothing;
    if keeper.args.insecure_skip_attestation {
        output::note(
            "WARNING: attestation is OFF. Whoever answers gets the key, and a certificate as an enclave.",
        );
    } else if keeper.args.min_tcb_evaluation.is_none() {
        output::note(
            "No --min-tcb-evaluation: collateral of any TCB evaluation would be accepted.",
        );
    }
    if is_unguarded && !keeper.args.create {
        output::note("No witness and no heartbeat: an older copy of the store would be accepted.");
    }
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .map_err(Failure::other)?;
    runtime.block_on(async {
        if keeper.args.watch { keeper.watch().await } else { keeper.attend().await.map(drop) }
    })
}

fn provision(args: &UnsealArgs) -> Result<Provision> {
    let mut provision = Provision::default();
    provision.hosts.clone_from(&args.hosts);
    let request = &mut provision.request;
    request.create = args.create.then(|| args.creation.suite.unwrap_or_default().to_string());
    request.compression = args.creation.compression.map(|it| it.to_string());
    request.accept_loss = args.accept_loss.as_ref().map(Heartbeat::to_string);
    request.old_key_file = args
        .old_key_file
        .as_deref()
        .map(local::key)
        .transpose()?
        .map(|it| it.to_text().to_string());
    if let Some(settings) = args.etcd.settings() {
        let etcd = request.etcd_api.insert(Default::default());
        etcd.keep_revisions = settings.keep_revisions;
        etcd.progress_interval_ms =
            settings.progress_interval.as_millis().max(1).try_into().unwrap_or(u32::MAX);
    }
    if let Some(url) = &args.bucket {
        let given = objects::Bucket::from_env(url).map_err(Failure::usage)?;
        if !args.insecure_skip_attestation
            && given.endpoint.as_ref().is_some_and(|it| !it.starts_with("https://"))
        {
            output::note(
                "The bucket's endpoint has no TLS, so the host can replay the enclave's requests.",
            );
        }
        let sent = request.bucket.insert(Default::default());
        (sent.url, sent.access_key_id) = (given.url, given.access_key_id);
        sent.secret_access_key = given.secret_access_key.to_string();
        sent.session_token = given.session_token.map(|token| token.to_string());
        (sent.region, sent.endpoint, sent.ca) = (given.region, given.endpoint, given.ca);
    }
    Ok(provision)
}

impl UnsealArgs {
    /// Made anew for each unsealing, so that a file of collateral can be renewed.
    fn trust(&self) -> Result<Trust> {
        let collateral = match (&self.collateral, &self.pccs) {
            _ if self.insecure_skip_attestation => return Ok(Trust::InsecureAnyone),
            (Some(file), _) => Collateral::from_json(&tls::read(file)?)?,
            (None, url) => {
                let ca = self.pccs_ca.as_deref().map(tls::read).transpose()?;
                let pccs = Collateral::from_pccs(
                    url.as_deref().unwrap_or_default(),
                    ca.as_ref().map(|pem| pem.as_slice()),
                )?;
                if self.tcb_update == Some(TcbUpdate::Early) { pccs.early() } else { pccs }
            }
        };
        let policy = Policy::new(self.mrenclave.clone(), collateral)
            .min_tcb_evaluation(self.min_tcb_evaluation.unwrap_or(0));
        Ok(Trust::Attested(
            self.accept_tcb.iter().try_fold(policy, |policy, it| policy.accept_tcb_status(it))?,
        ))
    }
}

impl Keeper<'_> {
    /// Read anew for each unsealing, so that the key can be rotated.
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
    async fn attend(&mut self) -> Result<Session> {
        let (provision, trust) = (self.next_provision()?, self.args.trust()?);
        match owner::unseal(self.endpoint, &trust, &self.authority, provision).await {
            Ok(unsealed) => {
                if let Some(it) = unsealed.attested {
                    output::note(format_args!(
                        "Attested {}, with TCB status {} in evaluation {}.",
                        it.measurement, it.tcb_status, it.tcb_evaluation
                    ));
                }
                output::note("Unsealed.");
                self.lost = self.giving_up().cloned();
                self.forget_acts();
                self.heartbeats.unsealed(parse_heartbeat(&unsealed.heartbeat)?);
                let session = Session::connect(self.endpoint, &self.authority).await?;
                self.check(session).await
            }
            Err(error) if may_be_unsealed(&error) => {
                let session = match Session::connect(self.endpoint, &self.authority).await {
                    Ok(session) => self.check(session).await?,
                    Err(stranger @ owner::Error::Stranger) => return Err(stranger.into()),
                    Err(cause) if matches!(error, owner::Error::NotSealed) => {
                        return Err(cause.into());
                    }
                    Err(_) => return Err(error.into()),
                };
                self.forget_acts();
                output::note("The server is unsealed already.");
                Ok(session)
            }
            Err(error) => Err(error.into()),
        }
    }

    fn next_provision(&self) -> Result<Provision> {
        let mut provision = self.provision.clone();
        let request = &mut provision.request;
        let expected = self.heartbeats.expected(self.giving_up())?;
        request.also_expect = expected.iter().map(Heartbeat::to_string).collect();
        // An earlier release reads only this field, so it gets the newest.
        request.expect = request.also_expect.pop();
        request.key_file = self.key()?.to_text().to_string();
        Ok(provision)
    }

    /// The loss that the next unsealing accepts, or that an earlier one has.
    fn giving_up(&self) -> Option<&Heartbeat> {
        match self.provision.request.accept_loss {
            Some(_) => self.args.accept_loss.as_ref(),
            None => self.lost.as_ref(),
        }
    }

    /// These are acts of the owner's, which a restart must not repeat.
    fn forget_acts(&mut self) {
        let request = &mut self.provision.request;
        (request.create, request.accept_loss, request.old_key_file) = (None, None, None);
    }

    async fn check(&mut self, mut session: Session) -> Result<Session> {
        self.heartbeats.renew(&mut session, self.lost.as_ref()).await?;
        Ok(session)
    }

    async fn watch(&mut self) -> Result<()> {
        let mut complaint = String::new();
        loop {
            let failure = match self.attend().await {
                Ok(session) => {
                    complaint.clear();
                    self.follow(session).await
                }
                Err(failure) => failure,
            };
            let is_down = failure.message.starts_with("no answer");
            if failure.message != complaint {
                output::note(format_args!("sealstone: {}", failure.message));
                complaint = failure.message;
            }
            sleep(if is_down { POLL_EVERY } else { PAUSE_AFTER_REFUSAL }).await;
        }
    }

    /// Keeps the server's heartbeats for as long as it gives them.
    async fn follow(&mut self, mut session: Session) -> Failure {
        loop {
            sleep(POLL_EVERY).await;
            if let Err(failure) = self.heartbeats.renew(&mut session, self.lost.as_ref()).await {
                return failure;
            }
        }
    }
}

/// Besides the plain case, another `unseal` may have come first, or the reply may have been lost.
fn may_be_unsealed(error: &owner::Error) -> bool {
    match error {
        owner::Error::NotSealed => true,
        owner::Error::Server(error) => matches!(error.reason(), None | Some(Reason::AlreadyExists)),
        _ => false,
    }
}
