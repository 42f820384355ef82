//! Streamed reads in key order.

use sealstone_proto::v1::{Entry, KeyRange, ScanRequest, ScanResponse, scan_request::Selection};

use crate::client::Call;
use crate::failover::Effect;
use crate::stream::Replies;
use crate::{Client, Result};

/// Which entries to read, and in which direction.
///
/// # Examples
///
/// ```
/// # mod loopback { include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/loopback.rs")); }
/// use sealstone_client::Scan;
///
/// # loopback::with_client(async |client| {
/// for key in ["fruit/apple", "fruit/fig", "fruit/pear", "nut/pecan"] {
///     client.put(key, "in stock").await?;
/// }
///
/// let mut entries = client.scan(Scan::prefix("fruit/").reverse().limit(2)).await?;
/// let mut keys = Vec::new();
/// while let Some((key, _value)) = entries.next().await? {
///     keys.push(String::from_utf8(key)?);
/// }
/// assert_eq!(keys, ["fruit/pear", "fruit/fig"]);
/// # Ok(()) });
/// ```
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

    /// Has the server leave every value empty. One of an earlier release sends them all the same, as it
    /// does in a transaction.
    pub fn keys_only(self) -> Self {
        Self(ScanRequest { keys_only: true, ..self.0 })
    }

    fn of(selection: Selection) -> Self {
        Self(ScanRequest { selection: Some(selection), ..ScanRequest::default() })
    }
}

impl Client {
    /// Starts reading entries from one snapshot.
    ///
    /// # Errors
    ///
    /// Fails with [`PermissionDenied`](crate::Reason::PermissionDenied) unless the client may read
    /// all of the range, and with [`Busy`](crate::Reason::Busy) if it has too many long scans open.
    /// It can also fail as [any read](Self#errors) can.
    pub async fn scan(&self, scan: Scan) -> Result<Entries> {
        let call = self.call();
        let request = ScanRequest {
            keyspace: self.keyspace.clone(),
            freshness: self.freshness,
            expect: call.expect(),
            ..scan.0
        };
        let start = match &request.selection {
            Some(Selection::Range(range)) => &range.start[..],
            Some(Selection::Prefix(prefix)) => prefix,
            None => &[],
        };
        let pages = self
            .reading_near(start)
            .open(Effect::Read, request, async |mut rpc, it| rpc.scan(it).await)
            .await?;
        Ok(Entries { pages, call, page: Vec::new().into_iter(), end: None })
    }
}

/// A scan under way. Dropping it cancels the scan.
pub struct Entries {
    pages: Replies<ScanResponse>,
    call: Call,
    page: std::vec::IntoIter<Entry>,
    /// How the scan ends after `page`. It is `None` while more pages are to come.
    end: Option<Result<()>>,
}

impl Entries {
    /// The next key and value, or `None` once the scan is complete.
    ///
    /// # Errors
    ///
    /// Returns [`Error::Connection`](crate::Error::Connection) if the stream was cut short, even
    /// with several endpoints, as no other has its snapshot. Fails with
    /// [`ScanStalled`](crate::Reason::ScanStalled) if the scan went unread for too long, or as [any
    /// read](Client#errors) can. Every later call returns the same error.
    pub async fn next(&mut self) -> Result<Option<(Vec<u8>, Vec<u8>)>> {
        loop {
            if let Some(entry) = self.page.next() {
                return Ok(Some((entry.key, entry.value)));
            }
            if let Some(end) = &self.end {
                return end.clone().map(|()| None);
            }
            if let Err(error) = self.fetch_page().await {
                self.end = Some(Err(error));
            }
        }
    }

    /// Reads all remaining entries into memory.
    ///
    /// # Errors
    ///
    /// Fails as [`next`](Self::next) does, and drops the entries that it has read.
    pub async fn collect(mut self) -> Result<Vec<(Vec<u8>, Vec<u8>)>> {
        let mut entries = Vec::new();
        while let Some(entry) = self.next().await? {
            entries.push(entry);
        }
        Ok(entries)
    }

    async fn fetch_page(&mut self) -> Result<()> {
        let page = self.pages.next().await?;
        self.call.observe(&page.heartbeat)?;
        self.page = page.entries.into_iter();
        if page.last {
            // Reading the trailers ends the stream without a reset. The scan is complete even if
            // that fails.
            self.end = Some(Ok(()));
            self.pages.finish().await;
        }
        Ok(())
    }
}
