//! The output of RocksDB's `ldb dump --hex`: `0xKEY ==> 0xVALUE` lines, then `Keys in range: N`.

use crate::{Problem, Record, Warning};

const COUNT_PREFIX: &str = "Keys in range:";

/// Parses a dump, and compares the number of its records with the count on its last line. That
/// count is the only sign that the dump is whole.
#[derive(Default)]
pub(crate) struct Dump {
    declared: u64,
    found: u64,
    ends_with_count: bool,
}

impl Dump {
    pub(crate) fn starts_with(line: &str) -> bool {
        let has_value = line.contains("==> 0x") || line.contains("==> :");
        (line.starts_with("0x") && has_value) || line.starts_with(COUNT_PREFIX)
    }

    /// Parses one line, and returns `None` if it is a count. Concatenated dumps have several
    /// counts, which are added up.
    pub(crate) fn parse(&mut self, line: &str) -> Result<Option<Record>, Problem> {
        if let Some(count) = line.strip_prefix(COUNT_PREFIX) {
            let count = count.trim().parse().map_err(|_| Problem::InvalidDumpLine)?;
            self.declared = self.declared.saturating_add(count);
            self.ends_with_count = true;
            return Ok(None);
        }
        let (key, value) = line.split_once("==>").ok_or(Problem::InvalidDumpLine)?;
        // A wide-column entity has `0xNAME:0xVALUE` for each column. An empty name or value is left
        // out, so only the colon is sure to be there.
        if value.contains(':') {
            return Err(Problem::WideColumns);
        }
        let record = Record { key: hex_bytes(key)?, value: hex_bytes(value)? };
        self.found += 1;
        self.ends_with_count = false;
        Ok(Some(record))
    }

    pub(crate) fn warning(&self) -> Option<Warning> {
        let Self { declared, found, ends_with_count } = *self;
        if !ends_with_count {
            return Some(Warning::UncountedDump);
        }
        (declared != found).then_some(Warning::MiscountedDump { declared, found })
    }
}

fn hex_bytes(text: &str) -> Result<Vec<u8>, Problem> {
    let digits = text.trim().strip_prefix("0x");
    digits.and_then(|digits| hex::decode(digits).ok()).ok_or(Problem::InvalidDumpLine)
}
