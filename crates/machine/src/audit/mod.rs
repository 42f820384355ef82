//! The audit trail. `docs/audit.md` says what it promises.
//!
//! - A command collects its events in a draft, which goes along with its commit. So there is no
//!   change without its entry, and no entry without its change.
//! - Entries are numbered as they are logged. Whoever has read the trail up to one has all before it.
//! - Each shard has a trail of its own, and a copy of the rules.
//! - No right reaches any of this, as it is in the keyspace that has no name.

mod denial;
mod draft;
mod event;
mod listing;
mod records;
mod refusals;
mod rules;
mod trail;

pub use self::denial::Denial;
pub(crate) use self::draft::Draft;
pub use self::event::{event, event_on};
pub(crate) use self::listing::read_page;
pub use self::listing::{Page, merge};
pub use self::records::{Origin, Record};
pub(crate) use self::records::{copy_entries, delete_entries};
pub(crate) use self::refusals::record_refusals;
pub use self::rules::Rules;
pub(crate) use self::trail::Trail;
