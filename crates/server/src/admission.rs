//! Bounds the memory of requests in flight, before any of them is decoded.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::{Request, Response, body::Incoming};
use prost::encoding::{DecodeContext, decode_key, skip_field};
use sealstone_proto::{check_request_size, v1::Reason};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tonic::{Status, body::Body, codegen::Service, service::Routes};

/// Shared by all requests. The largest allowed one fits.
const BUDGET: usize = 320 << 20;
/// A request exists twice at its peak: encoded and decoded, then decoded and as a batch.
const COPIES: usize = 2;
/// Two bytes on the wire can decode to a structure this large, so fields are counted too.
const FIELD_COST: usize = 128;
const MAX_FIELDS: usize = 1 << 20;
/// An upload that pauses for longer gives its share of the budget back.
const UPLOAD_PATIENCE: Duration = Duration::from_secs(60);

/// gRPC puts a flag and a big-endian length before a message.
const PREFIX_LEN: usize = 5;
const STORE_CALLS: &str = "/sealstone.v1.Store/";

#[derive(Clone)]
pub(crate) struct Admission {
    routes: Routes,
    budget: Arc<Semaphore>,
}

impl Admission {
    pub fn new(routes: Routes) -> Self {
        Self { routes, budget: Arc::new(Semaphore::new(BUDGET)) }
    }

    pub async fn serve(mut self, request: Request<Incoming>) -> Response<Body> {
        // Health and reflection take only small messages, and reflection takes a stream of them.
        if !request.uri().path().starts_with(STORE_CALLS) {
            let Ok(response) = self.routes.call(request).await;
            return response;
        }
        let (head, body) = request.into_parts();
        match self.receive(body).await {
            Ok((message, _share)) => {
                let request = Request::from_parts(head, Full::new(message));
                let Ok(response) = self.routes.call(request).await;
                response
            }
            Err(refusal) => refusal.into_http(),
        }
    }

    /// Reads the one message of a call, and takes its share of the budget.
    async fn receive(&self, mut body: Incoming) -> Result<(Bytes, OwnedSemaphorePermit), Status> {
        let mut received = Vec::new();
        let size = loop {
            if let Some([_, length @ ..]) = received.first_chunk::<PREFIX_LEN>() {
                break u32::from_be_bytes(*length) as usize;
            }
            received.extend_from_slice(&next_data(&mut body).await?.ok_or_else(malformed)?);
        };
        check_request_size(size)?;
        let mut share = self.take(COPIES * size)?;
        received.reserve_exact((PREFIX_LEN + size).saturating_sub(received.len()));
        while let Some(data) = next_data(&mut body).await? {
            if received.len() + data.len() > PREFIX_LEN + size {
                return Err(malformed());
            }
            received.extend_from_slice(&data);
        }
        let message = received.get(PREFIX_LEN..).filter(|message| message.len() == size);
        share.merge(self.take(FIELD_COST * count_fields(message.ok_or_else(malformed)?)?)?);
        Ok((received.into(), share))
    }

    /// Refuses rather than waits: a waiting upload would block others on its connection.
    fn take(&self, bytes: usize) -> Result<OwnedSemaphorePermit, Status> {
        let bytes = u32::try_from(bytes).unwrap_or(u32::MAX);
        self.budget
            .clone()
            .try_acquire_many_owned(bytes)
            .map_err(|_| Reason::Busy.status("too many large requests at once; try again later"))
    }
}

async fn next_data(body: &mut Incoming) -> Result<Option<Bytes>, Status> {
    match tokio::time::timeout(UPLOAD_PATIENCE, body.frame()).await {
        Ok(None) => Ok(None),
        Ok(Some(Ok(frame))) => Ok(frame.into_data().ok()),
        Ok(Some(Err(_))) | Err(_) => Err(Status::cancelled("the request did not arrive in full")),
    }
}

/// Only the top level of a request has repeated fields. Bad encoding is the decoder's to report.
fn count_fields(mut message: &[u8]) -> Result<usize, Status> {
    let mut fields = 0;
    while !message.is_empty()
        && let Ok((tag, wire_type)) = decode_key(&mut message)
        && skip_field(wire_type, tag, &mut message, DecodeContext::default()).is_ok()
    {
        fields += 1;
        if fields > MAX_FIELDS {
            let message = "the request has over a million operations or keys; split it";
            return Err(Reason::LimitExceeded.status(message));
        }
    }
    Ok(fields)
}

fn malformed() -> Status {
    Reason::InvalidInput.status("the request is not exactly one gRPC message")
}
