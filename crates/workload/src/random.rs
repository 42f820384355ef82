//! Orders and distributions of record numbers, all in constant memory.

/// Spreads neighbouring numbers over all of `u64` (the SplitMix64 finalizer).
pub(crate) fn scatter(mut x: u64) -> u64 {
    x = (x ^ (x >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    x = (x ^ (x >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    x ^ (x >> 31)
}

/// Each of `0..count` once, in a fixed order that looks random.
pub fn shuffled(count: u64) -> impl Iterator<Item = u64> {
    let bits = (u64::BITS - count.leading_zeros()).max(2);
    let mask = u64::MAX >> (u64::BITS - bits);
    // Every step is a bijection on numbers of `bits` bits.
    let round = move |x: u64| {
        let x = x.wrapping_mul(0x9e37_79b9_7f4a_7c15).wrapping_add(1) & mask;
        x ^ (x >> (bits / 2))
    };
    (0..=mask).map(move |x| round(round(round(x)))).filter(move |&x| x < count)
}

/// YCSB's skew.
const THETA: f64 = 0.99;

/// Ranks in `0..count`, rank 0 the most frequent, by the method of Gray et al. that YCSB uses.
pub(crate) struct Zipfian {
    count: u64,
    zeta: f64,
    zeta_of_two: f64,
    eta: f64,
}

impl Zipfian {
    pub(crate) fn new(count: u64) -> Self {
        let zeta_of_two = zeta(2);
        let zeta = zeta(count);
        let eta = (1.0 - (2.0 / count as f64).powf(1.0 - THETA)) / (1.0 - zeta_of_two / zeta);
        Self { count, zeta, zeta_of_two, eta }
    }

    pub(crate) fn rank(&self, rng: &mut fastrand::Rng) -> u64 {
        let uniform = rng.f64();
        if uniform * self.zeta < self.zeta_of_two {
            return u64::from(uniform * self.zeta >= 1.0);
        }
        let share = (self.eta * (uniform - 1.0) + 1.0).powf(1.0 / (1.0 - THETA));
        ((self.count as f64 * share) as u64).min(self.count - 1)
    }
}

/// The sum of `1 / rank^THETA`: exact over the first ranks, an integral over the rest.
fn zeta(count: u64) -> f64 {
    let exact = count.min(1000);
    let integral = |rank: u64| (rank as f64 + 0.5).powf(1.0 - THETA) / (1.0 - THETA);
    let head: f64 = (1..=exact).map(|rank| (rank as f64).powf(-THETA)).sum();
    head + (integral(count) - integral(exact))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shuffle_holds_each_number_once() {
        for count in [0, 1, 2, 3, 1000, 1024, 1025] {
            let mut numbers: Vec<_> = shuffled(count).collect();
            numbers.sort_unstable();
            assert!(numbers.into_iter().eq(0..count));
        }
    }

    #[test]
    fn a_shuffle_rises_as_often_as_it_falls() {
        let numbers: Vec<_> = shuffled(100_000).collect();
        let rises = numbers.windows(2).filter(|pair| pair[0] < pair[1]).count();
        assert!((49_000..51_000).contains(&rises), "{rises}");
    }

    #[test]
    fn ranks_follow_zipfs_law() {
        let weight = |ranks| (1..=ranks).map(|rank| f64::from(rank).powf(-THETA)).sum::<f64>();
        let zipfian = Zipfian::new(100_000);
        let mut rng = fastrand::Rng::with_seed(1);
        for top in [1, 100, 10_000] {
            let hits = (0..50_000).filter(|_| zipfian.rank(&mut rng) < top as u64).count();
            assert!((hits as f64 / 50_000.0 - weight(top) / weight(100_000)).abs() < 0.02);
        }
    }
}
