//! Consistency conditions 1 to 5 and 9 of the specification's clause 3.3.2.

use anyhow::ensure;

use super::*;
use crate::transactions::{Control, Store};

pub(in crate::transactions) fn check(store: &dyn Store) -> Result<()> {
    (0..WAREHOUSES).try_for_each(|w| {
        store.transact(Control::Snapshot, &mut |tx| {
            let districts =
                (0..DISTRICTS).map(|d| check_district(tx, w, d)).sum::<Result<i64>>()?;
            let [ytd, ..] = WAREHOUSE.get(tx, &[w])?;
            ensure!(ytd == districts, "warehouse {w} has not the takings of its districts (1)");
            Ok(())
        })
    })
}

/// Returns the district's takings.
fn check_district(tx: &dyn Tx, w: u32, d: u32) -> Result<i64> {
    let all = |table: Table| table.under(tx, &[w, d], Which::All);
    let [ytd, _, next, _] = DISTRICT.get(tx, &[w, d])?;
    let orders = all(ORDER)?;
    let new: Vec<_> = all(NEW_ORDER)?.into_iter().map(|(o, _)| i64::from(o)).collect();
    let undelivered =
        orders.iter().filter(|(_, [.., carrier, _])| *carrier == 0).map(|it| i64::from(it.0));
    let lines: i64 = orders.iter().map(|(_, [_, lines, ..])| lines).sum();
    let paid: i64 = all(HISTORY)?.iter().map(|(_, [amount, ..])| amount).sum();
    let conditions = [
        (2, orders.last().is_some_and(|(o, _)| i64::from(*o) == next - 1)),
        (3, new.iter().copied().eq(next - new.len() as i64..next)),
        (4, lines == all(ORDER_LINE)?.len() as i64),
        (5, undelivered.eq(new)),
        (9, ytd == paid),
    ];
    for (number, holds) in conditions {
        ensure!(holds, "district {d} of warehouse {w} breaks consistency condition {number}");
    }
    Ok(ytd)
}
