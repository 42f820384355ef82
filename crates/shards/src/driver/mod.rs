//! A member's groups, as one task drives them and as all other tasks reach them.

mod driving;
mod event;
mod handle;
mod handles;
mod state;

pub use self::driving::{Driver, Work};
pub use self::event::Event;
pub use self::handle::Handle;
pub use self::handles::Handles;
pub use self::state::{Readable, Replica, State};
