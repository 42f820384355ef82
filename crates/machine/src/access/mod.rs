//! Who may do what. Rights are records in the store, so they are as fresh as its data is.

mod owners;
mod principal;
mod rights;
mod table;

pub use self::owners::Succession;
pub use self::principal::{ClientId, Principal};
pub use self::rights::{ETCD_KEYSPACE, Rights, check_name, check_scope};
pub(crate) use self::table::{RightsTable, stored_rights};
