//! The five transactions. Each makes its random choices anew from one seed, so a retry is the same.

use std::collections::BTreeSet;
use std::fmt;

use super::*;
use crate::transactions::{Control, Store};

/// One new order in a hundred names an item that does not exist, and is rolled back.
#[derive(Debug)]
struct NoSuchItem;

impl fmt::Display for NoSuchItem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("no such item")
    }
}

type Transaction = fn(&dyn Tx, u32, u32, &mut Rng) -> Result<()>;

pub(in crate::transactions) fn run_one(
    store: &dyn Store,
    control: Control,
    rng: &mut Rng,
) -> Result<()> {
    let (transaction, control): (Transaction, _) = match rng.u8(..100) {
        0..45 => (new_order, control),
        45..88 => (payment, control),
        88..92 => (delivery, control),
        92..96 => (order_status, Control::Snapshot),
        _ => (stock_level, Control::Snapshot),
    };
    let w = rng.u32(..WAREHOUSES);
    let d = rng.u32(..DISTRICTS);
    let seed = rng.u64(..);
    let outcome =
        store.transact(control, &mut |tx| transaction(tx, w, d, &mut Rng::with_seed(seed)));
    outcome.or_else(|error| error.downcast::<NoSuchItem>().map(drop))
}

fn new_order(tx: &dyn Tx, w: u32, d: u32, rng: &mut Rng) -> Result<()> {
    let c = skewed(rng, 1023, CUSTOMERS);
    let mut items: Vec<_> = (0..rng.u32(5..=15)).map(|_| skewed(rng, 8191, ITEMS)).collect();
    items.sort_unstable();
    items.last_mut().filter(|_| rng.u8(..100) == 0).into_iter().for_each(|item| *item = ITEMS);

    WAREHOUSE.get(tx, &[w])?;
    let [.., next, _] =
        DISTRICT.update(tx, &[w, d], |[ytd, tax, next, _]| [ytd, tax, next + 1, 0])?;
    let o = next as u32;
    CUSTOMER.get(tx, &[w, d, c])?;
    ORDER.put(tx, &[w, d, o], [c.into(), items.len() as i64, 0, 0])?;
    BY_CUSTOMER.put(tx, &[w, d, c, o], Row::default())?;
    NEW_ORDER.put(tx, &[w, d, o], Row::default())?;
    for (line, item) in (0..).zip(items) {
        let [price, ..] = ITEM.find(tx, &[item], false)?.context(NoSuchItem)?;
        let supplier = home_or_remote(w, 1, rng);
        let quantity = rng.i64(1..=10);
        STOCK.update(tx, &[supplier, item], |[left, ytd, orders, remote]| {
            let left = left - quantity + if left < quantity + 10 { 91 } else { 0 };
            [left, ytd + quantity, orders + 1, remote + i64::from(supplier != w)]
        })?;
        ORDER_LINE.put(tx, &[w, d, o, line], [item.into(), quantity, quantity * price, 0])?;
    }
    Ok(())
}

fn payment(tx: &dyn Tx, w: u32, d: u32, rng: &mut Rng) -> Result<()> {
    let amount = rng.i64(100..=500_000);
    let home = home_or_remote(w, 15, rng);
    let receive = |[ytd, tax, next, _]: Row| [ytd + amount, tax, next, 0];
    WAREHOUSE.update(tx, &[w], receive)?;
    DISTRICT.update(tx, &[w, d], receive)?;
    let district = if home == w { d } else { rng.u32(..DISTRICTS) };
    let c = customer(tx, home, district, rng)?;
    CUSTOMER.update(tx, &[home, district, c], |[balance, ytd, payments, deliveries]| {
        [balance - amount, ytd + amount, payments + 1, deliveries]
    })?;
    HISTORY.put(tx, &[w, d, rng.u32(1..u32::MAX), rng.u32(..)], [amount, 0, 0, 0])
}

fn delivery(tx: &dyn Tx, w: u32, _: u32, rng: &mut Rng) -> Result<()> {
    let carrier = rng.i64(1..=10);
    for d in 0..DISTRICTS {
        let Some((o, _)) = NEW_ORDER.under(tx, &[w, d], Which::FirstForUpdate)?.pop() else {
            continue;
        };
        // A scan in RocksDB locks nothing, so another delivery may have taken the order.
        if NEW_ORDER.find(tx, &[w, d, o], true)?.is_none() {
            continue;
        }
        tx.delete(&NEW_ORDER.key(&[w, d, o]))?;
        let [c, lines, ..] =
            ORDER.update(tx, &[w, d, o], |[c, lines, ..]| [c, lines, carrier, 0])?;
        let mut total = 0;
        for line in 0..lines as u32 {
            let deliver = |[item, quantity, amount, _]: Row| [item, quantity, amount, 1];
            let [.., amount, _] = ORDER_LINE.update(tx, &[w, d, o, line], deliver)?;
            total += amount;
        }
        CUSTOMER.update(tx, &[w, d, c as u32], |[balance, ytd, payments, deliveries]| {
            [balance + total, ytd, payments, deliveries + 1]
        })?;
    }
    Ok(())
}

fn order_status(tx: &dyn Tx, w: u32, d: u32, rng: &mut Rng) -> Result<()> {
    let c = customer(tx, w, d, rng)?;
    CUSTOMER.get(tx, &[w, d, c])?;
    let (o, _) =
        BY_CUSTOMER.under(tx, &[w, d, c], Which::Last)?.pop().context("a customer has no order")?;
    let [_, lines, ..] = ORDER.get(tx, &[w, d, o])?;
    let found = ORDER_LINE.under(tx, &[w, d, o], Which::All)?.len();
    anyhow::ensure!(found as i64 == lines, "an order lacks lines");
    Ok(())
}

fn stock_level(tx: &dyn Tx, w: u32, d: u32, rng: &mut Rng) -> Result<()> {
    let [.., next, _] = DISTRICT.get(tx, &[w, d])?;
    let threshold = rng.i64(10..=20);
    let lines =
        ORDER_LINE.between(tx, &[w, d, next as u32 - 20], &[w, d, next as u32], Which::All)?;
    let mut low = 0;
    for item in lines.into_iter().map(|(_, [item, ..])| item as u32).collect::<BTreeSet<_>>() {
        let [left, ..] = STOCK.get(tx, &[w, item])?;
        low += u32::from(left < threshold);
    }
    std::hint::black_box(low);
    Ok(())
}

/// Chooses a customer. Six times in ten it chooses a last name, and takes the middle one of the
/// customers with that name.
fn customer(tx: &dyn Tx, w: u32, d: u32, rng: &mut Rng) -> Result<u32> {
    if rng.u8(..100) >= 60 {
        return Ok(skewed(rng, 1023, CUSTOMERS));
    }
    let namesakes = BY_NAME.under(tx, &[w, d, skewed(rng, 255, LAST_NAMES)], Which::All)?;
    Ok(namesakes.get(namesakes.len() / 2).context("no customer has the name")?.0)
}

fn home_or_remote(w: u32, remote_percent: u8, rng: &mut Rng) -> u32 {
    if rng.u8(..100) < remote_percent { (w + rng.u32(1..WAREHOUSES)) % WAREHOUSES } else { w }
}
