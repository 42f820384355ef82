//! A call to etcd's API, under the same rights and the same budget as any other.

use std::ops::Bound::Included;
use std::sync::Arc;

use etcd::{Caller, Span};
use hyper::Uri;
use rpc::Share;
use sealstone_proto::v1::{KeyRange, Right};

use crate::access::ETCD_KEYSPACE;
use crate::call::Call;

pub(crate) struct EtcdCaller {
    pub call: Call,
    pub uri: Uri,
}

impl Caller for EtcdCaller {
    fn may(&self, right: etcd::Right, span: Option<&Span>) -> bool {
        let right = match right {
            etcd::Right::Read => Right::Read,
            etcd::Right::Write => Right::Write,
            etcd::Right::Admin => Right::Admin,
        };
        let is_within = |prefix: &[u8], span: &Span| {
            KeyRange::new::<&Vec<u8>>((Included(&span.start), span.end.as_ref())).is_within(prefix)
        };
        let covers =
            |prefix: &[u8]| prefix.is_empty() || span.is_none_or(|span| is_within(prefix, span));
        self.call.rights().has(ETCD_KEYSPACE, right, covers)
    }

    fn begin_write(&self) -> Option<Arc<()>> {
        self.call.access.begin_write(self.call.client)
    }

    fn share(&self) -> &Share {
        &self.call.share
    }

    fn url(&self) -> String {
        let authority = self.uri.authority().map_or("", |authority| authority.as_str());
        format!("{}://{authority}", self.uri.scheme_str().unwrap_or("https"))
    }
}
