//! Range deletes, and finding the ones that cover a key.

use std::sync::Arc;

use crate::codec::{Decoder, Encode};
use crate::key::{KeyRange, Sequence};

/// Hides every older version of the keys in `range`.
#[derive(Clone)]
pub(crate) struct RangeDelete {
    pub(crate) range: KeyRange,
    pub(crate) sequence: Sequence,
}

impl RangeDelete {
    pub(crate) fn encode(&self, out: &mut Vec<u8>) {
        self.range.encode(out);
        out.put_varint(self.sequence);
    }

    pub(crate) fn decode(input: &mut Decoder<'_>) -> Option<Self> {
        Some(Self { range: KeyRange::decode(input)?, sequence: input.varint()? })
    }

    pub(crate) fn memory(&self) -> usize {
        160 + self.range.start.len() + self.range.end.len()
    }
}

/// An interval tree, laid out in a slice: the middle of each part is the root of that part.
#[derive(Default)]
pub(crate) struct RangeDeletes(Vec<Node>);

struct Node {
    delete: Arc<RangeDelete>,
    /// The delete that ends last in this node's subtree.
    reach: Arc<RangeDelete>,
}

impl RangeDeletes {
    pub(crate) fn new(deletes: impl Iterator<Item = Arc<RangeDelete>>) -> Self {
        let mut nodes: Vec<_> =
            deletes.map(|delete| Node { reach: Arc::clone(&delete), delete }).collect();
        nodes.sort_by(|a, b| a.delete.range.start.cmp(&b.delete.range.start));
        set_reach(&mut nodes);
        Self(nodes)
    }

    /// In the order of their starts.
    pub(crate) fn iter(&self) -> impl ExactSizeIterator<Item = &Arc<RangeDelete>> {
        self.0.iter().map(|node| &node.delete)
    }

    /// The newest delete of `key` that a reader at `at` sees, or 0.
    #[inline]
    pub(crate) fn newest(&self, key: &[u8], at: Sequence) -> Sequence {
        if self.0.is_empty() { 0 } else { newest(&self.0, key, at) }
    }
}

fn set_reach(nodes: &mut [Node]) -> Option<Arc<RangeDelete>> {
    let (left, rest) = nodes.split_at_mut(nodes.len() / 2);
    let (root, right) = rest.split_first_mut()?;
    for reach in [set_reach(left), set_reach(right)].into_iter().flatten() {
        if reach.range.end > root.reach.range.end {
            root.reach = reach;
        }
    }
    Some(Arc::clone(&root.reach))
}

fn newest(nodes: &[Node], key: &[u8], at: Sequence) -> Sequence {
    let (left, [root, right @ ..]) = nodes.split_at(nodes.len() / 2) else { return 0 };
    if *root.reach.range.end <= *key {
        return 0;
    }
    let RangeDelete { range, sequence } = &*root.delete;
    let here = if *sequence <= at && range.contains(key) { *sequence } else { 0 };
    let after = if *range.start <= *key { newest(right, key, at) } else { 0 };
    newest(left, key, at).max(here).max(after)
}
