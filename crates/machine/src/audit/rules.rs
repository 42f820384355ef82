//! Whose writes and reads are recorded.

use prost::Message;
use sealstone_proto::v1::{AuditLevel, AuditRule, Reason};

use crate::error::Result;
use crate::keys::{Keys, canonical};

/// Every read and write is held against each rule.
const MAX_RULES: usize = 256;

/// All rules of a store.
#[derive(Clone, PartialEq, Message)]
#[prost(skip_debug)]
pub struct Rules {
    /// No two have the same keyspace and prefix, and none is off.
    #[prost(message, repeated, tag = 1)]
    pub rules: Vec<AuditRule>,
}

impl Rules {
    /// Whether a read of `keys` is recorded. An empty name means the default keyspace.
    pub fn cover_read(&self, keyspace: &str, keys: Keys<'_>) -> bool {
        self.cover(AuditLevel::ReadsAndWrites, keyspace, keys)
    }

    /// A level from a later release is taken for the highest.
    pub(super) fn cover(&self, level: AuditLevel, keyspace: &str, keys: Keys<'_>) -> bool {
        self.rules.iter().any(|rule| {
            rule.level >= level.into()
                && rule.keyspace.as_ref().is_none_or(|name| name == canonical(keyspace))
                && keys.meet(&rule.prefix)
        })
    }

    /// The rules with `new` in the place of any on the same keys. Only the owner may lower a level.
    pub(super) fn with(&self, new: AuditRule, is_owners: bool) -> Result<Self> {
        let mut rules = self.rules.clone();
        let is_replaced =
            |old: &mut AuditRule| old.keyspace == new.keyspace && old.prefix == new.prefix;
        let old_level = rules.extract_if(.., is_replaced).next().map_or(0, |old| old.level);
        if !is_owners && (new.level < old_level || new.level() == AuditLevel::Off) {
            let message = "only the owner may have less recorded in the audit trail";
            return Err(Reason::PermissionDenied.status(message).into());
        }
        rules.extend((new.level() != AuditLevel::Off).then_some(new));
        if rules.len() > MAX_RULES {
            let message = format!("the audit trail may have {MAX_RULES} rules");
            return Err(Reason::LimitExceeded.status(message).into());
        }
        Ok(Self { rules })
    }
}
