//! The witnesses that a Sealstone key file can name.
//!
//! | URL | Witness |
//! |---|---|
//! | `https://HOST:PORT` | An etcd server, known by a CA that the key file holds |
//! | `http://HOST:PORT` | An etcd server without TLS. Whoever controls the network can forge its answers |
//! | `file:DIRECTORY` | A directory on a disk that the owner trusts |
//!
//! The engine logs a witness that fails, with the cause, and logs its return. This crate adds only
//! what the engine cannot see: at the debug level, each connection to etcd that it makes or drops.
//!
//! ```
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let scratch = tempfile::tempdir()?;
//! # let trusted = tempfile::tempdir()?;
//! # let dir = scratch.path().join("data");
//! # let url = format!("file:{}", trusted.path().display());
//! let address = witness::address(&url, &witness::Tls::default())?;
//! let witnesses = lsm::witness::Witnesses::new(vec![address], 0)?;
//! let key = lsm::KeyFile::generate()?.with_witnesses(witnesses);
//! let db = lsm::Db::create(dir, &key, lsm::Options::default().connector(witness::connect))?;
//!
//! let position = db.put("k", "v")?;
//! db.wait_stable(position)?;
//! assert_eq!(db.fresh()?.get("k")?.as_deref(), Some(&b"v"[..]));
//! # Ok(())
//! # }
//! ```

mod etcd;
mod file;
mod tls;

use std::io;

use lsm::witness::{Address, Witness};

pub use tls::Tls;

/// The witness at `address`, for [`lsm::Options::connector`]. Nothing is contacted yet.
///
/// # Errors
///
/// Returns [`io::ErrorKind::InvalidInput`] if the URL is none of the three kinds, if a directory's
/// path is relative, or if the certificates are malformed or do not suit the URL. `https://` needs
/// a CA, and the other kinds take no certificates.
pub fn connect(address: &Address) -> io::Result<Box<dyn Witness>> {
    let tls = Tls::from_settings(address)?;
    match file::directory(address.url()) {
        Some(_) if tls.is_given() => Err(invalid("a file witness takes no certificates")),
        Some(directory) => Ok(Box::new(file::FileWitness::new(directory)?)),
        None => Ok(Box::new(etcd::Etcd::new(address.url(), &tls)?)),
    }
}

/// Checks a witness's URL and certificates, and joins them into an address for a key file. A
/// relative directory is made absolute.
///
/// # Errors
///
/// Returns [`io::ErrorKind::InvalidInput`] for whatever [`connect`] refuses, for white space in the
/// URL of a server, and for a path that is empty or not UTF-8. Returns the system's error if a path
/// is relative and the current directory is unknown.
pub fn address(url: &str, tls: &Tls) -> io::Result<Address> {
    let url = match file::directory(url) {
        Some(directory) => file::url(&std::path::absolute(directory)?)?,
        None => url.trim_end_matches('/').to_owned(),
    };
    if url.contains(char::is_whitespace) {
        return Err(invalid("a witness's URL has no spaces"));
    }
    let address = tls.append_to(&url).parse().map_err(invalid)?;
    connect(&address).map(|_| address)
}

fn invalid(message: impl ToString) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidInput, message.to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bad_address_is_refused_with_its_cause() {
        let none = Tls::default;
        let ca = |pem: &str| Tls::default().ca(pem);
        for (url, tls, cause) in [
            ("127.0.0.1:2379", none(), "https://HOST:PORT"),
            ("ftp://127.0.0.1:2379", none(), "https://HOST:PORT"),
            ("http://127.0.0.1:2379/path", none(), "https://HOST:PORT"),
            ("http://user:password@127.0.0.1:2379", none(), "https://HOST:PORT"),
            ("http://127.0.0.1:2379 ca=", none(), "spaces"),
            ("https://127.0.0.1:2379", none(), "needs the CA"),
            ("https://127.0.0.1:2379", ca("text"), "not a PEM certificate"),
            ("http://127.0.0.1:2379", ca("text"), "plaintext"),
            ("file:/trusted", ca("text"), "no certificates"),
        ] {
            let error = address(url, &tls).unwrap_err().to_string();
            assert!(error.contains(cause), "{url}: {error}");
        }
    }
}
