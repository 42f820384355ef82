//! Streamed reads in key order.

use sealstone_proto::v1::{Entry, KeyRange, ScanRequest, ScanResponse, scan_request::Selection};
use tonic::Streaming;

use crate::client::{Call, received};
use crate::{Client, Error, Result};

/// Which entries to read, and in which direction.
#[derive(Clone)]
pub struct Scan(pub(crate) ScanRequest);

impl Scan {
    /// Every entry.
    pub fn all() -> Self {
        Self::range(KeyRange::default())
    }

    /// The entries in a range, such as `KeyRange::new("a".."b")`.
    pub fn range(range: KeyRange) -> Self {
        Self::of(Selection::Range(range))
    }

    /// The entries whose keys start with `prefix`.
    pub fn prefix(prefix: impl AsRef<[u8]>) -> Self {
        Self::of(Selection::Prefix(prefix.as_ref().to_vec()))
    }

    /// Starts at the highest key.
    pub fn reverse(self) -> Self {
        Self(ScanRequest { reverse: true, ..self.0 })
    }

    /// Stops after this many entries.
    pub fn limit(self, limit: u64) -> Self {
        Self(ScanRequest { limit: Some(limit), ..self.0 })
    }

    fn of(selection: Selection) -> Self {
        Self(ScanRequest { selection: Some(selection), ..ScanRequest::default() })
    }
}

impl Client {
    /// Starts reading entries from one snapshot.
    pub async fn scan(&self, scan: Scan) -> Result<Entries> {
        let (mut rpc, call) = self.call();
        let request = ScanRequest {
            keyspace: self.keyspace.clone(),
            freshness: self.freshness,
            expect: call.expect(),
            ..scan.0
        };
        let pages = received(rpc.scan(request).await)?;
        Ok(Entries { pages, call, page: Vec::new().into_iter(), end: None })
    }
}

/// A scan under way. Dropping it cancels the scan.
pub struct Entries {
    pages: Streaming<ScanResponse>,
    call: Call,
    page: std::vec::IntoIter<Entry>,
    /// What follows `page`, once no more pages do.
    end: Option<Result<()>>,
}

impl Entries {
    /// The next key and value. `None` means that the scan is complete: one that was cut short
    /// returns an error, and goes on returning it.
    pub async fn next(&mut self) -> Result<Option<(Vec<u8>, Vec<u8>)>> {
        loop {
            if let Some(entry) = self.page.next() {
                return Ok(Some((entry.key, entry.value)));
            }
            if let Some(end) = &self.end {
                return end.clone().map(|()| None);
            }
            if let Err(error) = self.turn_page().await {
                self.end = Some(Err(error));
            }
        }
    }

    /// Reads all remaining entries into memory.
    pub async fn collect(mut self) -> Result<Vec<(Vec<u8>, Vec<u8>)>> {
        let mut entries = Vec::new();
        while let Some(entry) = self.next().await? {
            entries.push(entry);
        }
        Ok(entries)
    }

    async fn turn_page(&mut self) -> Result<()> {
        let page = next_message(&mut self.pages).await?;
        self.call.observe(&page.heartbeat)?;
        self.page = page.entries.into_iter();
        if page.last {
            // Taking the trailers ends the stream without a reset. The scan is whole either way.
            self.end = Some(Ok(()));
            let _ = self.pages.message().await;
        }
        Ok(())
    }
}

/// Every stream marks its final message, so an end before that is a failure.
pub(crate) async fn next_message<T>(stream: &mut Streaming<T>) -> Result<T> {
    stream.message().await.map_err(Error::from_status)?.ok_or_else(Error::incomplete)
}
