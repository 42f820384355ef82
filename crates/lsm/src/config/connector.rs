//! How the engine reaches a witness.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use super::Address;

/// A server of named registers. Each call is atomic, and what it reports is durable.
///
/// A call should give up after about `timeout`. One that fails may still take effect, even later.
pub trait Witness: Send {
    /// Returns what the register holds, or `None` if it does not exist.
    ///
    /// # Errors
    ///
    /// Any error if the witness gives no answer within about `timeout`. A register that does not
    /// exist is `Ok(None)`.
    fn read(&mut self, register: &str, timeout: Duration) -> io::Result<Option<Vec<u8>>>;

    /// Stores `new` if the register holds `expected`. Returns what it holds afterwards.
    ///
    /// # Errors
    ///
    /// Any error if the witness gives no answer within about `timeout`. A register that holds
    /// something other than `expected` is not an error.
    fn compare_and_swap(
        &mut self,
        register: &str,
        expected: Option<&[u8]>,
        new: &[u8],
        timeout: Duration,
    ) -> io::Result<Option<Vec<u8>>>;
}

type Connect = dyn Fn(&Address) -> io::Result<Box<dyn Witness>> + Send + Sync;

#[derive(Clone)]
pub(crate) struct Connector(pub(crate) Arc<Connect>);

impl std::fmt::Debug for Connector {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Connector")
    }
}
