//! The owner's calls about the policy by which members admit each other.

use std::sync::Arc;

use backend::Member;
use machine::audit::event;
use machine::shard::Admission;
use rpc::Result;
use sealstone_proto::v1::{self, Reason};

use crate::call::Visitor;
use crate::sponsor::Sponsor;

pub(super) async fn set(
    member: Arc<Member>,
    sponsor: Option<Arc<Sponsor>>,
    visitor: Visitor,
    request: v1::SetPolicyRequest,
) -> Result<v1::SetPolicyResponse> {
    if request.policy.is_some() {
        let message = "this member cannot admit others; it must be started sealed, be built with the \
                       feature `admission`, and have its store in no bucket";
        sponsor.as_ref().ok_or_else(|| Reason::InvalidInput.status(message))?.check(&request)?;
    }
    let replace = |generation, admission: &mut Admission| {
        if admission.is_from(&request, generation) {
            return Ok(());
        } else if (request.generation, request.serial) != (generation, admission.serial) {
            return Err(Reason::Conflict.status("the policy has changed meanwhile").into());
        }
        *admission = Admission {
            generation,
            serial: request.serial.wrapping_add(1),
            policy: request.policy.clone(),
            certificate: request.certificate.clone(),
            admitted: std::mem::take(&mut admission.admitted),
        };
        Ok(())
    };
    let builds = request.policy.as_ref().map(|policy| policy.measurements.join(" "));
    let event = event("set-policy", builds.unwrap_or_else(|| "none".into()));
    let change = async { Ok(member.shards().change_admission(replace).await?) };
    let commit = visitor.change(&member, event, change);
    match sponsor {
        Some(sponsor) => sponsor.hold(&request, commit).await?,
        None => commit.await?,
    }
    Ok(v1::SetPolicyResponse {})
}

pub(super) async fn get(
    member: Arc<Member>,
    _: Visitor,
    _: v1::GetPolicyRequest,
) -> Result<v1::GetPolicyResponse> {
    let describe = |generation, it: &mut Admission| {
        Ok(v1::GetPolicyResponse {
            policy: it.policy.clone(),
            admitted: it.admitted.clone(),
            generation,
            serial: it.serial,
            lapsed: it.policy.is_some() && it.generation != generation,
        })
    };
    Ok(member.shards().change_admission(describe).await?)
}
