//! The calls of `sealstone.v1.Store`.

mod access;
mod admin;
mod backup;
mod cursor;
mod maintenance;
mod outcomes;
mod read;
mod scan;
mod transact;
mod write;

use std::sync::Arc;

use sealstone_proto::v1::store_server::{Store, StoreServer};
use sealstone_proto::{DESCRIPTORS, MAX_MESSAGE_SIZE, v1};
use tokio::sync::Semaphore;
use tonic::{Request, Response, Status, Streaming, codegen::BoxStream, service::Routes};

use self::transact::Transactions;
use crate::{Error, call::Call, health::Health};

/// For health and reflection, whose requests hold no more than a name.
const MAX_SMALL_MESSAGE: usize = 4 << 10;

type Reply<T> = Result<T, Status>;

/// The store, health, and both versions of reflection, since tools differ in which they ask for.
pub(crate) fn routes(health: &Health) -> Result<Routes, Error> {
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let v1 = reflection().build_v1().map_err(Error::start)?;
    let v1alpha = reflection().build_v1alpha().map_err(Error::start)?;
    let service = Service {
        scans: Arc::new(Semaphore::new(scan::MAX_SCANS)),
        backups: Arc::new(Semaphore::new(backup::MAX_BACKUPS)),
        transactions: Transactions::new(),
    };
    Ok(Routes::new(StoreServer::new(service).max_decoding_message_size(MAX_MESSAGE_SIZE))
        .add_service(health.service().max_decoding_message_size(MAX_SMALL_MESSAGE))
        .add_service(v1.max_decoding_message_size(MAX_SMALL_MESSAGE))
        .add_service(v1alpha.max_decoding_message_size(MAX_SMALL_MESSAGE)))
}

struct Service {
    scans: Arc<Semaphore>,
    backups: Arc<Semaphore>,
    transactions: Transactions,
}

/// Hands each call to its handler, with those fields of the service that are named.
macro_rules! handlers {
    ($($method:ident($request:ty) -> $response:ty = $handler:path $(, $field:ident)?;)*) => {
        #[tonic::async_trait]
        impl Store for Service {
            type ScanStream = BoxStream<v1::ScanResponse>;
            type TransactStream = BoxStream<v1::TransactResponse>;
            type BackupStream = BoxStream<v1::BackupResponse>;
            type CompactStream = BoxStream<v1::CompactResponse>;
            type VerifyStream = BoxStream<v1::VerifyResponse>;

            $(async fn $method(&self, request: Request<$request>) -> Reply<Response<$response>> {
                let (call, request) = Call::of(request)?;
                $handler(call, request $(, &self.$field)?).await.map(Response::new)
            })*
        }
    };
}

handlers! {
    get(v1::GetRequest) -> v1::GetResponse = read::get;
    multi_get(v1::MultiGetRequest) -> v1::MultiGetResponse = read::multi_get;
    scan(v1::ScanRequest) -> BoxStream<v1::ScanResponse> = scan::start, scans;
    put(v1::PutRequest) -> v1::WriteResponse = write::put;
    delete(v1::DeleteRequest) -> v1::WriteResponse = write::delete;
    delete_range(v1::DeleteRangeRequest) -> v1::WriteResponse = write::delete_range;
    batch(v1::BatchRequest) -> v1::WriteResponse = write::apply;
    compare_and_swap(v1::CompareAndSwapRequest) -> v1::CompareAndSwapResponse = write::compare_and_swap;
    transact(Streaming<v1::TransactRequest>) -> BoxStream<v1::TransactResponse> = transact::start, transactions;
    resolve_request(v1::ResolveRequestRequest) -> v1::ResolveRequestResponse = outcomes::resolve_request;
    list_prepared(v1::ListPreparedRequest) -> v1::ListPreparedResponse = outcomes::list_prepared;
    decide_prepared(v1::DecidePreparedRequest) -> v1::WriteResponse = outcomes::decide_prepared;
    wait_stable(v1::WaitStableRequest) -> v1::WriteResponse = outcomes::wait_stable;
    create_keyspace(v1::CreateKeyspaceRequest) -> v1::CreateKeyspaceResponse = admin::create_keyspace;
    drop_keyspace(v1::DropKeyspaceRequest) -> v1::WriteResponse = admin::drop_keyspace;
    list_keyspaces(v1::ListKeyspacesRequest) -> v1::ListKeyspacesResponse = admin::list_keyspaces;
    get_heartbeat(v1::GetHeartbeatRequest) -> v1::GetHeartbeatResponse = admin::heartbeat;
    get_status(v1::GetStatusRequest) -> v1::GetStatusResponse = admin::status;
    compact(v1::CompactRequest) -> BoxStream<v1::CompactResponse> = maintenance::compact;
    verify(v1::VerifyRequest) -> BoxStream<v1::VerifyResponse> = maintenance::verify;
    backup(Streaming<v1::BackupRequest>) -> BoxStream<v1::BackupResponse> = backup::start, backups;
    rotate_key(v1::RotateKeyRequest) -> v1::WriteResponse = admin::rotate_key;
    grant_access(v1::GrantAccessRequest) -> v1::WriteResponse = access::grant;
    revoke_access(v1::RevokeAccessRequest) -> v1::WriteResponse = access::revoke;
    list_access(v1::ListAccessRequest) -> v1::ListAccessResponse = access::list;
}
