//! TPC-C's five transactions in their standard mix, with no think time. It is no audited result.
//!
//! A row is the numbers that the transactions use, padded to the specification's size. Its key is a
//! table's letter and then its ids. Each table's comment gives the ids in brackets (warehouse,
//! district, customer, order, item), and then the row's numbers.

mod check;
mod load;
mod work;

use anyhow::{Context, Result};
use fastrand::Rng;

pub(super) use self::check::check;
pub(super) use self::load::load;
pub(super) use self::work::run_one;
use super::{Scan, Tx};

const WAREHOUSES: u32 = 10;
const DISTRICTS: u32 = 10;
const CUSTOMERS: u32 = 3000;
const ITEMS: u32 = 100_000;
const LAST_NAMES: u32 = 1000;

/// A table's letter, and the size of its rows.
#[derive(Clone, Copy)]
struct Table(u8, usize);

/// (w): year to date, tax.
const WAREHOUSE: Table = Table(b'w', 89);
/// (w, d): year to date, tax, next order.
const DISTRICT: Table = Table(b'd', 95);
/// (w, d, c): balance, year to date, payments, deliveries.
const CUSTOMER: Table = Table(b'c', 655);
/// (w, d, last name, c).
const BY_NAME: Table = Table(b'm', 0);
/// (w, d, two random ids): amount.
const HISTORY: Table = Table(b'h', 46);
/// (w, d, o).
const NEW_ORDER: Table = Table(b'n', 0);
/// (w, d, o): customer, lines, carrier.
const ORDER: Table = Table(b'o', 32);
/// (w, d, c, o).
const BY_CUSTOMER: Table = Table(b'p', 0);
/// (w, d, o, line): item, quantity, amount, delivered.
const ORDER_LINE: Table = Table(b'l', 54);
/// (i): price.
const ITEM: Table = Table(b'i', 82);
/// (w, i): quantity, year to date, orders, remote orders.
const STOCK: Table = Table(b's', 306);

type Row = [i64; 4];

impl Table {
    fn key(self, ids: &[u32]) -> Vec<u8> {
        [self.0].into_iter().chain(ids.iter().flat_map(|id| id.to_be_bytes())).collect()
    }

    fn encode(self, row: Row) -> Vec<u8> {
        let mut bytes = row.map(i64::to_le_bytes).concat();
        bytes.resize(self.1, b'x');
        bytes
    }

    fn find(self, tx: &dyn Tx, ids: &[u32], for_update: bool) -> Result<Option<Row>> {
        Ok(tx.get(&self.key(ids), for_update)?.map(|bytes| decode(&bytes)))
    }

    fn get(self, tx: &dyn Tx, ids: &[u32]) -> Result<Row> {
        self.find(tx, ids, false)?.context("a row is missing")
    }

    fn put(self, tx: &dyn Tx, ids: &[u32], row: Row) -> Result<()> {
        tx.put(&self.key(ids), &self.encode(row))
    }

    /// Changes a row, and returns it as it was before.
    fn update(self, tx: &dyn Tx, ids: &[u32], change: impl FnOnce(Row) -> Row) -> Result<Row> {
        let row = self.find(tx, ids, true)?.context("a row is missing")?;
        self.put(tx, ids, change(row)).map(|()| row)
    }

    /// The rows whose keys start with `ids`, each with its last id.
    fn under(self, tx: &dyn Tx, ids: &[u32], which: Which) -> Result<Vec<(u32, Row)>> {
        self.between(tx, ids, &[ids, &[u32::MAX]].concat(), which)
    }

    fn between(
        self,
        tx: &dyn Tx,
        start: &[u32],
        end: &[u32],
        which: Which,
    ) -> Result<Vec<(u32, Row)>> {
        let entries = tx.scan(Scan {
            start: &self.key(start),
            end: &self.key(end),
            reverse: which == Which::Last,
            limit: if which == Which::All { usize::MAX } else { 1 },
            for_update: which == Which::FirstForUpdate,
        })?;
        let last_id = |key: &[u8]| key.last_chunk().copied().map_or(0, u32::from_be_bytes);
        Ok(entries.iter().map(|(key, value)| (last_id(key), decode(value))).collect())
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Which {
    All,
    FirstForUpdate,
    Last,
}

fn decode(bytes: &[u8]) -> Row {
    std::array::from_fn(|at| bytes.as_chunks().0.get(at).copied().map_or(0, i64::from_le_bytes))
}

/// The specification's NURand, from 0 up to `count`.
fn skewed(rng: &mut Rng, mask: u32, count: u32) -> u32 {
    ((rng.u32(..=mask) | rng.u32(..count)) + 123) % count
}
