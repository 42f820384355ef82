//! Fetching a backup from a server.

use sealstone_proto::v1::{BackupRequest, BackupResponse};
use tokio::sync::mpsc;

use crate::stream::Replies;
use crate::{Client, Result};

/// The store at one moment, as sealed bytes. The engine's `Backups::add` makes a backup of them.
pub struct Export {
    catalog: Vec<u8>,
    requests: mpsc::Sender<BackupRequest>,
    replies: Replies<BackupResponse>,
}

impl Client {
    /// Begins a backup, which takes the admin right on the store.
    ///
    /// # Errors
    ///
    /// Fails with [`PermissionDenied`](crate::Reason::PermissionDenied) without that right, and
    /// with [`Busy`](crate::Reason::Busy) if too many backups are running. It can also fail as [any
    /// read](Self#errors) can.
    pub async fn export(&self) -> Result<Export> {
        let call = self.call();
        let request = BackupRequest { expect: call.expect(), ..Default::default() };
        let (requests, mut replies) =
            self.converse(request, async |mut rpc, it| rpc.backup(it).await).await?;
        let first = replies.next().await?;
        call.observe(&first.heartbeat)?;
        Ok(Export { catalog: first.data, requests, replies })
    }
}

impl Export {
    /// The backup's catalog, which lists the tables and holds their keys in sealed form.
    pub fn catalog(&self) -> &[u8] {
        &self.catalog
    }

    /// Reads up to 2 MiB of the table `file`, from `offset`. If the future is dropped before it
    /// completes, drop the export too, as the next read would get this one's reply.
    ///
    /// # Errors
    ///
    /// Fails with [`InvalidInput`](crate::Reason::InvalidInput) if the catalog lists no such file,
    /// and with [`ScanStalled`](crate::Reason::ScanStalled) if the export was left unused for five
    /// minutes. It can also fail as [any call](Client#errors) can. Any error ends the export.
    pub async fn read(&mut self, file: &str, offset: u64) -> Result<Vec<u8>> {
        // If the server has ended the stream, the replies say why.
        let _ = self
            .requests
            .send(BackupRequest { file: file.to_owned(), offset, expect: Vec::new() })
            .await;
        Ok(self.replies.next().await?.data)
    }
}
