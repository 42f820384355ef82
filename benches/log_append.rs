//! The cost of appending a record to a chained log: alone, to a file, and with a sync.
#![allow(clippy::unwrap_used, missing_docs)]

use std::fs::File;
use std::hint::black_box;
use std::io::{self, Write};
use std::time::{Duration, Instant};

use authcrypto::Secret;
use criterion::{BenchmarkId, Criterion, Throughput, criterion_group, criterion_main};
use hashchain::{AppendFile, Writer};

/// Logs are replaced at a MemTable's size, as in a store, so that a run cannot fill the disk.
const MAX_LOG_LEN: u64 = 64 << 20;

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Discarded,
    Buffered,
    Synced,
}

fn log_append(c: &mut Criterion) {
    let mut group = c.benchmark_group("log_append");
    let modes =
        [("discarded", Mode::Discarded), ("buffered", Mode::Buffered), ("synced", Mode::Synced)];
    for (name, mode) in modes {
        for len in [128, 1024] {
            group.throughput(Throughput::Bytes(len as u64));
            group.bench_function(BenchmarkId::new(name, len), |b| {
                b.iter_custom(|count| time_appends(mode, &vec![7; len], count));
            });
        }
    }
    group.finish();
}

fn time_appends(mode: Mode, record: &[u8], mut count: u64) -> Duration {
    let mut elapsed = Duration::ZERO;
    while count > 0 {
        let file: Box<dyn AppendFile> = match mode {
            Mode::Discarded => Box::new(Discard),
            _ => Box::new(Disk(tempfile::tempfile_in(env!("CARGO_TARGET_TMPDIR")).unwrap())),
        };
        let mut log = Writer::create(file, &Secret::random().unwrap(), "bench").unwrap();
        let start = Instant::now();
        while count > 0 && log.end().len < MAX_LOG_LEN {
            log.append(record).unwrap();
            if mode == Mode::Synced {
                log.sync().unwrap();
            }
            count -= 1;
        }
        elapsed += start.elapsed();
    }
    elapsed
}

struct Discard;

impl AppendFile for Discard {
    fn append(&self, bytes: &[u8]) -> io::Result<()> {
        black_box(bytes);
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        Ok(())
    }
}

struct Disk(File);

impl AppendFile for Disk {
    fn append(&self, bytes: &[u8]) -> io::Result<()> {
        (&self.0).write_all(bytes)
    }

    fn sync(&self) -> io::Result<()> {
        self.0.sync_data()
    }
}

criterion_group!(benches, log_append);
criterion_main!(benches);
