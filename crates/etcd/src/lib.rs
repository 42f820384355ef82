//! The services of etcd's v3 API, on a Sealstone store.
//!
//! `service` turns each write into a command for the [`backend`], and serves each read from the
//! history that the backend has published. `watch` follows that history, `login` finds a call's user,
//! and `gateway` names the methods in JSON. What a request means is in [`machine::etcd`].

mod call;
mod error;
pub mod gateway;
mod login;
mod readers;
mod reply_room;
mod service;
mod settings;
mod store;
mod timers;
mod tokens;
mod watch;
#[doc(hidden)]
pub mod wire;

pub use machine::etcd::errors::{no_leader, permission_denied};

pub use self::call::Caller;
pub use self::readers::READERS;
pub use self::service::{Admin, Etcd, VERSION, alarms, requires_leader};
pub use self::settings::Settings;
