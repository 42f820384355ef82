//! `unseal`: attests a sealed server and sends it the key, once or after every restart.

use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::{ArgGroup, Args};
use lsm::{Heartbeat, KeyFile};
use owner::{Authority, Collateral, Measurement, Policy, Provision, Signature, Trust};
use sealstone_client::{Client, ConnectOptions};
use tokio::time::{sleep, timeout};

use super::ca;
use crate::args::{CreationArgs, StoreArgs, parse_heartbeat};
use crate::etcd::EtcdArgs;
use crate::failure::{Failure, Result};
use crate::store::local;
use crate::{output, tls};

const POLL_EVERY: Duration = Duration::from_secs(1);
const POLL_TIMEOUT: Duration = Duration::from_secs(30);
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
    /// The CA of its certificate, if that is not a public one (PEM)
    #[arg(long, value_name = "FILE", requires = "pccs")]
    pccs_ca: Option<PathBuf>,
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
    /// Expect the heartbeat in this file, and keep the newest one there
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
    /// Its `expect` is the newest heartbeat that is known.
    provision: Provision,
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
    let provision = provision(store, &args)?;
    let mut keeper = Keeper { endpoint, key_file, authority: ca::load(&args.ca)?, provision, args };
    // Mistakes show now, and not at the server's next restart.
    keeper.args.trust()?;
    let is_unguarded =
        keeper.key()?.witnesses().is_none() && keeper.provision.request.expect.is_none();
    if keeper.args.insecure_skip_attestation {
        output::note(
            "WARNING: attestation is OFF. Whoever answers gets the key, and a certificate as an enclave.",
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

fn provision(store: &StoreArgs, args: &UnsealArgs) -> Result<Provision> {
    let kept = match args
        .heartbeat_file
        .as_ref()
        .filter(|file| file.exists() && args.accept_loss.is_none())
    {
        Some(file) => Some(parse_heartbeat(&tls::read_text(file)?)?),
        None => None,
    };
    let mut provision = Provision::default();
    provision.hosts.clone_from(&args.hosts);
    let request = &mut provision.request;
    request.expect = store.expect.clone().or(kept).map(|it| it.to_string());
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
                Collateral::from_pccs(
                    url.as_deref().unwrap_or_default(),
                    ca.as_ref().map(|pem| pem.as_slice()),
                )?
            }
        };
        let policy = Policy::new(self.mrenclave.clone(), collateral);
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
    async fn attend(&mut self) -> Result<Client> {
        let mut provision = self.provision.clone();
        provision.request.key_file = self.key()?.to_text().to_string();
        match owner::unseal(self.endpoint, &self.args.trust()?, &self.authority, provision).await {
            Ok(unsealed) => {
                if let Some(it) = unsealed.attested {
                    output::note(format_args!(
                        "Attested {}, with TCB status {}.",
                        it.measurement, it.tcb_status
                    ));
                }
                output::note("Unsealed.");
                self.keep(unsealed.heartbeat)?;
                self.connect().await
            }
            Err(owner::Error::NotSealed) => {
                let client = self.connect().await?;
                self.keep(client.heartbeat().await?)?;
                output::note("The server is unsealed already.");
                Ok(client)
            }
            Err(error) => Err(error.into()),
        }
    }

    async fn connect(&self) -> Result<Client> {
        let Authority { enclave_ca, owner, .. } = &self.authority;
        let options = ConnectOptions::default()
            .ca(&enclave_ca.certificate)
            .identity(&owner.certificate, &owner.key);
        let options = self.provision.request.expect.iter().fold(options, ConnectOptions::expect);
        Client::connect(self.endpoint, options).await.map_err(|error| {
            let note = "If its certificate is not from your CA, someone else has unsealed it; have it restarted.";
            Failure::from(error).with_note(note)
        })
    }

    async fn watch(&mut self) -> Result<()> {
        let mut complaint = String::new();
        loop {
            let failure = match self.attend().await {
                Ok(client) => {
                    complaint.clear();
                    self.follow(&client).await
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
    async fn follow(&mut self, client: &Client) -> Failure {
        loop {
            let silent = |_| Failure::other("no answer from the server");
            let heartbeat = timeout(POLL_TIMEOUT, client.heartbeat()).await.map_err(silent);
            if let Err(failure) = heartbeat.and_then(|heartbeat| self.keep(heartbeat?)) {
                return failure;
            }
            sleep(POLL_EVERY).await;
        }
    }

    fn keep(&mut self, heartbeat: String) -> Result<()> {
        let request = &mut self.provision.request;
        // These are acts of the owner's, which a restart must not repeat.
        (request.create, request.accept_loss, request.old_key_file) = (None, None, None);
        let is_new = request.expect.replace(heartbeat.clone()).is_none_or(|old| old != heartbeat);
        match &self.args.heartbeat_file {
            Some(file) if is_new || !file.exists() => {
                super::replace_file(file, &format!("{heartbeat}\n"))
            }
            _ => Ok(()),
        }
    }
}
