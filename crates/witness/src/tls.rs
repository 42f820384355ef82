//! A witness's certificates, as settings in a key file.

use std::io;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use lsm::witness::Address;
use zeroize::Zeroizing;

use crate::invalid;

type Pem = Option<Zeroizing<Vec<u8>>>;

/// The TLS settings for an etcd witness: the CA to trust, and the certificate to present.
#[derive(Clone, Default)]
#[must_use]
pub struct Tls {
    pub(crate) ca: Pem,
    pub(crate) certificate: Pem,
    pub(crate) key: Pem,
}

impl Tls {
    /// Accepts only a certificate for the URL's host from this PEM CA. No other is trusted.
    pub fn ca(self, pem: impl AsRef<[u8]>) -> Self {
        Self { ca: keep(pem), ..self }
    }

    /// Presents this PEM certificate chain and key.
    pub fn identity(self, certificate: impl AsRef<[u8]>, key: impl AsRef<[u8]>) -> Self {
        Self { certificate: keep(certificate), key: keep(key), ..self }
    }

    pub(crate) fn is_given(&self) -> bool {
        self.settings().next().is_some()
    }

    fn settings(&self) -> impl Iterator<Item = (&str, &[u8])> {
        let all = [("ca", &self.ca), ("cert", &self.certificate), ("key", &self.key)];
        all.into_iter().filter_map(|(name, pem)| Some((name, pem.as_ref()?.as_slice())))
    }

    /// Returns `url` followed by these settings, as a key file's `witness` line has them.
    pub(crate) fn append_to(&self, url: &str) -> Zeroizing<String> {
        let len = url.len() + self.settings().map(|(_, pem)| 16 + 2 * pem.len()).sum::<usize>();
        let mut text = Zeroizing::new(String::with_capacity(len));
        text.push_str(url);
        for (name, pem) in self.settings() {
            text.extend([" ", name, "="]);
            BASE64_STANDARD.encode_string(pem, &mut text);
        }
        text
    }

    pub(crate) fn from_settings(address: &Address) -> io::Result<Self> {
        let mut tls = Self::default();
        for (name, value) in address.settings() {
            let field = match name {
                "ca" => &mut tls.ca,
                "cert" => &mut tls.certificate,
                "key" => &mut tls.key,
                _ => return Err(invalid("it has a setting other than `ca`, `cert` and `key`")),
            };
            let pem = BASE64_STANDARD.decode(value);
            *field = Some(pem.map_err(|_| invalid(format!("its `{name}` is not base64")))?.into());
        }
        Ok(tls)
    }
}

fn keep(pem: impl AsRef<[u8]>) -> Pem {
    Some(pem.as_ref().to_vec().into())
}
