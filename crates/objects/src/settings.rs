//! Checks each setting of a bucket, since the S3 library panics on a malformed one.
//!
//! White space around a value is dropped, as a file or a secret store often adds a line end. An
//! error names the setting and never shows its value, which may be a secret in the wrong place.

use std::io;

use object_store::{Certificate, path::Path};
use reqwest::Url;

/// The longest URL. It is S3's limit for an object's key, and ample for an endpoint.
const MAX_URL_LEN: usize = 1024;

/// A check of one setting. It takes the name and the value, and returns the trimmed value.
pub(crate) type Check = fn(&str, &str) -> io::Result<String>;

/// Checks a credential or the name of a file, which may be any text on one line.
pub(crate) fn text(name: &str, value: &str) -> io::Result<String> {
    let value = trim(value);
    if value.contains(char::is_control) {
        return Err(invalid(format!("{name} has a line break or a control character inside it")));
    }
    Ok(value.into())
}

pub(crate) fn required_text(name: &str, value: &str) -> io::Result<String> {
    let value = text(name, value)?;
    if value.is_empty() {
        return Err(invalid(format!("{name} is blank")));
    }
    Ok(value)
}

pub(crate) fn region(name: &str, value: &str) -> io::Result<String> {
    let value = trim(value);
    if !is_name(value) {
        return Err(invalid(format!("{name} is not the name of a region, such as us-east-1")));
    }
    Ok(value.into())
}

/// Checks the URL of a service. A missing scheme is refused, as a guess would choose between TLS
/// and plaintext.
pub(crate) fn endpoint(name: &str, value: &str) -> io::Result<String> {
    let value = trim(value);
    let is_plain = |url: &Url| {
        ["http", "https"].contains(&url.scheme())
            && !url.authority().contains('@')
            && url.query().or(url.fragment()).is_none()
            && url.as_str().len() <= MAX_URL_LEN
            && url.as_str().parse::<http::Uri>().is_ok()
    };
    match Url::parse(value) {
        Ok(url) if is_plain(&url) && !value.contains(char::is_whitespace) => {
            Ok(url.as_str().trim_end_matches('/').into())
        }
        _ => Err(invalid(format!("{name} does not lead to https://HOST:PORT or http://HOST:PORT"))),
    }
}

pub(crate) fn certificates(name: &str, pem: &str) -> io::Result<Vec<Certificate>> {
    match Certificate::from_pem_bundle(trim(pem).as_bytes()) {
        Ok(certificates) if !certificates.is_empty() => Ok(certificates),
        _ => Err(invalid(format!("{name} is not a file of PEM certificates"))),
    }
}

/// Splits `url` into the bucket's name and the prefix. Only a line end is trimmed, as a prefix may
/// end in a space.
pub(crate) fn location(url: &str) -> io::Result<(&str, Path)> {
    let parse = || {
        let rest = url.trim_end_matches(['\r', '\n']).strip_prefix("s3://")?;
        let (name, prefix) = rest.split_once('/').unwrap_or((rest, ""));
        let prefix = Path::parse(prefix).ok()?;
        (is_name(name) && url.len() <= MAX_URL_LEN).then_some((name, prefix))
    };
    parse().ok_or_else(|| invalid("a bucket is s3://BUCKET or s3://BUCKET/PREFIX"))
}

pub(crate) fn invalid(message: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidInput, message.into())
}

fn trim(value: &str) -> &str {
    value.trim_start_matches('\u{feff}').trim()
}

/// Whether `text` can name a bucket or a region. This allows more than Amazon does, as other
/// services have their own rules.
fn is_name(text: &str) -> bool {
    text.contains(|c: char| c.is_ascii_alphanumeric())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.:".contains(c))
}

/// An I/O error of this `kind` whose text is `message`, and whose `source()` is `cause`.
pub(crate) fn caused_by(
    kind: io::ErrorKind,
    message: String,
    cause: impl std::error::Error + Send + Sync + 'static,
) -> io::Error {
    #[derive(Debug, thiserror::Error)]
    #[error("{0}")]
    struct Caused(String, #[source] Box<dyn std::error::Error + Send + Sync>);

    io::Error::new(kind, Caused(message, Box::new(cause)))
}
