//! This process's own quotes.

use std::fs;
use std::io::{self, Write};
use std::sync::OnceLock;

use parking_lot::Mutex;

use crate::Measurement;

/// Where a quote has its enclave's measurement.
const MEASUREMENT_AT: usize = 112;

static OWN: OnceLock<Measurement> = OnceLock::new();

/// Gets a quote that binds the TLS key with this `fingerprint`, and `challenge`. Outside an SGX
/// enclave the result is empty.
///
/// # Errors
///
/// Fails if the host does not give Gramine a quote.
pub fn quote(fingerprint: &[u8; 32], challenge: &[u8; 32]) -> io::Result<Vec<u8>> {
    let quote = ask_platform(&[*fingerprint, *challenge].concat())?;
    if let Some(bytes) = quote.get(MEASUREMENT_AT..).and_then(<[u8]>::first_chunk) {
        OWN.get_or_init(|| Measurement(*bytes));
    }
    Ok(quote)
}

/// This process's measurement, once it has had a quote.
pub fn own_measurement() -> Option<Measurement> {
    OWN.get().copied()
}

fn ask_platform(report_data: &[u8]) -> io::Result<Vec<u8>> {
    #[cfg(all(feature = "simulated", debug_assertions))]
    if let Some(world) = crate::simulated::World::of_process() {
        return Ok(world.quote(report_data));
    }
    // Gramine keeps one report data for the whole process, so callers take turns.
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.lock();
    match fs::File::options().write(true).open("/dev/attestation/user_report_data") {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        file => file?.write_all(report_data)?,
    }
    fs::read("/dev/attestation/quote")
}
