//! Turns lines into records, in the format that the first line reveals.

use std::io::Read;

use crate::lines::Lines;
use crate::{Error, Problem, Warning, json, ldb};

/// One key and its value.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Record {
    /// The key's bytes.
    pub key: Vec<u8>,
    /// The value's bytes.
    pub value: Vec<u8>,
}

/// The records of an input, in order. It holds one line at a time and ends at the first error.
///
/// The input is UTF-8 or UTF-16, with or without a byte-order mark. Blank lines are skipped.
pub struct Reader<R> {
    lines: Lines<R>,
    format: Option<Format>,
    finished: bool,
}

impl<R: Read> Reader<R> {
    /// Reads from `source`, which need not be buffered.
    pub fn new(source: R) -> Self {
        Self { lines: Lines::new(source), format: None, finished: false }
    }

    /// The line that held the latest record, counted from 1.
    pub fn line(&self) -> u64 {
        self.lines.number()
    }

    /// What to tell the user once the whole input has been read.
    pub fn warning(&self) -> Option<Warning> {
        match &self.format {
            Some(Format::JsonLines { warning }) => *warning,
            Some(Format::Ldb(dump)) => dump.warning(),
            None => Some(Warning::Empty),
        }
    }

    fn read_record(&mut self) -> Result<Option<Record>, Problem> {
        loop {
            let number = self.lines.number() + 1;
            let Some(line) = self.lines.next()? else { return Ok(None) };
            if line.trim().is_empty() {
                continue;
            }
            let format = match &mut self.format {
                Some(format) => format,
                unknown => unknown.insert(Format::detect(line.trim())?),
            };
            if let Some(record) = format.parse(line, number)? {
                return Ok(Some(record));
            }
        }
    }
}

impl<R: Read> Iterator for Reader<R> {
    type Item = Result<Record, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        if self.finished {
            return None;
        }
        let item = self.read_record().transpose();
        self.finished = !matches!(item, Some(Ok(_)));
        item.map(|result| result.map_err(|problem| Error { line: self.line(), problem }))
    }
}

enum Format {
    JsonLines { warning: Option<Warning> },
    Ldb(ldb::Dump),
}

impl Format {
    fn detect(line: &str) -> Result<Self, Problem> {
        if line.starts_with('{') {
            return Ok(Self::JsonLines { warning: None });
        }
        if ldb::Dump::starts_with(line) {
            return Ok(Self::Ldb(ldb::Dump::default()));
        }
        let looks_like = if line.starts_with('[') {
            "this looks like a JSON array, which `jq -c '.[]'` turns into lines"
        } else if line.contains(" ==>") {
            "this looks like `ldb dump` without --hex"
        } else if line.starts_with("0x") && line.contains(" : 0x") {
            "this looks like `ldb scan`"
        } else if ["#", "//", "```"].iter().any(|mark| line.starts_with(mark)) {
            "this looks like a comment or a code fence, which must be removed"
        } else {
            "unknown format"
        };
        Err(Problem::UnknownFormat { looks_like })
    }

    fn parse(&mut self, line: &str, number: u64) -> Result<Option<Record>, Problem> {
        match self {
            Self::JsonLines { warning } => {
                let object = json::Object::parse(line)?;
                if object.has_other_fields {
                    warning.get_or_insert(Warning::IgnoredFields { first_line: number });
                }
                object.record().map(Some)
            }
            Self::Ldb(dump) => dump.parse(line.trim()),
        }
    }
}
