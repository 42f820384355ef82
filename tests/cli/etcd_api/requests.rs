//! Random requests on a few keys, bad ones among them.

use etcd::wire::{compare::Operand, request_op::Request, *};
use fastrand::Rng;

/// There are no more than twelve keys, as etcd's sort keeps the order of ties only up to that number.
const KEYS: [&[u8]; 10] = [b"\0", b"a", b"a\0", b"a/1", b"a/2", b"ab", b"b", b"b/1", b"c", b"\xff"];

pub struct Random {
    pub rng: Rng,
    /// The store's newest revision.
    pub revision: i64,
}

impl Random {
    pub fn one_in(&mut self, count: u8) -> bool {
        self.rng.u8(..count) == 0
    }

    fn rarely<T: Default>(&mut self, count: u8, value: impl FnOnce(&mut Self) -> T) -> T {
        if self.one_in(count) { value(self) } else { T::default() }
    }

    fn key(&mut self) -> Vec<u8> {
        if self.one_in(100) { Vec::new() } else { self.rng.choice(KEYS).unwrap().into() }
    }

    fn value(&mut self) -> Vec<u8> {
        vec![self.rng.u8(..3); self.rng.usize(..3)]
    }

    pub fn lease(&mut self) -> i64 {
        self.rng.choice([1, 2, 3, -1]).unwrap()
    }

    pub fn revision(&mut self) -> i64 {
        if self.one_in(30) {
            self.rng.i64(-2..0)
        } else {
            (self.revision + 2 - self.rng.i64(0..25)).max(0)
        }
    }

    pub fn range(&mut self) -> RangeRequest {
        RangeRequest {
            key: self.key(),
            range_end: if self.one_in(3) { vec![0] } else { self.rarely(2, Self::key) },
            limit: self.rarely(2, |it| it.rng.i64(-1..5)),
            revision: self.rarely(3, Self::revision),
            sort_order: self.rarely(3, |it| it.rng.i32(0..3)) + self.rarely(100, |_| 3),
            sort_target: self.rarely(3, |it| it.rng.i32(0..5)) + self.rarely(100, |_| 5),
            serializable: self.rng.bool(),
            keys_only: self.one_in(5),
            count_only: self.one_in(8),
            min_mod_revision: self.rarely(10, Self::revision),
            max_mod_revision: self.rarely(10, Self::revision),
            min_create_revision: self.rarely(10, Self::revision),
            max_create_revision: self.rarely(10, Self::revision),
        }
    }

    pub fn put(&mut self) -> PutRequest {
        PutRequest {
            key: self.key(),
            value: self.value(),
            lease: self.rarely(4, Self::lease),
            prev_kv: self.rng.bool(),
            ignore_value: self.one_in(12),
            ignore_lease: self.one_in(12),
        }
    }

    pub fn delete(&mut self) -> DeleteRangeRequest {
        DeleteRangeRequest {
            key: self.key(),
            range_end: self.rarely(4, Self::key),
            prev_kv: self.rng.bool(),
        }
    }

    pub fn txn(&mut self) -> TxnRequest {
        let compare = (0..self.rng.usize(..3)).map(|_| self.compare()).collect();
        let [success, failure] =
            [(); 2].map(|()| (0..self.rng.usize(..4)).map(|_| self.operation()).collect());
        let mut txn = TxnRequest { compare, success, failure };
        if self.one_in(60) {
            txn.failure = vec![
                RequestOp { request: Some(Request::RequestRange(self.range())) };
                self.rng.usize(124..130)
            ];
        }
        txn
    }

    fn operation(&mut self) -> RequestOp {
        let request = match self.rng.u8(..200) {
            0..70 => Request::RequestRange(self.range()),
            70..140 => Request::RequestPut(self.put()),
            // If a delete's range has no end, etcd misses that a later put has lost its key, and panics.
            140..170 => Request::RequestDeleteRange(
                Some(self.delete()).filter(|it| it.range_end != [0]).unwrap_or_default(),
            ),
            170..199 => Request::RequestTxn(self.txn()),
            _ => return RequestOp::default(),
        };
        RequestOp { request: Some(request) }
    }

    fn compare(&mut self) -> Compare {
        let target = self.rng.i32(0..5);
        let operand = match if self.one_in(20) { self.rng.i32(0..5) } else { target } {
            0 => Operand::Version(self.rng.i64(0..4)),
            1 => Operand::CreateRevision(self.rarely(2, Self::revision)),
            2 => Operand::ModRevision(self.revision()),
            3 => Operand::Value(self.value()),
            _ => Operand::Lease(self.rarely(2, Self::lease)),
        };
        Compare {
            result: self.rng.i32(0..4),
            target,
            key: self.key(),
            range_end: self.rarely(4, Self::key),
            operand: Some(operand),
        }
    }

    pub fn watch(&mut self) -> WatchCreateRequest {
        WatchCreateRequest {
            key: self.key(),
            range_end: if self.one_in(2) { vec![0] } else { self.rarely(2, Self::key) },
            // etcd reports no progress while a watch is yet to start.
            start_revision: self.rarely(2, Self::revision).min(self.revision),
            filters: self.rarely(3, |it| vec![it.rng.i32(0..3)]),
            prev_kv: self.rng.bool(),
            watch_id: self.rarely(3, |it| it.rng.i64(1..40)),
            fragment: self.rng.bool(),
            progress_notify: false,
        }
    }
}
