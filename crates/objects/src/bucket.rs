//! A location in S3, and the credentials for it. The caller always gives the credentials; no
//! metadata service is asked.

use std::sync::Arc;
use std::time::Duration;
use std::{env, fs, io};

use object_store::aws::AmazonS3Builder;
use object_store::{Certificate, ClientOptions, ObjectStore, RetryConfig, path::Path};
use zeroize::Zeroizing;

use crate::retry;
use crate::settings::{self, Check, caused_by, invalid};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

// An error names a setting by its environment variable, even if the caller set the field directly.
const KEY_ID: &str = "AWS_ACCESS_KEY_ID";
const SECRET: &str = "AWS_SECRET_ACCESS_KEY";
const TOKEN: &str = "AWS_SESSION_TOKEN";
const REGION: &str = "AWS_REGION";
const ENDPOINT: &str = "AWS_ENDPOINT_URL";
const CA_BUNDLE: &str = "AWS_CA_BUNDLE";

/// A prefix in a bucket, and how to reach it.
#[derive(Clone)]
#[non_exhaustive]
pub struct Bucket {
    /// `s3://BUCKET` or `s3://BUCKET/PREFIX`.
    pub url: String,
    /// The access key's id.
    pub access_key_id: String,
    /// The access key.
    pub secret_access_key: Zeroizing<String>,
    /// The token of temporary credentials. They are not renewed.
    pub session_token: Option<Zeroizing<String>>,
    /// The bucket's region. The default is `us-east-1`.
    pub region: Option<String>,
    /// The URL of a service other than Amazon's: `https://HOST:PORT` or `http://HOST:PORT`.
    pub endpoint: Option<String>,
    /// The PEM CAs to trust, in place of the public ones.
    pub ca: Option<String>,
    retry_for: Duration,
}

impl Bucket {
    /// A bucket of Amazon's, in the default region.
    pub fn new(url: &str, access_key_id: &str, secret_access_key: &str) -> Self {
        Self {
            url: url.into(),
            access_key_id: access_key_id.into(),
            secret_access_key: secret_access_key.to_owned().into(),
            session_token: None,
            region: None,
            endpoint: None,
            ca: None,
            retry_for: retry::RETRY_FOR,
        }
    }

    /// The bucket at `url`, with the settings in `AWS_ACCESS_KEY_ID`, `AWS_SECRET_ACCESS_KEY` and,
    /// if they are set, `AWS_SESSION_TOKEN`, `AWS_REGION`, `AWS_ENDPOINT_URL` and `AWS_CA_BUNDLE`.
    ///
    /// # Errors
    ///
    /// Returns [`io::ErrorKind::InvalidInput`] if `url` or a variable is malformed, if the access
    /// key or its id is missing, or if the CA bundle cannot be read. The message names the
    /// variable, and never shows its value.
    pub fn from_env(url: &str) -> io::Result<Self> {
        settings::location(url)?;
        let id = variable(&[KEY_ID], settings::required_text)?;
        let secret = variable(&[SECRET], settings::required_text)?.map(Zeroizing::new);
        let Some((id, secret)) = id.zip(secret) else {
            return Err(invalid(format!("set {KEY_ID} and {SECRET}; no other source is tried")));
        };
        Ok(Self {
            session_token: variable(&[TOKEN], settings::text)?.map(Zeroizing::new),
            region: variable(&[REGION, "AWS_DEFAULT_REGION"], settings::region)?,
            endpoint: variable(&["AWS_ENDPOINT_URL_S3", ENDPOINT], settings::endpoint)?,
            ca: variable(&[CA_BUNDLE], read_ca)?,
            ..Self::new(url, &id, &secret)
        })
    }

    /// Sets for how long a failing request is retried. It is for tests, and no part of the stable
    /// API.
    #[doc(hidden)]
    pub fn retry_for(&mut self, time: Duration) {
        self.retry_for = time;
    }

    pub(crate) fn connect(&self) -> io::Result<(Arc<dyn ObjectStore>, Path)> {
        let (name, prefix) = settings::location(&self.url)?;
        let region = settings::region(REGION, self.region.as_deref().unwrap_or("us-east-1"))?;
        let endpoint = match &self.endpoint {
            Some(endpoint) => settings::endpoint(ENDPOINT, endpoint),
            None => settings::endpoint(REGION, &format!("https://s3.{region}.amazonaws.com")),
        }?;
        let token = self.session_token.as_deref().map_or("", String::as_str);
        let token = settings::text(TOKEN, token)?;
        let mut builder = AmazonS3Builder::new()
            .with_bucket_name(name)
            .with_region(region)
            .with_access_key_id(settings::required_text(KEY_ID, &self.access_key_id)?)
            .with_secret_access_key(settings::required_text(SECRET, &self.secret_access_key)?)
            .with_client_options(self.client_options(&endpoint)?)
            .with_endpoint(endpoint)
            // The library's own retries miss several kinds of failure, so `retry` replaces them.
            .with_retry(RetryConfig { max_retries: 0, ..RetryConfig::default() })
            .with_http_connector(retry::Connector { retry_for: self.retry_for });
        if !token.is_empty() {
            builder = builder.with_token(token);
        }
        let store = builder.build().map_err(|cause| {
            let message = match self.ca {
                Some(_) => format!("{CA_BUNDLE} has a certificate that is unusable: {cause}"),
                None => cause.to_string(),
            };
            caused_by(io::ErrorKind::InvalidInput, message, cause)
        })?;
        Ok((Arc::new(store), prefix))
    }

    /// The HTTP client's options. The public CAs are built in, because an enclave has no system
    /// store of them.
    #[allow(deprecated, reason = "ring has no post-quantum key exchange; the docs say so")]
    fn client_options(&self, endpoint: &str) -> io::Result<ClientOptions> {
        // The HTTP client uses the process's default crypto provider. Installing one fails, and
        // does no harm, if the program has chosen one already.
        let _ = rustls::crypto::ring::default_provider().install_default();
        let roots = match &self.ca {
            Some(pem) => settings::certificates(CA_BUNDLE, pem)?,
            None => webpki_root_certs::TLS_SERVER_ROOT_CERTS
                .iter()
                .map(|der| Certificate::from_der(der).map_err(io::Error::other))
                .collect::<io::Result<_>>()?,
        };
        let options = ClientOptions::new()
            .with_allow_http(endpoint.starts_with("http://"))
            .with_no_system_certificates(true)
            .with_connect_timeout(CONNECT_TIMEOUT)
            // `retry` gives each try a timeout of its own.
            .with_timeout_disabled();
        Ok(roots.into_iter().fold(options, ClientOptions::with_root_certificate))
    }
}

/// The first of these variables that is set and not empty.
fn variable(names: &[&str], check: Check) -> io::Result<Option<String>> {
    for name in names {
        match env::var(name).map(Zeroizing::new) {
            Ok(value) if !value.is_empty() => return check(name, &value).map(Some),
            Ok(_) | Err(env::VarError::NotPresent) => {}
            Err(env::VarError::NotUnicode(_)) => {
                return Err(invalid(format!("{name} is not UTF-8")));
            }
        }
    }
    Ok(None)
}

fn read_ca(name: &str, path: &str) -> io::Result<String> {
    let pem = fs::read_to_string(settings::required_text(name, path)?).map_err(|cause| {
        caused_by(io::ErrorKind::InvalidInput, format!("cannot read {name}: {cause}"), cause)
    })?;
    settings::certificates(name, &pem)?;
    Ok(pem)
}
