//! The gRPC services of etcd's v3 API, on a Sealstone store.
//!
//! `service` turns each write into a command for the [`backend`], and serves each read from the
//! history that the backend has published. `watch` follows that history. What a request means is
//! in [`machine::etcd`].

mod call;
mod error;
mod readers;
mod reply_room;
mod service;
mod settings;
mod store;
mod timers;
mod watch;
#[doc(hidden)]
pub mod wire;

pub use machine::etcd::errors::{no_leader, permission_denied};

pub use self::call::Caller;
pub use self::readers::READERS;
pub use self::service::{Etcd, requires_leader};
pub use self::settings::Settings;
