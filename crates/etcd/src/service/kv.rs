//! The KV service.

use machine::etcd::kv::{self, Checked, ReplySize};
use machine::etcd::{Action, Outcome, Permit, Reader, errors};
use prost::Message;
use rpc::Exchange;
use sealstone_proto::v1::AuditEvent;
use tonic::{Code, Status};

use crate::call::{Call, reserve_reply};
use crate::error::{Result, from_share};
use crate::readers::Breadth;
use crate::reply_room::propose_with_room;
use crate::wire::{request_op::Request, response_op::Response, *};

pub(super) async fn range(call: Call, request: RangeRequest) -> Result<RangeResponse> {
    let is_one_key = request.range_end.is_empty() && request.revision <= 0;
    let breadth = if is_one_key { Breadth::OneKey } else { Breadth::Range };
    let serializable = request.serializable;
    let work =
        |reader: Reader<'_>, request, size: &mut ReplySize<'_>| kv::range(reader, &request, size);
    let (reply, header) = read(&call, request, serializable, breadth, work).await?;
    Ok(RangeResponse { header, ..reply })
}

pub(super) async fn range_stream(call: Call, exchange: Exchange) -> Result<()> {
    let (mut request, mut replies) = exchange.only_request::<RangeRequest>().await?;
    if !request.serializable {
        call.store.read_barrier().await?;
    }
    check(&call, &request).await?;
    check_streamable(&request)?;
    let revision = call.store.feed.current().state.revision;
    call.record(audited(&call, &request)?).await?;
    if !request.serializable {
        call.store.confirm(Ok(())).await?;
    }
    request.revision = if request.revision > 0 { request.revision } else { revision };
    replies.begin()?;
    let mut sent = 0;
    loop {
        request.check_rights(call.standing()?.permit())?;
        let share = call.caller.share.clone();
        let read_page = move |reader: Reader<'_>| {
            let make_room = |bytes| reserve_reply(&share, bytes);
            let page = kv::page(reader, &mut request, sent, &mut ReplySize::new(&make_room))?;
            Ok((request, page))
        };
        // Each page is read from the newest history, so that a slow client holds no snapshot.
        let history = call.store.feed.current();
        let mut page;
        (request, page) =
            call.store.read(call.party(), Breadth::Range, &history, read_page).await?;
        drop(history);
        sent += page.kvs.len();
        page.header = page.header.and(call.store.header(revision));
        let is_last = page.header.is_some();
        replies.send(RangeStreamResponse { range_response: Some(page) }).await?;
        if is_last {
            return Ok(());
        }
        // A list that has begun waits for the room of an ordinary page, and does not fail for it.
        let room = call.caller.share.wait_for_reply(kv::PAGE_BYTES + kv::PAGE_BYTES / 4);
        room.await.map_err(from_share)?;
    }
}

pub(super) async fn put(call: Call, request: PutRequest) -> Result<PutResponse> {
    check_write(&call, &request, true).await?;
    call.check_space(request.encoded_len()).await?;
    check_size(&call, &request)?;
    let reply_like = request.prev_kv.then(|| request.encoded_len());
    match write(&call, Action::Put(request), reply_like).await? {
        (Some(Response::ResponsePut(reply)), header) => Ok(PutResponse { header, ..reply }),
        _ => Err(mismatched_reply()),
    }
}

pub(super) async fn delete_range(
    call: Call,
    request: DeleteRangeRequest,
) -> Result<DeleteRangeResponse> {
    check_write(&call, &request, false).await?;
    check_size(&call, &request)?;
    let reply_like = request.prev_kv.then(|| request.encoded_len());
    match write(&call, Action::DeleteRange(request), reply_like).await? {
        (Some(Response::ResponseDeleteRange(reply)), header) => {
            Ok(DeleteRangeResponse { header, ..reply })
        }
        _ => Err(mismatched_reply()),
    }
}

pub(super) async fn txn(call: Call, request: TxnRequest) -> Result<TxnResponse> {
    if kv::is_read_only(&request) {
        let serializable = is_serializable(&request);
        let (reply, header) =
            read(&call, request, serializable, Breadth::Range, kv::read_only_txn).await?;
        return Ok(TxnResponse { header, ..reply });
    }
    let puts = kv::any_operation(&request, &|it| matches!(it, Request::RequestPut(_)));
    check_write(&call, &request, puts).await?;
    if puts {
        call.check_space(request.encoded_len()).await?;
    }
    check_size(&call, &request)?;
    let encoded = request.encode_to_vec();
    let reply_like = kv::any_operation(&request, &returns_keys).then_some(encoded.len());
    let mut reads = Vec::new();
    request.visit_reads(&mut |span| reads.push(span));
    drop(request);
    let written = write(&call, Action::Txn(encoded), reply_like).await;
    // A refusal commits no entry, and may tell how the comparisons have come out.
    if written.as_ref().is_err_and(|it| !matches!(it.code(), Code::Unavailable | Code::DataLoss)) {
        let events = call.audited(|add| reads.iter().for_each(|it| add(it.kind_of_read(), it)));
        call.record(events?).await?;
    }
    match written? {
        (Some(Response::ResponseTxn(reply)), header) => Ok(TxnResponse { header, ..reply }),
        _ => Err(mismatched_reply()),
    }
}

pub(super) async fn compact(call: Call, request: CompactionRequest) -> Result<CompactionResponse> {
    let CompactionRequest { revision, physical } = request;
    call.admit_if(|permit| permit.require_admin()).await?;
    let outcome = call.propose(Action::Compact(revision), None).await?;
    if physical {
        call.store.cleaned(revision).await?;
    }
    Ok(CompactionResponse { header: call.store.header(outcome.state.revision) })
}

/// A client with no right at all is told so before it is told what is wrong with its request.
async fn check_form(call: &Call, request: &(impl Checked + Sync)) -> Result<()> {
    call.admit_client().await?;
    request.check_form(call.store.feed.settings().txn_limit())
}

async fn check(call: &Call, request: &(impl Checked + Sync)) -> Result<()> {
    check_form(call, request).await?;
    call.admit_if(|permit| permit.check_token().and_then(|()| request.check_rights(permit))).await
}

/// The refusals come in etcd's order.
async fn check_write(call: &Call, request: &(impl Checked + Sync), adds_data: bool) -> Result<()> {
    check_form(call, request).await?;
    let check = |permit: Permit<'_>| {
        permit.check_token()?;
        call.store.feed.current().config.check_alarms(adds_data)?;
        request.check_rights(permit)
    };
    call.admit_if(check).await
}

/// As in etcd, only a request that writes is held to the limit.
pub(super) fn check_size(call: &Call, request: &impl Message) -> Result<()> {
    let fits = request.encoded_len() <= call.store.feed.settings().request_limit();
    if fits { Ok(()) } else { Err(errors::too_large()) }
}

/// Checks `request`, and has `work` answer it from the newest history.
async fn read<R: Checked + Send + Sync + 'static, T: Send + 'static>(
    call: &Call,
    request: R,
    serializable: bool,
    breadth: Breadth,
    work: fn(Reader<'_>, R, &mut ReplySize<'_>) -> machine::Result<T>,
) -> Result<(T, Option<ResponseHeader>)> {
    if !serializable {
        call.store.read_barrier().await?;
    }
    check(call, &request).await?;
    let history = call.store.feed.current();
    let (share, reads) = (call.caller.share.clone(), audited(call, &request)?);
    let answer = move |reader: Reader<'_>| {
        work(reader, request, &mut ReplySize::new(&|bytes| reserve_reply(&share, bytes)))
    };
    let answer = call.store.read(call.party(), breadth, &history, answer).await;
    let answer = if serializable { answer } else { call.store.confirm(answer).await };
    // Which error a transaction gives may tell how its comparisons have come out.
    call.record(reads).await?;
    Ok((answer?, call.store.header(history.state.revision)))
}

fn audited(call: &Call, request: &impl Checked) -> Result<Vec<AuditEvent>> {
    call.audited(|add| request.visit_reads(&mut |span| add(span.kind_of_read(), &span)))
}

/// Proposes a write. If its reply may hold keys, `reply_like` is the size of its request.
async fn write(
    call: &Call,
    action: Action,
    reply_like: Option<usize>,
) -> Result<(Option<Response>, Option<ResponseHeader>)> {
    let Outcome { response, state, .. } = match reply_like {
        Some(bytes) => propose_with_room(call, action, bytes).await?,
        None => call.propose(action, None).await?,
    };
    Ok((response, call.store.header(state.revision)))
}

fn returns_keys(operation: &Request) -> bool {
    match operation {
        Request::RequestPut(put) => put.prev_kv,
        Request::RequestDeleteRange(delete) => delete.prev_kv,
        Request::RequestRange(_) | Request::RequestTxn(_) => true,
    }
}

fn mismatched_reply() -> Status {
    Status::internal("the write was applied, but its reply is of another kind")
}

/// Whether every operation has asked for no more than a local read. One that has only comparisons
/// has not, and so gets a fresh answer.
fn is_serializable(txn: &TxnRequest) -> bool {
    let mut operations = txn.success.iter().chain(&txn.failure).peekable();
    operations.peek().is_some()
        && operations.all(
            |it| matches!(&it.request, Some(Request::RequestRange(range)) if range.serializable),
        )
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
