//! Calls whose messages are JSON, as gRPC's gateway has them.
//!
//! Requests follow each other in the body. Each reply of a stream is a line `{"result": …}`.

use http::StatusCode;
use prost::Message;
use sealstone_proto::v1::Reason;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};
use tonic::{Code, Status};

use crate::Result;

/// How many copies of a request exist at once: the text, its tree, the message, and its encoding.
const COPIES: usize = 4;
/// The memory of an object in that tree and in the message, and of each further field or element.
const OBJECT_COST: usize = 1024;
const FIELD_COST: usize = 128;

/// The translation of one method's messages.
#[derive(Clone, Copy)]
pub struct Json {
    request: fn(&Value) -> serde_json::Result<Vec<u8>>,
    reply: fn(Vec<u8>, &mut Vec<u8>) -> Option<()>,
    pub(super) streams_replies: bool,
}

impl Json {
    /// For a method that answers with a stream.
    pub const fn stream<Request, Reply>() -> Self
    where
        Request: Message + DeserializeOwned,
        Reply: Message + Default + Serialize,
    {
        Self { streams_replies: true, ..Self::unary::<Request, Reply>() }
    }

    /// For a method that has one reply.
    pub const fn unary<Request, Reply>() -> Self
    where
        Request: Message + DeserializeOwned,
        Reply: Message + Default + Serialize,
    {
        Self {
            request: |tree| Ok(Request::deserialize(tree)?.encode_to_vec()),
            reply: |encoded, text| {
                let reply = Reply::decode(&*encoded).ok()?;
                drop(encoded);
                serde_json::to_writer(text, &reply).ok()
            },
            streams_replies: false,
        }
    }

    /// Encodes the request in `text`. No text at all is a request with no fields.
    pub(super) fn request(&self, text: &[u8]) -> Result<Vec<u8>> {
        if text.is_empty() {
            return Ok(Vec::new());
        }
        let encoded = serde_json::from_slice(text).and_then(|mut tree| {
            remove_nulls(&mut tree);
            (self.request)(&tree)
        });
        // The cause may quote the request, at any length.
        let malformed = |cause: String| format!("the JSON is malformed: {cause:.200}");
        encoded.map_err(|cause| Reason::InvalidInput.status(malformed(cause.to_string())))
    }

    /// Appends the text of an `encoded` reply.
    pub(super) fn reply(&self, encoded: Vec<u8>, text: &mut Vec<u8>) -> Result<()> {
        let (before, after) = if self.streams_replies { ("{\"result\":", "}\n") } else { ("", "") };
        text.extend_from_slice(before.as_bytes());
        (self.reply)(encoded, text)
            .ok_or_else(|| Status::internal("the reply has no JSON form"))?;
        text.extend_from_slice(after.as_bytes());
        Ok(())
    }
}

/// A field that is null counts as absent. The parser has bounded the depth.
fn remove_nulls(tree: &mut Value) {
    match tree {
        Value::Object(fields) => {
            fields.retain(|_, value| !value.is_null());
            fields.values_mut().for_each(remove_nulls);
        }
        Value::Array(elements) => elements.iter_mut().for_each(remove_nulls),
        _ => {}
    }
}

/// Finds where a request ends while it arrives, and how much memory parsing it will take.
#[derive(Default)]
pub(super) struct Scanner {
    pub cost: usize,
    pub has_ended: bool,
    depth: usize,
    is_in_string: bool,
    is_escaped: bool,
}

impl Scanner {
    /// Takes the next byte, and says whether it is the last. What is no object ends at once.
    pub fn push(&mut self, byte: u8) -> bool {
        self.cost += COPIES;
        match byte {
            _ if std::mem::take(&mut self.is_escaped) => {}
            b'"' => self.is_in_string = !self.is_in_string,
            _ if self.is_in_string => self.is_escaped = byte == b'\\',
            b'{' | b'[' => (self.depth, self.cost) = (self.depth + 1, self.cost + OBJECT_COST),
            b'}' | b']' => self.depth = self.depth.saturating_sub(1),
            b',' => self.cost += FIELD_COST,
            _ => {}
        }
        self.has_ended = self.depth == 0;
        self.has_ended
    }
}

pub(super) fn error_text(status: &Status, is_in_stream: bool) -> Vec<u8> {
    let error = json!({ "code": status.code() as i32, "message": status.message() });
    if is_in_stream { format!("{{\"error\":{error}}}\n") } else { error.to_string() }.into()
}

/// The status with which gRPC's gateway reports `code`.
pub(super) fn http_status(code: Code) -> StatusCode {
    match code {
        Code::Ok => StatusCode::OK,
        Code::InvalidArgument | Code::FailedPrecondition | Code::OutOfRange => {
            StatusCode::BAD_REQUEST
        }
        Code::Unauthenticated => StatusCode::UNAUTHORIZED,
        Code::PermissionDenied => StatusCode::FORBIDDEN,
        Code::NotFound => StatusCode::NOT_FOUND,
        Code::AlreadyExists | Code::Aborted => StatusCode::CONFLICT,
        Code::ResourceExhausted => StatusCode::TOO_MANY_REQUESTS,
        Code::Cancelled => StatusCode::from_u16(499).unwrap_or(StatusCode::REQUEST_TIMEOUT),
        Code::Unknown | Code::Internal | Code::DataLoss => StatusCode::INTERNAL_SERVER_ERROR,
        Code::Unimplemented => StatusCode::NOT_IMPLEMENTED,
        Code::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
        Code::DeadlineExceeded => StatusCode::GATEWAY_TIMEOUT,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_ends_at_its_own_last_brace() {
        for request in [r#"{}"#, r#"{"a":[{"b":"}"}],"c":"\"}\\"}"#, "x"] {
            let mut scanner = Scanner::default();
            let end = format!("{request}{{}}").bytes().position(|byte| scanner.push(byte));
            assert_eq!(end, Some(request.len() - 1), "{request}");
        }
    }
}
