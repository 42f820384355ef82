//! The KV service.

use std::sync::Arc;

use tonic::{Request, Response, Status, codegen::BoxStream};

use super::{Reply, Service, stream};
use crate::error::{self, Result};
use crate::history::Reader;
use crate::kv::{self, Checked, Operations, Tally};
use crate::wire::{kv_server::Kv, request_op, *};
use crate::{Caller, Right, Span};

impl Service {
    async fn check<T: Checked>(&self, request: Request<T>) -> Result<(Arc<dyn Caller>, T)> {
        let (caller, request) = self.admit(request, Right::Read).await?;
        request.check_form()?;
        self.allow(request.check_rights(&*caller)).await.map(|()| (caller, request))
    }

    async fn read<T: Send + 'static>(
        &self,
        caller: Arc<dyn Caller>,
        serializable: bool,
        one_key: bool,
        work: impl FnOnce(Reader<'_>, &mut Tally<'_>) -> Result<T> + Send + 'static,
    ) -> Result<(T, Option<ResponseHeader>)> {
        let view = self.0.current();
        let output = self
            .0
            .read_some(&view, one_key, move |reader| work(reader, &mut Tally::new(&*caller)))
            .await;
        let output = if serializable { output } else { self.0.fresh(output).await };
        Ok((output?, self.0.header(view.state.revision)))
    }

    async fn write<R: prost::Message + 'static, T: Send + 'static>(
        &self,
        (caller, request): (Arc<dyn Caller>, R),
        work: fn(&mut Operations<'_, '_>, R) -> Result<T>,
    ) -> Result<(T, Option<ResponseHeader>)> {
        kv::check_size(&request)?;
        let written = self.0.write(move |edit| {
            work(&mut Operations { edit, tally: Tally::new(&*caller) }, request)
        });
        written.await.map(|(output, revision)| (output, self.0.header(revision)))
    }
}

#[tonic::async_trait]
impl Kv for Service {
    async fn range(&self, request: Request<RangeRequest>) -> Reply<RangeResponse> {
        let (caller, request) = self.check(request).await?;
        let one_key = request.range_end.is_empty() && request.revision <= 0;
        let read = self.read(caller, request.serializable, one_key, move |reader, tally| {
            kv::range(reader, &request, tally)
        });
        read.await.map(|(reply, header)| Response::new(RangeResponse { header, ..reply }))
    }

    type RangeStreamStream = BoxStream<RangeStreamResponse>;

    async fn range_stream(&self, request: Request<RangeRequest>) -> Reply<Self::RangeStreamStream> {
        let ((caller, mut request), store) = (self.check(request).await?, self.0.clone());
        let order = RangeRequest {
            sort_order: request.sort_order,
            sort_target: request.sort_target,
            ..Default::default()
        };
        if !kv::is_in_key_order(&request) {
            let what =
                if kv::is_in_key_order(&order) { "revision filters" } else { "custom sort orders" };
            return Err(Status::unimplemented(format!("RangeStream does not support {what}")));
        }
        let (revision, serializable) = (store.current().state.revision, request.serializable);
        if !serializable {
            store.fresh(Ok(())).await?;
        }
        request.revision = if request.revision > 0 { request.revision } else { revision };
        stream(|replies| async move {
            let mut sent = 0;
            loop {
                request.check_rights(&*caller)?;
                // Each page is read from the newest view, so that a slow client holds no snapshot.
                let caller = caller.clone();
                let read = move |reader: Reader<'_>| {
                    kv::page(reader, &mut request, sent, &mut Tally::new(&*caller))
                        .map(|page| (request, page))
                };
                let mut page;
                (request, page) = store.read(&store.current(), read).await?;
                sent += page.kvs.len();
                page.header = page.header.and(store.header(revision));
                let is_last = page.header.is_some();
                replies.send(RangeStreamResponse { range_response: Some(page) }).await?;
                if is_last {
                    return Ok(());
                }
            }
        })
    }

    async fn put(&self, request: Request<PutRequest>) -> Reply<PutResponse> {
        let (reply, header) =
            self.write(self.check(request).await?, |it, request| it.put(request)).await?;
        Ok(Response::new(PutResponse { header, ..reply }))
    }

    async fn delete_range(
        &self,
        request: Request<DeleteRangeRequest>,
    ) -> Reply<DeleteRangeResponse> {
        let (reply, header) =
            self.write(self.check(request).await?, |it, request| it.delete(&request)).await?;
        Ok(Response::new(DeleteRangeResponse { header, ..reply }))
    }

    async fn txn(&self, request: Request<TxnRequest>) -> Reply<TxnResponse> {
        let (caller, request) = self.check(request).await?;
        // `None` unless all are ranges; otherwise, whether all are serializable.
        let serializable =
            request.success.iter().chain(&request.failure).try_fold(true, |all, it| {
                match &it.request {
                    Some(request_op::Request::Range(range)) => Some(all && range.serializable),
                    _ => None,
                }
            });
        let (reply, header) = match serializable {
            Some(serializable) => {
                // A transaction of comparisons alone has asked for nothing less than a fresh answer.
                let serializable =
                    serializable && request.success.len() + request.failure.len() > 0;
                self.read(caller, serializable, false, |reader, tally| {
                    kv::read_only_txn(reader, request, tally)
                })
                .await
            }
            None => self.write((caller, request), |it, request| it.txn(request)).await,
        }?;
        Ok(Response::new(TxnResponse { header, ..reply }))
    }

    async fn compact(&self, request: Request<CompactionRequest>) -> Reply<CompactionResponse> {
        let (caller, CompactionRequest { revision, physical }) =
            self.admit(request, Right::Admin).await?;
        self.allow(caller.require(Right::Admin, Some(&Span::all()))).await?;
        let ((), now) = self.0.write(move |edit| edit.compact(revision)).await?;
        let mut views = self.0.view.subscribe();
        let is_done = |state: crate::history::State| state.discarded >= revision && state.is_clean;
        while physical && !is_done(views.borrow_and_update().state) {
            self.0.db.health().map_err(error::from_store)?;
            views.changed().await.map_err(|_| error::stopped())?;
        }
        Ok(Response::new(CompactionResponse { header: self.0.header(now) }))
    }
}
