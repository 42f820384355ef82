//! After damage: finding all of it, and saving what still authenticates.
//!
//! Where part of a table is lost, it may have held a newer version of any key in its range. So in
//! that range only newer tables and the logs count, and a key that they do not know is left out.

pub use crate::api::salvage::{Assessment, AtRisk, assess};
