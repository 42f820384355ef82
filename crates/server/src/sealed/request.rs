//! Reading what an unsealing asks for.

use std::{str::FromStr, time::Duration};

use lsm::{KeyFile, Options};
use objects::Bucket;
use sealstone_proto::v1::unseal_request::{self, EtcdApi};
use sealstone_proto::v1::{Reason, UnsealRequest};
use zeroize::Zeroizing;

use super::Opening;
use crate::EtcdSettings;
use crate::error::Failure;

pub(super) fn opening(mut options: Options, request: UnsealRequest) -> Result<Opening, Failure> {
    let key_file = |text: String| KeyFile::parse(&Zeroizing::new(text));
    let expected: Vec<_> = request.expect.into_iter().chain(request.also_expect).collect();
    // Whoever holds a heartbeat has seen a store here, and an empty one would hide its loss.
    let create = request.create.is_some() && expected.is_empty();
    for token in expected {
        options = set(options, Some(token), Options::also_expect)?;
    }
    options = set(options, request.create, Options::suite)?;
    options = set(options, request.compression, Options::compression)?;
    options = set(options, request.accept_loss, Options::accept_loss)?;
    if let Some(old) = request.old_key_file {
        options = options.enroll(key_file(old)?.witnesses());
    }
    let key = key_file(request.key_file)?;
    Ok(Opening { key, options, create, bucket: request.bucket.map(bucket) })
}

fn bucket(asked: unseal_request::Bucket) -> Bucket {
    let mut bucket =
        Bucket::new(&asked.url, &asked.access_key_id, &Zeroizing::new(asked.secret_access_key));
    bucket.session_token = asked.session_token.map(Zeroizing::new);
    (bucket.region, bucket.endpoint, bucket.ca) = (asked.region, asked.endpoint, asked.ca);
    bucket
}

pub(super) fn etcd_settings(asked: EtcdApi) -> EtcdSettings {
    let mut settings = EtcdSettings::default();
    settings.keep_revisions = asked.keep_revisions;
    if asked.progress_interval_ms > 0 {
        settings.progress_interval = Duration::from_millis(asked.progress_interval_ms.into());
    }
    settings
}

fn set<T: FromStr<Err: ToString>>(
    options: Options,
    text: Option<String>,
    setter: fn(Options, T) -> Options,
) -> Result<Options, Failure> {
    let value = text.map(|text| text.parse()).transpose().map_err(invalid)?;
    Ok(value.into_iter().fold(options, setter))
}

pub(super) fn invalid(cause: impl ToString) -> Failure {
    Failure::new(Reason::InvalidInput, cause.to_string())
}
