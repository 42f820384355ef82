//! What the clients store.
//!
//! Each *account* has a balance, and the list of the transactions that have written it. Beside some
//! accounts is a *mirror*. A batch gives all mirrors its id, and leaves two *receipts* of its own.

use machine::shard::Place;
use sealstone_proto::v1::{Entry, Operation, operation::Change};
use simulator::MARKER;

pub const ACCOUNTS: u8 = 10;
pub const MIRRORS: [u8; 3] = [1, 5, 8];

/// An absent account has nothing, so the balances add up to 0.
#[derive(Clone, Default)]
pub struct Account {
    pub balance: i32,
    pub list: Vec<u32>,
}

pub fn key(account: u8) -> Vec<u8> {
    format!("{MARKER}-{account:02}").into_bytes()
}

pub fn place(account: u8) -> Place {
    Place::new("", &key(account))
}

pub fn mirror(account: u8) -> Vec<u8> {
    [key(account), b"-mirror".into()].concat()
}

pub fn receipts(id: u32) -> [Vec<u8>; 2] {
    [0, ACCOUNTS - 1].map(|account| [key(account), format!("-receipt-{id}").into()].concat())
}

pub fn put(key: Vec<u8>, value: Vec<u8>) -> Operation {
    Operation { keyspace: String::new(), change: Some(Change::Put(Entry { key, value })) }
}

impl Account {
    pub fn decode(value: Option<&Vec<u8>>) -> Self {
        let words = value.map_or(&[][..], |value| &value[MARKER.len()..]).as_chunks().0;
        let mut words = words.iter().map(|word| u32::from_be_bytes(*word));
        Self { balance: words.next().unwrap_or(0).cast_signed(), list: words.collect() }
    }

    pub fn encode(&self) -> Option<Vec<u8>> {
        let words = [self.balance.cast_unsigned()].into_iter().chain(self.list.iter().copied());
        (!self.list.is_empty())
            .then(|| MARKER.bytes().chain(words.flat_map(u32::to_be_bytes)).collect())
    }

    /// The value after the transaction `id` has added `amount`.
    pub fn after(&self, id: u32, amount: i32) -> Vec<u8> {
        Self { balance: self.balance + amount, list: [&self.list[..], &[id]].concat() }
            .encode()
            .unwrap()
    }
}
