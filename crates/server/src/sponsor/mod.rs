//! Members admit members, so that a restarted enclave needs no owner.
//!
//! The owner's request that sets a policy is a member's *mandate*. It is never stored, and comes only
//! from the owner or with the member's own admission. So the root key alone can neither forge a policy
//! nor read the cluster's TLS key.
//!
//! A member with a mandate calls each slot that has fallen silent. If a sealed process answers there:
//!
//! 1. It verifies a quote that binds the connection's TLS key and a fresh challenge, and holds that to
//!    the mandate's policy.
//! 2. It commits the admission, on condition that the mandate is the current one. So a member that is
//!    cut off, or that has missed a change, admits nobody.
//! 3. Only then does it send the keys, over that connection. They are those from before the commit, so
//!    an admission that was delayed past a change of policy gives no later key away.

mod newcomer;
mod rounds;

use std::convert::Infallible;
use std::sync::Arc;

use attestation::{Attested, Policy};
use backend::Member;
use machine::shard::Admission;
use parking_lot::Mutex;
use prost::Message;
use replication::MAX_SLOTS;
use sealstone_proto::v1::{self, AdmitRequest, Admitted, Reason, SetPolicyRequest, UnsealRequest};
use tonic::Status;

use self::newcomer::Newcomer;
use crate::net::Transport;
use crate::sealed::OwnerCa;

const MAX_MEASUREMENTS: usize = 16;
/// The most that a policy takes, with its certificate and key.
const MAX_POLICY_BYTES: usize = 64 << 10;

/// What a member that was started sealed needs to admit others.
pub(crate) struct Sponsor {
    /// What all members are unsealed with alike.
    common: UnsealRequest,
    owner: Option<OwnerCa>,
    mandate: Mutex<Option<Arc<SetPolicyRequest>>>,
    /// The owner's requests take turns, so that a slow one replaces no later mandate.
    turn: tokio::sync::Mutex<()>,
}

impl Sponsor {
    pub fn new(
        common: UnsealRequest,
        owner: Option<OwnerCa>,
        mandate: Option<SetPolicyRequest>,
    ) -> Option<Self> {
        let mandate = Mutex::new(mandate.map(Arc::new));
        Some(Self { common, owner, mandate, turn: tokio::sync::Mutex::default() })
    }

    /// Admits whoever may be admitted, for as long as it is polled.
    pub async fn run(&self, member: &Member) -> Infallible {
        let mandate = || self.mandate.lock().clone().filter(|it| member.shards().admits_by(it));
        rounds::run(member, mandate, |mandate, address| self.visit(member, mandate, address)).await
    }

    /// Takes `request` as its mandate once `commit` has shown it to be the current one.
    pub async fn hold(
        &self,
        request: &SetPolicyRequest,
        commit: impl Future<Output = Result<(), Status>>,
    ) -> Result<(), Status> {
        let _turn = self.turn.lock().await;
        commit.await?;
        *self.mandate.lock() = request.policy.is_some().then(|| Arc::new(request.clone()));
        Ok(())
    }

    /// Refuses a policy by which nobody could be admitted.
    pub fn check(&self, request: &SetPolicyRequest) -> Result<(), Status> {
        let SetPolicyRequest { policy: Some(policy), certificate, tls_key, .. } = request else {
            return Ok(());
        };
        if request.encoded_len() > MAX_POLICY_BYTES {
            return Err(
                Reason::LimitExceeded.status("a policy may take 64 KiB with its certificate")
            );
        }
        parse(policy)?;
        Transport::tls(certificate.as_bytes(), tls_key.as_bytes()).map_err(invalid)?;
        if self.owner.as_ref().is_some_and(|ca| !ca.has_certified(certificate, tls_key)) {
            return Err(invalid("the members name another CA as their owner's"));
        }
        Ok(())
    }

    /// Admits the process at `address`, if a sealed one answers there.
    async fn visit(
        &self,
        member: &Member,
        mandate: Arc<SetPolicyRequest>,
        address: String,
    ) -> Result<(), Status> {
        let Some(mut newcomer) = Newcomer::reach(&address).await else { return Ok(()) };
        let challenge = authcrypto::random_bytes().map_err(invalid)?;
        let attested = newcomer.attest(challenge).await?;
        parse(mandate.policy.as_ref().ok_or_else(|| refused("there is no policy"))?)?
            .check(&attested, &newcomer.fingerprint, &challenge)
            .map_err(refused)?;
        let keys = member.rotation().keys();
        // The rotation might pass the newcomer by, which would then trust the old key for good.
        if keys.other().is_some() {
            return Err(refused("a key rotation is unfinished"));
        }
        let commit = member.shards().change_admission(|generation, admission| {
            if !admission.is_from(&mandate, generation) {
                return Err(refused("the policy has changed").into());
            }
            let has_slot = |it: &&shards::Replica| it.membership.slot_at(&address).is_some();
            let cluster =
                member.group().inspect(|it| Some(it.replica.as_ref().filter(has_slot)?.cluster));
            record(admission, &address, &attested);
            Ok(cluster.ok_or_else(|| refused("its slot has been removed"))?)
        });
        let cluster = commit.await?;
        let unseal = Some(UnsealRequest {
            key_file: keys.current().to_text().to_string(),
            previous_key_file: None,
            certificate: mandate.certificate.clone(),
            ..self.common.clone()
        });
        let (tls_key, mandate) = (mandate.tls_key.clone(), mandate.encode_to_vec());
        newcomer.admit(AdmitRequest { unseal, tls_key, cluster, mandate }).await?;
        tracing::info!(?address, measurement = %attested.measurement, "admitted a member");
        Ok(())
    }
}

/// The count changes the record each time, so that each admission is a commit.
fn record(admission: &mut Admission, address: &str, attested: &Attested) {
    let admitted = &mut admission.admitted;
    let last = admitted.extract_if(.., |it| it.peer_address == address).last();
    admitted.insert(
        0,
        Admitted {
            peer_address: address.into(),
            measurement: attested.measurement.to_string(),
            tcb_status: attested.tcb_status.clone(),
            count: last.map_or(0, |it| it.count).wrapping_add(1),
        },
    );
    admitted.truncate(MAX_SLOTS);
}

fn parse(stored: &v1::Policy) -> Result<Policy, Status> {
    if !(1..=MAX_MEASUREMENTS).contains(&stored.measurements.len()) {
        return Err(invalid(format_args!("a policy has 1 to {MAX_MEASUREMENTS} measurements")));
    }
    let measurements = stored.measurements.iter().map(|text| text.parse());
    let mut policy = Policy::new(measurements.collect::<Result<_, _>>().map_err(invalid)?);
    policy.min_tcb_evaluation = stored.min_tcb_evaluation;
    policy.min_collateral_date = stored.min_collateral_date;
    stored
        .tcb_statuses
        .iter()
        .try_fold(policy, |policy, it| policy.accept_tcb_status(it))
        .map_err(invalid)
}

fn invalid(cause: impl ToString) -> Status {
    Reason::InvalidInput.status(cause.to_string())
}

fn refused(cause: impl ToString) -> Status {
    Reason::PermissionDenied.status(cause.to_string())
}
