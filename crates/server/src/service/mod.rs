//! The calls of `sealstone.v1.Store`.

mod admin;
mod cursor;
mod maintenance;
mod outcomes;
mod read;
mod scan;
mod transact;
mod write;

use std::sync::Arc;

use lsm::Db;
use sealstone_proto::v1::store_server::{Store, StoreServer};
use sealstone_proto::v1::{self, operation::Change};
use sealstone_proto::{DESCRIPTORS, MAX_MESSAGE_SIZE};
use tokio::sync::Semaphore;
use tonic::{Request, Response, Status, Streaming, codegen::BoxStream, service::Routes};

use self::transact::Transactions;
use crate::{Error, engine::Engine, health::Health};

pub use admin::wire_stats;

/// For health and reflection, whose requests hold no more than a name.
const MAX_SMALL_MESSAGE: usize = 4 << 10;

type Reply<T> = Result<Response<T>, Status>;

/// The store, health, and both versions of reflection, since tools differ in which they ask for.
pub(crate) fn routes(db: Arc<Db>, health: Arc<Health>) -> Result<Routes, Error> {
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let v1 = reflection().build_v1().map_err(Error::start)?;
    let v1alpha = reflection().build_v1alpha().map_err(Error::start)?;
    let engine = Arc::new(Engine::new(db, health.clone())?);
    let service = Service {
        transactions: Transactions::new(engine.clone()),
        engine,
        scans: Arc::new(Semaphore::new(scan::MAX_SCANS)),
    };
    Ok(Routes::new(StoreServer::new(service).max_decoding_message_size(MAX_MESSAGE_SIZE))
        .add_service(health.service().max_decoding_message_size(MAX_SMALL_MESSAGE))
        .add_service(v1.max_decoding_message_size(MAX_SMALL_MESSAGE))
        .add_service(v1alpha.max_decoding_message_size(MAX_SMALL_MESSAGE))
        .prepare())
}

struct Service {
    engine: Arc<Engine>,
    scans: Arc<Semaphore>,
    transactions: Arc<Transactions>,
}

#[tonic::async_trait]
impl Store for Service {
    async fn get(&self, request: Request<v1::GetRequest>) -> Reply<v1::GetResponse> {
        read::get(&self.engine, request.into_inner()).await
    }

    async fn multi_get(
        &self,
        request: Request<v1::MultiGetRequest>,
    ) -> Reply<v1::MultiGetResponse> {
        read::multi_get(&self.engine, request.into_inner()).await
    }

    type ScanStream = BoxStream<v1::ScanResponse>;

    async fn scan(&self, request: Request<v1::ScanRequest>) -> Reply<Self::ScanStream> {
        scan::start(&self.engine, &self.scans, request.into_inner()).await
    }

    async fn put(&self, request: Request<v1::PutRequest>) -> Reply<v1::WriteResponse> {
        let v1::PutRequest { keyspace, key, value, durability, expect } = request.into_inner();
        let change = Change::Put(v1::Entry { key, value });
        write::apply(&self.engine, write::only(keyspace, change, durability, expect)).await
    }

    async fn delete(&self, request: Request<v1::DeleteRequest>) -> Reply<v1::WriteResponse> {
        let v1::DeleteRequest { keyspace, key, durability, expect } = request.into_inner();
        let change = Change::Delete(key);
        write::apply(&self.engine, write::only(keyspace, change, durability, expect)).await
    }

    async fn delete_range(
        &self,
        request: Request<v1::DeleteRangeRequest>,
    ) -> Reply<v1::WriteResponse> {
        let v1::DeleteRangeRequest { keyspace, range, durability, expect } = request.into_inner();
        let range = range.ok_or_else(|| {
            v1::Reason::InvalidInput.status("`range` is missing; an empty one deletes every key")
        })?;
        let change = Change::DeleteRange(range);
        write::apply(&self.engine, write::only(keyspace, change, durability, expect)).await
    }

    async fn batch(&self, request: Request<v1::BatchRequest>) -> Reply<v1::WriteResponse> {
        write::apply(&self.engine, request.into_inner()).await
    }

    async fn compare_and_swap(
        &self,
        request: Request<v1::CompareAndSwapRequest>,
    ) -> Reply<v1::CompareAndSwapResponse> {
        write::compare_and_swap(&self.engine, request.into_inner()).await
    }

    type TransactStream = BoxStream<v1::TransactResponse>;

    async fn transact(
        &self,
        request: Request<Streaming<v1::TransactRequest>>,
    ) -> Reply<Self::TransactStream> {
        self.transactions.clone().start(request.into_inner()).map(Response::new)
    }

    async fn resolve_request(
        &self,
        request: Request<v1::ResolveRequestRequest>,
    ) -> Reply<v1::ResolveRequestResponse> {
        outcomes::resolve_request(&self.engine, request.into_inner()).await
    }

    async fn list_prepared(
        &self,
        request: Request<v1::ListPreparedRequest>,
    ) -> Reply<v1::ListPreparedResponse> {
        outcomes::list_prepared(&self.engine, request.into_inner()).await
    }

    async fn decide_prepared(
        &self,
        request: Request<v1::DecidePreparedRequest>,
    ) -> Reply<v1::WriteResponse> {
        outcomes::decide_prepared(&self.engine, request.into_inner()).await
    }

    async fn wait_stable(
        &self,
        request: Request<v1::WaitStableRequest>,
    ) -> Reply<v1::WriteResponse> {
        write::wait_stable(&self.engine, request.into_inner()).await
    }

    async fn create_keyspace(
        &self,
        request: Request<v1::CreateKeyspaceRequest>,
    ) -> Reply<v1::CreateKeyspaceResponse> {
        admin::create_keyspace(&self.engine, request.into_inner()).await
    }

    async fn drop_keyspace(
        &self,
        request: Request<v1::DropKeyspaceRequest>,
    ) -> Reply<v1::WriteResponse> {
        admin::drop_keyspace(&self.engine, request.into_inner()).await
    }

    async fn list_keyspaces(
        &self,
        request: Request<v1::ListKeyspacesRequest>,
    ) -> Reply<v1::ListKeyspacesResponse> {
        admin::list_keyspaces(&self.engine, request.into_inner()).await
    }

    async fn get_heartbeat(
        &self,
        request: Request<v1::GetHeartbeatRequest>,
    ) -> Reply<v1::GetHeartbeatResponse> {
        admin::heartbeat(&self.engine, request.into_inner()).await
    }

    async fn get_status(
        &self,
        request: Request<v1::GetStatusRequest>,
    ) -> Reply<v1::GetStatusResponse> {
        admin::status(&self.engine, request.into_inner()).await
    }

    type CompactStream = BoxStream<v1::CompactResponse>;

    async fn compact(&self, request: Request<v1::CompactRequest>) -> Reply<Self::CompactStream> {
        Ok(Response::new(maintenance::compact(&self.engine, request.into_inner())))
    }

    type VerifyStream = BoxStream<v1::VerifyResponse>;

    async fn verify(&self, request: Request<v1::VerifyRequest>) -> Reply<Self::VerifyStream> {
        Ok(Response::new(maintenance::verify(&self.engine, request.into_inner())))
    }
}
