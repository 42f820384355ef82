//! Reading a list of endpoints.

use tonic::transport::{Endpoint, Uri};

use crate::{Error, Result};

/// Splits `list` at its commas, and returns each entry as written and as parsed.
pub(crate) fn parse(list: &str) -> Result<Vec<(&str, Endpoint)>> {
    let list = list.trim();
    let entries = list.strip_suffix(',').unwrap_or(list);
    if entries.is_empty() {
        return Err(Error::Config(format!("no endpoint was given; {FORM}")));
    }
    let mut parsed: Vec<(&str, Endpoint)> = Vec::new();
    for (number, url) in (1..).zip(entries.split(',').map(str::trim)) {
        if url.is_empty() {
            return Err(Error::Config(format!("entry {number} of {list:?} is empty")));
        }
        let endpoint = Endpoint::from_shared(url.to_owned()).map_err(|_| bad_url(url))?;
        // In a list, a mistyped entry would otherwise go unnoticed until it is needed.
        let is_mistyped = entries.contains(',') && !has_host_and_valid_port(endpoint.uri());
        if is_mistyped || !matches!(endpoint.uri().scheme_str(), Some("http" | "https")) {
            return Err(bad_url(url));
        }
        if let Some((first, other)) = parsed.first()
            && other.uri().scheme() != endpoint.uri().scheme()
        {
            return Err(Error::Config(format!(
                "{first:?} and {url:?} mix http:// and https://; use one for all endpoints"
            )));
        }
        parsed.push((url, endpoint));
    }
    Ok(parsed)
}

const FORM: &str = "write https://HOST:PORT, or http://HOST:PORT for plaintext";

fn has_host_and_valid_port(uri: &Uri) -> bool {
    let (Some(authority), Some(host)) = (uri.authority(), uri.host()) else { return false };
    !host.is_empty() && (uri.port().is_some() || authority.as_str().ends_with(host))
}

fn bad_url(url: &str) -> Error {
    Error::Config(format!("{url:?} is not an endpoint; {FORM}"))
}
