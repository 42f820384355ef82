//! Where in S3, and with which credentials. They are always given; no metadata service is asked.

use std::sync::Arc;
use std::time::Duration;
use std::{env, fs, io};

use object_store::aws::AmazonS3Builder;
use object_store::{
    BackoffConfig, Certificate, ClientOptions, ObjectStore, RetryConfig, path::Path,
};
use zeroize::Zeroizing;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
/// For throttling, server errors and broken connections, with a growing random pause.
const RETRY_FOR: Duration = Duration::from_secs(30);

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
    /// For temporary credentials. They are not renewed.
    pub session_token: Option<Zeroizing<String>>,
    /// Default: `us-east-1`.
    pub region: Option<String>,
    /// `https://HOST:PORT` or `http://HOST:PORT`, for another service than Amazon's.
    pub endpoint: Option<String>,
    /// The PEM CAs to trust, in place of the public ones.
    pub ca: Option<String>,
}

impl Bucket {
    /// A bucket of Amazon's, in the default region.
    pub fn new(url: &str, access_key_id: &str, secret_access_key: &str) -> Self {
        let (url, access_key_id, secret_access_key) =
            (url.into(), access_key_id.into(), secret_access_key.to_owned().into());
        Self {
            url,
            access_key_id,
            secret_access_key,
            session_token: None,
            region: None,
            endpoint: None,
            ca: None,
        }
    }

    /// From `AWS_ACCESS_KEY_ID`, `AWS_SECRET_ACCESS_KEY` and, if they are set, `AWS_SESSION_TOKEN`,
    /// `AWS_REGION`, `AWS_ENDPOINT_URL` and `AWS_CA_BUNDLE`.
    pub fn from_env(url: &str) -> io::Result<Self> {
        let get = |name| env::var(name).ok().filter(|value| !value.is_empty());
        let Some((id, secret)) =
            get("AWS_ACCESS_KEY_ID").zip(get("AWS_SECRET_ACCESS_KEY").map(Zeroizing::new))
        else {
            return Err(invalid(
                "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY; no other source is tried",
            ));
        };
        let ca = get("AWS_CA_BUNDLE").map(fs::read_to_string).transpose();
        Ok(Self {
            session_token: get("AWS_SESSION_TOKEN").map(Zeroizing::new),
            region: get("AWS_REGION").or_else(|| get("AWS_DEFAULT_REGION")),
            endpoint: get("AWS_ENDPOINT_URL_S3").or_else(|| get("AWS_ENDPOINT_URL")),
            ca: ca.map_err(|cause| invalid(format!("cannot read AWS_CA_BUNDLE: {cause}")))?,
            ..Self::new(url, &id, &secret)
        })
    }

    pub(crate) fn connect(&self) -> io::Result<(Arc<dyn ObjectStore>, Path)> {
        let bad_url = || invalid("a bucket is s3://BUCKET or s3://BUCKET/PREFIX");
        let rest = self.url.strip_prefix("s3://").ok_or_else(bad_url)?;
        let (name, prefix) = Some(rest.split_once('/').unwrap_or((rest, "")))
            .filter(|it| !it.0.is_empty())
            .ok_or_else(bad_url)?;
        let backoff = BackoffConfig {
            init_backoff: Duration::from_millis(50),
            max_backoff: Duration::from_secs(4),
            base: 2.0,
        };
        let mut builder = AmazonS3Builder::new()
            .with_bucket_name(name)
            .with_region(self.region.as_deref().unwrap_or("us-east-1"))
            .with_access_key_id(&self.access_key_id)
            .with_secret_access_key(&*self.secret_access_key)
            .with_client_options(self.client_options()?)
            .with_retry(RetryConfig { backoff, max_retries: 10, retry_timeout: RETRY_FOR });
        builder =
            self.session_token.iter().fold(builder, |builder, token| builder.with_token(&**token));
        builder = self.endpoint.iter().fold(builder, AmazonS3Builder::with_endpoint);
        Ok((
            Arc::new(builder.build().map_err(invalid)?),
            Path::parse(prefix).map_err(|_| bad_url())?,
        ))
    }

    /// An enclave has no system's CAs, so the public ones are built in.
    #[allow(deprecated, reason = "ring has no post-quantum key exchange; the docs say so")]
    fn client_options(&self) -> io::Result<ClientOptions> {
        // The HTTP client takes the process's provider, which the program may have chosen already.
        let _ = rustls::crypto::ring::default_provider().install_default();
        let roots = match &self.ca {
            Some(pem) => Certificate::from_pem_bundle(pem.as_bytes()),
            None => webpki_root_certs::TLS_SERVER_ROOT_CERTS
                .iter()
                .map(|der| Certificate::from_der(der))
                .collect(),
        };
        let options = ClientOptions::new()
            .with_allow_http(self.endpoint.as_ref().is_some_and(|url| url.starts_with("http://")))
            .with_no_system_certificates(true)
            .with_connect_timeout(CONNECT_TIMEOUT)
            .with_timeout(REQUEST_TIMEOUT);
        Ok(roots.map_err(invalid)?.into_iter().fold(options, ClientOptions::with_root_certificate))
    }
}

fn invalid(cause: impl ToString) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidInput, cause.to_string())
}
