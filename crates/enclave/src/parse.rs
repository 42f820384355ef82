//! The values of options, as people write them.

use std::net::SocketAddr;
use std::time::Duration;

/// Parses `1048576`, `64M`, `64MB` or `64 MiB`. Every unit is a power of 1024.
///
/// # Errors
///
/// Says what was expected, if `text` is not of that form or the number is too large.
pub fn size(text: &str) -> Result<usize, &'static str> {
    let text = text.trim().to_ascii_lowercase();
    let digits = text.trim_end_matches(|c: char| c.is_ascii_alphabetic());
    let shift = match text.split_at(digits.len()).1 {
        "" | "b" => Some(0),
        "k" | "kb" | "kib" => Some(10),
        "m" | "mb" | "mib" => Some(20),
        "g" | "gb" | "gib" => Some(30),
        _ => None,
    };
    shift
        .and_then(|shift| digits.trim().parse::<usize>().ok()?.checked_mul(1 << shift))
        .ok_or("expected a whole number of bytes, KiB, MiB or GiB, such as 64MiB")
}

/// Parses a number of seconds, which may have a fraction.
///
/// # Errors
///
/// Says what was expected, if `text` is no number, or is negative or too large.
pub fn seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    seconds.ok_or("expected a number of seconds")
}

/// Parses an IP address and a port. The only host name that it knows is `localhost`.
///
/// # Errors
///
/// Says what was expected, if `text` is not of that form.
pub fn address(text: &str) -> Result<SocketAddr, &'static str> {
    let text = text.replace("localhost:", "127.0.0.1:");
    text.parse().map_err(|_| "expected an IP address and a port, such as 127.0.0.1:7700")
}

/// Reads a host name or an IP address, and a port.
///
/// # Errors
///
/// Says what is expected.
pub fn peer_address(text: &str) -> Result<String, &'static str> {
    server::check_peer_address(text).map(|()| text.into())
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_spelling_of_a_unit_means_the_same() {
        for text in ["67108864", "65536k", "64M", "64MB", "64 MiB"] {
            assert_eq!(super::size(text), Ok(64 << 20));
        }
        for text in ["", "M", "-1", "1.5G", "1 parsec", "99999999999999G"] {
            assert!(super::size(text).is_err(), "{text}");
        }
    }
}
