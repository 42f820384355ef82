//! The witnesses of a server that was started sealed.
//!
//! Whoever unseals it chooses their addresses, and then reads the store's errors. So what answers
//! there is quoted only in the server's log, and never to a caller.

use std::io;
use std::time::Duration;

use lsm::witness::{Address, Witness};

use crate::output::{self, Escaped};

const MAX_LOGGED: usize = 200;
/// Each entry is a word that a witness's error may contain, and what the caller is told in its place.
const CAUSES: [(&str, &str); 5] = [
    ("refused", "refuses connections"),
    ("lookup", "its name does not resolve"),
    ("timed out", "does not answer in time"),
    ("certificate", "a certificate is not accepted; the server's log says more"),
    ("alert", "TLS fails; the server's log says more"),
];

/// A witness whose errors are replaced with fixed phrases.
struct Discreet {
    witness: Box<dyn Witness>,
    /// The last failure that was logged, so that one which repeats is logged only once.
    last_logged: String,
}

pub(crate) fn connect(address: &Address) -> io::Result<Box<dyn Witness>> {
    Ok(Box::new(Discreet { witness: witness::connect(address)?, last_logged: String::new() }))
}

impl Discreet {
    fn reword(&mut self, error: io::Error) -> io::Error {
        let text: String = error.to_string().chars().take(MAX_LOGGED).collect();
        let cause = CAUSES.iter().find(|(word, _)| text.contains(word));
        let cause = cause.map_or("fails; the server's log says why", |(_, cause)| cause);
        if text != self.last_logged {
            output::note(format_args!("A witness fails: {}", Escaped(text.as_bytes())));
            self.last_logged = text;
        }
        match error.kind() {
            io::ErrorKind::Other => io::Error::other(cause),
            kind => kind.into(),
        }
    }
}

impl Witness for Discreet {
    fn read(&mut self, register: &str, timeout: Duration) -> io::Result<Option<Vec<u8>>> {
        self.witness.read(register, timeout).map_err(|error| self.reword(error))
    }

    fn compare_and_swap(
        &mut self,
        register: &str,
        expected: Option<&[u8]>,
        new: &[u8],
        timeout: Duration,
    ) -> io::Result<Option<Vec<u8>>> {
        let outcome = self.witness.compare_and_swap(register, expected, new, timeout);
        outcome.map_err(|error| self.reword(error))
    }
}
