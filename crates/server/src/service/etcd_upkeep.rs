//! The two methods of etcd's API that are about the whole store: `Defragment` and `Snapshot`.

use etcd::wire::{DefragmentRequest, DefragmentResponse, SnapshotRequest, SnapshotResponse};
use etcd::{Caller, Etcd};
use lsm::backup::Archive;
use machine::View;
use ring::digest::{Context, SHA256};
use rpc::{Exchange, Pool, Replies, Result};
use tonic::Status;

use super::backup;
use crate::call::{Call, Lane};

/// Every gRPC client takes a message of this size.
const BLOB_BYTES: usize = 1 << 20;

/// Frees the space of all history that has been compacted, on this member.
pub(super) async fn defragment(
    call: Call,
    etcd: &Etcd,
    caller: Caller,
    mut exchange: Exchange,
) -> Result<()> {
    let admin = etcd.admit_admin(caller, &mut exchange, |it| it.require_admin()).await?;
    let compact = async |_: DefragmentRequest| {
        admin.cleaned().await?;
        admin.check()?;
        let compact = |_: &View, call: &Call| Ok(call.node.db.compact()?);
        call.run_blocking(Lane::Maintenance, Vec::new(), compact).await?;
        Ok(DefragmentResponse::default())
    };
    exchange.unary(compact).await
}

/// Sends a backup as an [`Archive`], and then its SHA-256, without which etcd's clients keep no file.
pub(super) async fn snapshot(
    call: Call,
    etcd: &Etcd,
    caller: Caller,
    mut exchange: Exchange,
    slots: Pool,
) -> Result<()> {
    let admin = etcd.admit_admin(caller, &mut exchange, |it| it.require_backup()).await?;
    let _slot = slots.take(call.share.party(), 1)?;
    let (SnapshotRequest {}, replies) = exchange.only_request().await?;
    let (catalog, mut source) = backup::begin(&call, Vec::new()).await?;
    let archive = Archive::of(&catalog);
    let mut blobs = Blobs { call: &call, replies, hash: Context::new(&SHA256), left: archive.len };
    blobs.send(&archive.head).await?;
    for (file, size) in archive.tables {
        let mut offset = 0;
        while offset < size {
            admin.check()?;
            let bytes;
            (bytes, source) = backup::read(&call, source, file.clone(), offset, Vec::new()).await?;
            if bytes.is_empty() {
                return Err(Status::internal("a table is shorter than its catalog says"));
            }
            offset += bytes.len() as u64;
            blobs.send(&bytes).await?;
        }
    }
    blobs.send(&vec![0; archive.padding]).await?;
    let hash = blobs.hash.clone().finish();
    blobs.send(hash.as_ref()).await
}

struct Blobs<'a> {
    call: &'a Call,
    replies: Replies,
    hash: Context,
    left: u64,
}

impl Blobs<'_> {
    async fn send(&mut self, bytes: &[u8]) -> Result<()> {
        let mut memory = self.call.share.charge();
        memory.resize(bytes.len())?;
        for blob in bytes.chunks(BLOB_BYTES) {
            self.call.share.wait_for_reply(blob.len()).await?;
            self.hash.update(blob);
            self.left = self.left.saturating_sub(blob.len() as u64);
            let (blob, version) = (blob.to_vec(), etcd::VERSION.into());
            let reply =
                SnapshotResponse { header: None, remaining_bytes: self.left, blob, version };
            self.replies.send(reply).await?;
        }
        Ok(())
    }
}
