//! The write path: a batch queues, and a leader commits it to the log and then to the MemTable.

mod admission;
mod commit;
mod controller;
mod queue;
#[cfg(test)]
mod tests;

pub(crate) use self::admission::Admission;
pub(crate) use self::commit::{Writer, max_operations};
pub(crate) use self::controller::WriteController;
