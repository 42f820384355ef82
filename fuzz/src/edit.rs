//! Changes to bytes that were valid.

use crate::forge::varint;
use crate::input::Input;

/// Up to four edits, each aimed at one of several parts: files, records or units.
pub struct Edits<'a>(Vec<Edit<'a>>);

struct Edit<'a> {
    part: usize,
    at: usize,
    action: Action<'a>,
}

enum Action<'a> {
    Flip(u8),
    Truncate,
    Remove(usize),
    Insert(&'a [u8]),
    Overwrite(&'a [u8]),
    Replace(&'a [u8]),
    Repeat {
        from: usize,
        len: usize,
    },
    /// Replaces the varint here, with a number near a power of two.
    Number(u64),
}

impl<'a> Edits<'a> {
    pub fn take(input: &mut Input<'a>) -> Self {
        Self((0..input.below(5)).map(|_| Edit::take(input)).collect())
    }

    /// Edits part `part` of `parts`, and says whether that changed it.
    pub fn apply(&self, part: usize, parts: usize, bytes: &mut Vec<u8>) -> bool {
        let before = bytes.clone();
        self.0.iter().filter(|edit| edit.part % parts == part).for_each(|edit| edit.apply(bytes));
        *bytes != before
    }
}

impl<'a> Edit<'a> {
    fn take(input: &mut Input<'a>) -> Self {
        let part = input.byte().into();
        let at = input.offset();
        let action = match input.below(8) {
            0 => Action::Flip(input.byte()),
            1 => Action::Truncate,
            2 => Action::Remove(input.byte().into()),
            3 => Action::Insert(input.bytes()),
            4 => Action::Overwrite(input.bytes()),
            5 => Action::Replace(input.bytes()),
            6 => Action::Repeat { from: input.offset(), len: input.byte().into() },
            _ => Action::Number(
                ((1u128 << input.below(65)) as u64).wrapping_sub(input.below(4) as u64),
            ),
        };
        Self { part, at, action }
    }

    fn apply(&self, bytes: &mut Vec<u8>) {
        let at = self.at % (bytes.len() + 1);
        let tail = &bytes[at..];
        let (removed, inserted) = match self.action {
            Action::Flip(bits) => (1, vec![tail.first().unwrap_or(&0) ^ bits]),
            Action::Truncate => (tail.len(), Vec::new()),
            Action::Remove(len) => (len, Vec::new()),
            Action::Insert(new) => (0, new.to_vec()),
            Action::Overwrite(new) => (new.len(), new.to_vec()),
            Action::Replace(new) => return new.clone_into(bytes),
            Action::Repeat { from, len } => {
                let source = &bytes[from % (bytes.len() + 1)..];
                (0, source[..len.min(source.len())].to_vec())
            }
            Action::Number(number) => {
                (tail.iter().take_while(|&&byte| byte >= 0x80).count() + 1, varint(number))
            }
        };
        bytes.splice(at..bytes.len().min(at + removed), inserted);
    }
}

/// Makes a log header's checksum fit again, which takes no key.
pub fn repair_checksum(log: &mut [u8]) {
    if let Some(header) = log.get_mut(..hashchain::HEADER_LEN) {
        let (summed, checksum) = header.split_last_chunk_mut().unwrap();
        *checksum = xxhash_rust::xxh3::xxh3_64(summed).to_le_bytes();
    }
}
