//! What a refusal was about, on its way from the check of a right to the audit trail.

use std::fmt;
use std::sync::Arc;

use sealstone_proto::v1::AuditEvent;
use tonic::{Code, Status};

use super::event::{brief, brief_event_on};
use crate::keys::Keys;

/// The source of a status that refuses a client for who it is. A source is never sent to the client.
#[derive(Clone, Default)]
pub struct Denial(pub AuditEvent);

impl Denial {
    /// The denial of a right on `keys`.
    pub fn on(keyspace: &str, keys: Keys<'_>) -> Self {
        Self(brief_event_on(keyspace, keys))
    }

    /// The same denial, of a user of etcd's API.
    #[must_use]
    pub fn of_user(self, name: &str) -> Self {
        Self(AuditEvent { detail: format!("user {}", brief(name)), ..self.0 })
    }

    /// The denial that `status` is, if it is one.
    pub fn in_status(status: &Status) -> Option<Self> {
        let attached = std::error::Error::source(status).and_then(|it| it.downcast_ref());
        let is_one = matches!(status.code(), Code::PermissionDenied | Code::Unauthenticated);
        attached.cloned().or_else(|| is_one.then(Self::default))
    }

    /// Makes this the source of `status`.
    pub fn attach_to(self, mut status: Status) -> Status {
        status.set_source(Arc::new(self));
        status
    }
}

/// It shows nothing of the event, which has a user's keys.
impl fmt::Display for Denial {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("denied")
    }
}

impl fmt::Debug for Denial {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Denial {}

#[cfg(test)]
mod tests {
    use prost::Message;
    use sealstone_proto::v1::{KeyRange, audit_event::Keys::Prefix};

    use super::*;

    #[test]
    fn a_denial_is_small_and_prints_no_key() {
        let long = "secret é".repeat(10_000);
        let range = KeyRange::new(format!("a/1{long}")..format!("a/2{long}"));
        for (keys, prefix) in
            [(Keys::One(long.as_bytes()), &long.as_bytes()[..128]), (Keys::Range(&range), b"a/")]
        {
            let status = Denial::on(&long, keys).of_user(&long).attach_to(Status::unknown("no"));
            let Denial(event) = Denial::in_status(&status).unwrap();
            assert_eq!(event.keys, Some(Prefix(prefix.into())));
            assert!(event.encoded_len() < 420);
            assert!(!format!("{status} {status:?}").contains("secret"));
        }
    }
}
