//! The owner's calls about the policy by which members admit each other.

use std::sync::Arc;

use backend::Member;
use machine::shard::Admission;
use rpc::Result;
use sealstone_proto::v1::{self, Reason};

use crate::sponsor::Sponsor;

pub(super) async fn set(
    member: Arc<Member>,
    sponsor: Option<Arc<Sponsor>>,
    request: v1::SetPolicyRequest,
) -> Result<v1::SetPolicyResponse> {
    if request.policy.is_some() {
        let message = "this member cannot admit others; it must be started sealed, be built with the \
                       feature `admission`, and have its store in no bucket";
        sponsor.ok_or_else(|| Reason::InvalidInput.status(message))?.check(&request)?;
    }
    let replace = |cluster, admission: &mut Option<Admission>| {
        let admitted = admission.take().map(|it| it.admitted).unwrap_or_default();
        let v1::SetPolicyRequest { policy, certificate, tls_key } = request.clone();
        *admission =
            policy.map(|policy| Admission { cluster, policy, certificate, tls_key, admitted });
        Ok(v1::SetPolicyResponse {})
    };
    Ok(member.shards().change_admission(replace).await?)
}

pub(super) async fn get(
    member: Arc<Member>,
    _: v1::GetPolicyRequest,
) -> Result<v1::GetPolicyResponse> {
    let describe = |it: &Admission| v1::GetPolicyResponse {
        policy: Some(it.policy.clone()),
        admitted: it.admitted.clone(),
    };
    let read =
        member.shards().change_admission(|_, admission| Ok(admission.as_ref().map(describe)));
    Ok(read.await?.unwrap_or_default())
}
