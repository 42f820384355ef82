//! The initial population.

use super::*;
use crate::transactions::{Entry, Store};

/// The orders from this one on are not yet delivered.
const FIRST_NEW: u32 = 2100;

struct Loader<'a> {
    store: &'a dyn Store,
    pending: Vec<Entry>,
    rng: Rng,
}

pub(in crate::transactions) fn load(store: &dyn Store) -> Result<()> {
    let mut loader = Loader { store, pending: Vec::new(), rng: Rng::with_seed(1) };
    for item in 0..ITEMS {
        let price = loader.rng.i64(100..=10_000);
        loader.add(ITEM, &[item], [price, 0, 0, 0])?;
    }
    for w in 0..WAREHOUSES {
        loader.add(WAREHOUSE, &[w], [30_000_000, 10, 0, 0])?;
        for item in 0..ITEMS {
            let quantity = loader.rng.i64(10..=100);
            loader.add(STOCK, &[w, item], [quantity, 0, 0, 0])?;
        }
        (0..DISTRICTS).try_for_each(|d| loader.district(w, d))?;
    }
    store.load(&loader.pending)
}

impl Loader<'_> {
    fn district(&mut self, w: u32, d: u32) -> Result<()> {
        self.add(DISTRICT, &[w, d], [3_000_000, 10, CUSTOMERS.into(), 0])?;
        let mut customers: Vec<_> = (0..CUSTOMERS).collect();
        self.rng.shuffle(&mut customers);
        for (o, c) in (0..).zip(customers) {
            let name = if c < LAST_NAMES { c } else { skewed(&mut self.rng, 255, LAST_NAMES) };
            self.add(CUSTOMER, &[w, d, c], [-1000, 1000, 1, 0])?;
            self.add(BY_NAME, &[w, d, name, c], Row::default())?;
            self.add(HISTORY, &[w, d, 0, c], [1000, 0, 0, 0])?;

            let lines = self.rng.u32(5..=15);
            let delivered = i64::from(o < FIRST_NEW);
            self.add(ORDER, &[w, d, o], [c.into(), lines.into(), delivered, 0])?;
            self.add(BY_CUSTOMER, &[w, d, c, o], Row::default())?;
            if o >= FIRST_NEW {
                self.add(NEW_ORDER, &[w, d, o], Row::default())?;
            }
            for line in 0..lines {
                let item = self.rng.u32(..ITEMS);
                let amount = (1 - delivered) * self.rng.i64(1..1_000_000);
                self.add(ORDER_LINE, &[w, d, o, line], [item.into(), 5, amount, delivered])?;
            }
        }
        Ok(())
    }

    fn add(&mut self, table: Table, ids: &[u32], row: Row) -> Result<()> {
        self.pending.push((table.key(ids), table.encode(row)));
        if self.pending.len() == 1000 {
            self.store.load(&std::mem::take(&mut self.pending))?;
        }
        Ok(())
    }
}
