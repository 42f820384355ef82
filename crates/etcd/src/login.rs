//! Finding which of etcd's users makes a call.

use backend::Arrival;
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD as BASE64};
use machine::etcd::Login;
use prost::Message;
use tonic::codegen::http::HeaderMap;
use tonic::{Request, Status, service::Interceptor};

use crate::error::Result;
use crate::store::Store;
use crate::tokens;

const TOKEN_HEADERS: [&str; 3] = ["token", "grpc-metadata-token", "authorization"];
/// In this header, a member that relays a call passes on what it has found.
const RELAYED: &str = "sealstone-login";

/// The user is the token's or, without one, that of the certificate's `common_name`.
pub(crate) async fn find(
    store: &Store,
    headers: &HeaderMap,
    arrival: &Arrival,
    common_name: &str,
) -> Result<Login> {
    if let Arrival::Relayed(_) = arrival {
        let encoded = headers.get(RELAYED).and_then(|text| BASE64.decode(text).ok());
        return Ok(encoded.and_then(|it| Login::decode(&*it).ok()).unwrap_or_default());
    }
    let Some(token) = TOKEN_HEADERS.iter().find_map(|name| headers.get(*name)) else {
        return Ok(Login { name: common_name.into(), stamp: None });
    };
    let token = token.as_bytes().strip_prefix(b"Bearer ").unwrap_or(token.as_bytes());
    let open = || store.tokens.open(&store.feed.current().config.auth, token, tokens::now());
    if let Some(login) = open() {
        return Ok(login);
    }
    // A member that is behind may not have the secret yet.
    store.read_barrier().await?;
    Ok(open().unwrap_or(Login::INVALID))
}

/// Adds `login` to the calls that are relayed to the leader.
pub(crate) fn relaying(login: &Login) -> impl Interceptor + use<> {
    let text = BASE64.encode(login.encode_to_vec());
    move |mut request: Request<()>| {
        let value = text.parse().map_err(|_| Status::internal("a login cannot be relayed"))?;
        request.metadata_mut().insert(RELAYED, value);
        Ok(request)
    }
}
