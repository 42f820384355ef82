//! Byte counts as people write and read them.

/// Parses `1048576`, `64M`, `64MB` or `64 MiB`. Every unit is a power of 1024.
pub fn parse(text: &str) -> Result<usize, String> {
    let text = text.trim().to_ascii_lowercase();
    let digits = text.trim_end_matches(|c: char| c.is_ascii_alphabetic());
    let shift = match text.split_at(digits.len()).1 {
        "" | "b" => Some(0),
        "k" | "kb" | "kib" => Some(10),
        "m" | "mb" | "mib" => Some(20),
        "g" | "gb" | "gib" => Some(30),
        _ => None,
    };
    shift
        .and_then(|shift| digits.trim().parse::<usize>().ok()?.checked_mul(1 << shift))
        .ok_or_else(|| "expected a whole number of bytes, KiB, MiB or GiB, such as 64MiB".into())
}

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

#[cfg(test)]
mod tests {
    #[test]
    fn every_spelling_of_a_unit_means_the_same() {
        for text in ["67108864", "65536k", "64M", "64MB", "64 MiB"] {
            assert_eq!(super::parse(text), Ok(64 << 20));
        }
        for text in ["", "M", "-1", "1.5G", "1 parsec", "99999999999999G"] {
            assert!(super::parse(text).is_err(), "{text}");
        }
    }
}
