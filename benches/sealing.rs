//! The cost of sealing, opening and MACing one unit.
#![allow(clippy::unwrap_used, missing_docs)]

use authcrypto::{Kind, Sealer};
use criterion::{BatchSize, BenchmarkId, Criterion, Throughput, criterion_group, criterion_main};

fn sealing(c: &mut Criterion) {
    let mut group = c.benchmark_group("sealing");
    for len in [128, 1024, 4096] {
        group.throughput(Throughput::Bytes(len as u64));
        let mut sealer = Sealer::random().unwrap();
        let opener = sealer.key().opener().unwrap();
        let mac_key = sealer.key().mac_key();
        let mut text = vec![0; len];
        let tag = sealer.seal(Kind::Values, &[], &mut text).unwrap();
        let sealed = [text.as_slice(), &tag].concat();

        group.bench_function(BenchmarkId::new("seal", len), |b| {
            b.iter(|| sealer.seal(Kind::Values, &[], &mut text).unwrap());
        });
        group.bench_function(BenchmarkId::new("open", len), |b| {
            // Opening works in place. Small batches keep the copies in the CPU's cache.
            b.iter_batched_ref(
                || sealed.clone(),
                |sealed| opener.open(Kind::Values, 0, &[], sealed).unwrap().len(),
                BatchSize::NumIterations(32),
            );
        });
        group.bench_function(BenchmarkId::new("hmac", len), |b| b.iter(|| mac_key.sign(&[&text])));
    }
    group.finish();
}

criterion_group!(benches, sealing);
criterion_main!(benches);
