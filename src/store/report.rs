//! What a store says about itself, in one form for the engine and the server.

pub struct Verified {
    pub files: u64,
    pub bytes: u64,
    pub entries: u64,
}

/// Names and values, in the order in which they are printed.
pub type Figures = Vec<(String, serde_json::Value)>;

/// Lists a store's statistics. It is a macro because the engine's and the protocol's statistics are two types with the same fields.
macro_rules! figures {
    ($stats:expr) => {
        figures!($stats; store_id suite compression; epoch sequence synced_sequence memtable_bytes
            memory_budget memory_used log_bytes_written flush_bytes_written
            compaction_bytes_written stall_micros cache_hits cache_misses torn_bytes_dropped)
    };
    ($stats:expr; $($text:ident)*; $($number:ident)*) => {{
        let stats = $stats;
        let mut figures: Figures = vec![
            $((stringify!($text).to_owned(), stats.$text.to_string().into()),)*
            $((stringify!($number).to_owned(), stats.$number.into()),)*
        ];
        // Only a store that is open for writing on a disk knows these.
        if stats.out_of_space || stats.reserve_bytes > 0 {
            figures.push(("out_of_space".to_owned(), stats.out_of_space.into()));
            figures.push(("reserve_bytes".to_owned(), stats.reserve_bytes.into()));
        }
        if stats.separate_values.is_some() || stats.value_files > 0 {
            let setting = stats.separate_values.map_or("off".into(), |min| min.into());
            figures.push(("separate_values".to_owned(), setting));
            let counts = [
                ("value_files", stats.value_files),
                ("value_bytes_live", stats.value_bytes_live),
                ("value_bytes_dead", stats.value_bytes_dead),
            ];
            figures.extend(counts.map(|(name, n)| (name.to_owned(), n.into())));
        }
        if stats.witnesses > 0 {
            let counts = [
                ("witnesses", stats.witnesses),
                ("witnesses_failing", stats.witnesses_failing),
                ("witness_rounds", stats.witness_rounds),
                ("stable_sequence", stats.stable_sequence),
                ("stable_lag", stats.sequence.saturating_sub(stats.stable_sequence)),
            ];
            figures.extend(counts.map(|(name, n)| (name.to_owned(), n.into())));
        }
        for (depth, level) in stats.levels.iter().enumerate().filter(|(_, level)| level.tables > 0) {
            let counts = [("tables", level.tables), ("bytes", level.bytes), ("entries", level.entries)];
            figures.extend(counts.map(|(name, n)| (format!("level_{depth}_{name}"), n.into())));
        }
        figures
    }};
}

pub(super) use figures;
