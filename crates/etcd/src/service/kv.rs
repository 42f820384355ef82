//! The KV service.

use rpc::Exchange;
use tonic::Status;

use super::Call;
use crate::error::{self, Result};
use crate::history::{Reader, State};
use crate::kv::{self, Checked, Operations, Tally};
use crate::wire::{request_op::Request, *};
use crate::{Right, Span};

impl Call {
    pub async fn range(self, request: RangeRequest) -> Result<RangeResponse> {
        self.check(&request).await?;
        let one_key = request.range_end.is_empty() && request.revision <= 0;
        let read = self.read(request.serializable, one_key, move |reader, tally| {
            kv::range(reader, &request, tally)
        });
        read.await.map(|(reply, header)| RangeResponse { header, ..reply })
    }

    pub async fn range_stream(self, exchange: Exchange) -> Result<()> {
        let (mut request, mut replies) = exchange.only_request::<RangeRequest>().await?;
        self.check(&request).await?;
        check_streamable(&request)?;
        let revision = self.store.current().state.revision;
        if !request.serializable {
            self.store.fresh(Ok(())).await?;
        }
        request.revision = if request.revision > 0 { request.revision } else { revision };
        replies.begin()?;
        let mut sent = 0;
        loop {
            request.check_rights(&*self.caller)?;
            let caller = self.caller.clone();
            let read = move |reader: Reader<'_>| {
                kv::page(reader, &mut request, sent, &mut Tally::new(&*caller))
                    .map(|page| (request, page))
            };
            // Each page is read from the newest view, so that a slow client holds no snapshot.
            let mut page;
            (request, page) = self.store.read(self.party(), &self.store.current(), read).await?;
            sent += page.kvs.len();
            page.header = page.header.and(self.store.header(revision));
            let is_last = page.header.is_some();
            replies.send(RangeStreamResponse { range_response: Some(page) }).await?;
            if is_last {
                return Ok(());
            }
            // A list that has begun waits for the room of an ordinary page, and does not fail for it.
            let room = self.caller.share().wait_for_reply(kv::PAGE_BYTES + kv::PAGE_BYTES / 4);
            room.await.map_err(error::from_share)?;
        }
    }

    pub async fn put(self, request: PutRequest) -> Result<PutResponse> {
        self.check(&request).await?;
        self.check_room()?;
        let (reply, header) = self.write(request, |it, request| it.put(request)).await?;
        Ok(PutResponse { header, ..reply })
    }

    pub async fn delete_range(self, request: DeleteRangeRequest) -> Result<DeleteRangeResponse> {
        self.check(&request).await?;
        let (reply, header) = self.write(request, |it, request| it.delete(&request)).await?;
        Ok(DeleteRangeResponse { header, ..reply })
    }

    pub async fn txn(self, request: TxnRequest) -> Result<TxnResponse> {
        self.check(&request).await?;
        if kv::may_put(&request) {
            self.check_room()?;
        }
        let (reply, header) = if kv::is_read_only(&request) {
            let serializable = is_serializable(&request);
            self.read(serializable, false, |reader, tally| {
                kv::read_only_txn(reader, request, tally)
            })
            .await?
        } else {
            self.write(request, |it, request| it.txn(request)).await?
        };
        Ok(TxnResponse { header, ..reply })
    }

    pub async fn compact(self, request: CompactionRequest) -> Result<CompactionResponse> {
        let CompactionRequest { revision, physical } = request;
        self.allow(self.caller.require(Right::Admin, Some(&Span::all()))).await?;
        let compacted = self.edit(move |edit, caller| {
            caller.require(Right::Admin, Some(&Span::all()))?;
            edit.compact(revision)
        });
        let ((), header) = compacted.await?;
        let mut views = self.store.view.subscribe();
        let is_done = |state: State| state.discarded >= revision && state.is_clean;
        while physical && !is_done(views.borrow_and_update().state) {
            self.store.db.lasting_health().map_err(error::from_store)?;
            views.changed().await.map_err(|_| error::stopped())?;
        }
        Ok(CompactionResponse { header })
    }

    async fn check(&self, request: &(impl Checked + Sync)) -> Result<()> {
        self.admit(Right::Read).await?;
        request.check_form()?;
        self.allow(request.check_rights(&*self.caller)).await
    }

    async fn read<T: Send + 'static>(
        &self,
        serializable: bool,
        one_key: bool,
        work: impl FnOnce(Reader<'_>, &mut Tally<'_>) -> Result<T> + Send + 'static,
    ) -> Result<(T, Option<ResponseHeader>)> {
        let view = self.store.current();
        let caller = self.caller.clone();
        let work = move |reader: Reader<'_>| work(reader, &mut Tally::new(&*caller));
        let output = self.store.read_some(self.party(), &view, one_key, work).await;
        let output = if serializable { output } else { self.store.fresh(output).await };
        Ok((output?, self.store.header(view.state.revision)))
    }

    async fn write<R: Checked + prost::Message + 'static, T: Send + 'static>(
        &self,
        request: R,
        work: fn(&mut Operations<'_, '_>, R) -> Result<T>,
    ) -> Result<(T, Option<ResponseHeader>)> {
        kv::check_size(&request)?;
        self.edit(move |edit, caller| {
            request.check_rights(caller)?;
            work(&mut Operations::new(edit, Tally::new(caller)), request)
        })
        .await
    }
}

/// A transaction of comparisons alone has asked for nothing less than a fresh answer.
fn is_serializable(txn: &TxnRequest) -> bool {
    let mut operations = txn.success.iter().chain(&txn.failure).peekable();
    operations.peek().is_some()
        && operations
            .all(|it| matches!(&it.request, Some(Request::Range(range)) if range.serializable))
}

fn check_streamable(request: &RangeRequest) -> Result<()> {
    if kv::is_in_key_order(request) {
        return Ok(());
    }
    let order = RangeRequest {
        sort_order: request.sort_order,
        sort_target: request.sort_target,
        ..Default::default()
    };
    let what = if kv::is_in_key_order(&order) { "revision filters" } else { "custom sort orders" };
    Err(Status::unimplemented(format!("RangeStream does not support {what}")))
}
