//! Byte counts as people read them.

/// Rounds to one decimal of the largest unit that fits.
pub fn display(bytes: u64) -> String {
    [("GiB", 1u64 << 30), ("MiB", 1 << 20), ("KiB", 1 << 10)]
        .into_iter()
        .find(|&(_, unit)| bytes >= unit)
        .map_or_else(
            || format!("{bytes} B"),
            |(name, unit)| format!("{:.1} {name}", bytes as f64 / unit as f64),
        )
}
