//! Keys and values, computed from a record's number so that any read can be checked.

use crate::random::scatter;
use crate::{Error, Result};

/// The length of every key.
pub const KEY_LEN: usize = 16;

/// The most records of a data set. It keeps key numbers, those of inserted records included, within
/// [`KEY_LEN`] digits.
const MAX_RECORDS: u64 = 1_000_000_000_000;
/// The number of pieces in the pool from which values are cut. They make about 1 MiB, which is far
/// more than a block, so the values of one block seldom overlap.
const POOL_PIECES: usize = 10_000;
/// The length of a piece of the pool. As in `db_bench`, each is a random run followed by a copy of
/// it, and so compresses to half.
const PIECE_LEN: usize = 100;

/// Numbered records in key order. A record's value is the same each time it is written.
pub struct Dataset {
    records: u64,
    value_len: usize,
    pool: Vec<u8>,
}

impl Dataset {
    /// Describes `records` records with values of `value_len` bytes.
    ///
    /// # Errors
    ///
    /// Returns [`Error::InvalidSetting`] if `records` is not from 1 to 10¹², or if `value_len` is
    /// over [`lsm::MAX_VALUE_LEN`].
    pub fn new(records: u64, value_len: usize) -> Result<Self> {
        if !(1..=MAX_RECORDS).contains(&records) {
            return Err(Error::InvalidSetting(format!(
                "the number of records must be from 1 to {MAX_RECORDS}, not {records}"
            )));
        }
        if value_len > lsm::MAX_VALUE_LEN {
            return Err(Error::InvalidSetting(format!(
                "the value size must be at most {} bytes, not {value_len}",
                lsm::MAX_VALUE_LEN
            )));
        }
        let mut rng = fastrand::Rng::with_seed(0);
        let mut pool = Vec::new();
        while pool.len() < POOL_PIECES * PIECE_LEN + value_len {
            let run: [u8; PIECE_LEN / 2] = std::array::from_fn(|_| rng.u8(b' '..=b'~'));
            pool.extend([run, run].as_flattened());
        }
        Ok(Self { records, value_len, pool })
    }

    /// How many records a load writes.
    pub fn records(&self) -> u64 {
        self.records
    }

    /// The length of all loaded keys and values together.
    pub fn bytes(&self) -> u64 {
        self.records.saturating_mul((KEY_LEN + self.value_len) as u64)
    }

    /// The key of a record.
    pub fn key(&self, record: u64) -> [u8; KEY_LEN] {
        decimal(2 * record)
    }

    /// A key between this record's and the next, which only a filter can rule out without a read.
    pub fn missing_key(&self, record: u64) -> [u8; KEY_LEN] {
        decimal(2 * record + 1)
    }

    /// The value of a record.
    #[expect(clippy::indexing_slicing, reason = "the pool holds a whole value past every piece")]
    pub fn value(&self, record: u64) -> &[u8] {
        // A value starts at the start of a piece, which makes short values as compressible as long
        // ones.
        let piece = scatter(record) as usize % POOL_PIECES;
        &self.pool[piece * PIECE_LEN..][..self.value_len]
    }
}

fn decimal(mut number: u64) -> [u8; KEY_LEN] {
    let mut digits = [b'0'; KEY_LEN];
    for digit in digits.iter_mut().rev() {
        *digit += (number % 10) as u8;
        number /= 10;
        if number == 0 {
            break;
        }
    }
    digits
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn missing_keys_lie_between_present_ones() {
        let data = Dataset::new(1000, 100).unwrap();
        assert_eq!(&data.key(617), b"0000000000001234");
        for record in 0..1000 {
            assert!(data.key(record) < data.missing_key(record));
            assert!(data.missing_key(record) < data.key(record + 1));
        }
    }

    #[test]
    fn half_of_a_value_repeats_the_other() {
        let data = Dataset::new(2, 100).unwrap();
        assert_eq!(data.value(1)[..50], data.value(1)[50..]);
        assert_ne!(data.value(0), data.value(1));
    }

    #[test]
    fn sizes_out_of_range_are_refused() {
        assert!(Dataset::new(0, 100).is_err());
        assert!(Dataset::new(u64::MAX, 100).is_err());
        assert!(Dataset::new(1, usize::MAX).is_err());
    }
}
