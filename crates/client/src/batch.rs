//! Changes that are applied together.

use sealstone_proto::v1::{Entry, KeyRange, Operation, operation::Change};

/// Changes that [`Client::write`](crate::Client::write) applies in order, all or none.
///
/// # Examples
///
/// ```
/// # mod loopback { include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/loopback.rs")); }
/// use sealstone_client::Batch;
///
/// # loopback::with_client(async |client| {
/// client.put("todo/1", "water the plants").await?;
///
/// let mut batch = Batch::new();
/// batch.delete("todo/1").put("done/1", "water the plants");
/// client.write(batch).await?;
///
/// let values = client.multi_get(["todo/1", "done/1"]).await?;
/// assert_eq!(values, [None, Some(b"water the plants".to_vec())]);
/// # Ok(()) });
/// ```
#[derive(Clone, Default)]
pub struct Batch {
    pub(crate) operations: Vec<Operation>,
    size: usize,
}

impl Batch {
    /// An empty batch.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets a key in the keyspace of the client that writes the batch.
    pub fn put(&mut self, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> &mut Self {
        self.put_in("", key, value)
    }

    /// Removes a key from the keyspace of the client that writes the batch.
    pub fn delete(&mut self, key: impl AsRef<[u8]>) -> &mut Self {
        self.delete_in("", key)
    }

    /// Removes a range from the keyspace of the client that writes the batch.
    pub fn delete_range(&mut self, range: KeyRange) -> &mut Self {
        self.delete_range_in("", range)
    }

    /// Sets a key in the named keyspace.
    pub fn put_in(
        &mut self,
        keyspace: &str,
        key: impl AsRef<[u8]>,
        value: impl AsRef<[u8]>,
    ) -> &mut Self {
        let entry = Entry { key: key.as_ref().to_vec(), value: value.as_ref().to_vec() };
        self.push(keyspace, Change::Put(entry))
    }

    /// Removes a key from the named keyspace.
    pub fn delete_in(&mut self, keyspace: &str, key: impl AsRef<[u8]>) -> &mut Self {
        self.push(keyspace, Change::Delete(key.as_ref().to_vec()))
    }

    /// Removes a range from the named keyspace.
    pub fn delete_range_in(&mut self, keyspace: &str, range: KeyRange) -> &mut Self {
        self.push(keyspace, Change::DeleteRange(range))
    }

    /// The number of changes.
    pub fn len(&self) -> usize {
        self.operations.len()
    }

    /// Whether there are no changes.
    pub fn is_empty(&self) -> bool {
        self.operations.is_empty()
    }

    /// Roughly the bytes that the batch takes on the wire.
    pub fn size(&self) -> usize {
        self.size
    }

    fn push(&mut self, keyspace: &str, change: Change) -> &mut Self {
        let operation = Operation { keyspace: keyspace.to_owned(), change: Some(change) };
        self.size += prost::Message::encoded_len(&operation);
        self.operations.push(operation);
        self
    }
}

/// The keyspace and the first key of the first operation.
pub(crate) fn first_key(operations: &[Operation]) -> Option<(&str, &[u8])> {
    let Operation { keyspace, change } = operations.first()?;
    let key = match change.as_ref()? {
        Change::Put(Entry { key, .. }) | Change::Delete(key) => key,
        Change::DeleteRange(range) => &range.start,
    };
    Some((keyspace, key))
}
