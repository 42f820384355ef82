//! Fetching a backup from a server.

use sealstone_proto::v1::{BackupRequest, BackupResponse};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::Streaming;

use crate::client::received;
use crate::scan::next_message;
use crate::{Client, Result};

/// The store at one moment, as sealed bytes. The engine's `Backups::add` makes a backup of them.
pub struct Export {
    catalog: Vec<u8>,
    requests: mpsc::Sender<BackupRequest>,
    replies: Streaming<BackupResponse>,
}

impl Client {
    /// Begins a backup, which takes the admin right on the store.
    pub async fn export(&self) -> Result<Export> {
        let (mut rpc, call) = self.call();
        let (requests, outgoing) = mpsc::channel(1);
        let _ = requests.try_send(BackupRequest { expect: call.expect(), ..Default::default() });
        let mut replies = received(rpc.backup(ReceiverStream::new(outgoing)).await)?;
        let first = next_message(&mut replies).await?;
        call.observe(&first.heartbeat)?;
        Ok(Export { catalog: first.data, requests, replies })
    }
}

impl Export {
    /// Lists the tables, and holds their keys, sealed.
    pub fn catalog(&self) -> &[u8] {
        &self.catalog
    }

    /// The next piece of a table. If the call is dropped, the export must be too.
    pub async fn read(&mut self, file: &str, offset: u64) -> Result<Vec<u8>> {
        // If the server has ended the stream, the replies say why.
        let _ = self
            .requests
            .send(BackupRequest { file: file.to_owned(), offset, expect: Vec::new() })
            .await;
        Ok(next_message(&mut self.replies).await?.data)
    }
}
