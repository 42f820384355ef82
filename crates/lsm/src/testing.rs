//! Hooks for the simulator. They are no part of the stable API.
//!
//! The feature also adds [`Options::manual_background`](crate::Options::manual_background),
//! [`Db::step`](crate::Db::step) and
//! [`TransactionOptions::without_validation`](crate::TransactionOptions::without_validation).

pub use crate::background::Task;
