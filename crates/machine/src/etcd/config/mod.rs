//! What a store keeps for etcd's API beside keys and leases: its settings, its alarms, and its users.

mod auth;
mod auth_change;
mod settings;

use prost::Message;
use sealstone_proto::etcd::{AlarmMember, AlarmType};
use tonic::Status;

pub use self::auth::{Auth, Login, ROOT, Role, User};
pub use self::auth_change::{AuthChange, AuthCommand, Password};
pub use self::settings::Settings;
use super::errors::{self, ensure};

/// It is one record, which changes seldom, and is kept in memory whole.
#[derive(Clone, PartialEq, Message)]
#[prost(skip_debug)]
pub struct Config {
    /// What the operator has set.
    #[prost(message, required, tag = 1)]
    pub settings: Settings,
    /// The alarms that a client or the quota has raised.
    #[prost(message, repeated, tag = 2)]
    pub alarms: Vec<AlarmMember>,
    /// The users and the roles.
    #[prost(message, required, tag = 3)]
    pub auth: Auth,
}

impl Config {
    /// The largest record. It has room for about 25,000 users, each with a role of its own.
    pub(crate) const MAX_BYTES: usize = 4 << 20;

    /// Whether any member has this alarm.
    fn has_alarm(&self, kind: AlarmType) -> bool {
        self.alarms.iter().any(|alarm| alarm.alarm() == kind)
    }

    /// Refuses a write under the alarm `CORRUPT`, and one that `adds_data` under `NOSPACE`.
    ///
    /// # Errors
    ///
    /// etcd's error for the alarm.
    pub fn check_alarms(&self, adds_data: bool) -> Result<(), Status> {
        ensure(!self.has_alarm(AlarmType::Corrupt), errors::corrupt)?;
        ensure(!(adds_data && self.has_alarm(AlarmType::Nospace)), errors::no_space)
    }
}
