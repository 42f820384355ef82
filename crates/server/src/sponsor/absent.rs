//! What a build without the feature `admission` has for a sponsor: a type with no value.

use std::convert::Infallible;

use backend::Member;
use sealstone_proto::v1::{SetPolicyRequest, UnsealRequest};

use crate::sealed::OwnerCa;

pub(crate) enum Sponsor {}

impl Sponsor {
    pub fn new(_: UnsealRequest, _: Option<OwnerCa>, _: Option<SetPolicyRequest>) -> Option<Self> {
        None
    }

    pub async fn run(&self, _: &Member) -> Infallible {
        match *self {}
    }

    pub async fn hold(
        &self,
        _: &SetPolicyRequest,
        _: impl Future<Output = rpc::Result<()>>,
    ) -> rpc::Result<()> {
        match *self {}
    }

    pub fn check(&self, _: &SetPolicyRequest) -> rpc::Result<()> {
        match *self {}
    }
}
