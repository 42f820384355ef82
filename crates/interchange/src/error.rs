//! What can be wrong with an input. No message quotes the input, since that is the user's data.

use std::{fmt, io};

use crate::MAX_LINE_LEN;

/// A line that could not be read. Every record before it was delivered.
#[derive(Debug, thiserror::Error)]
#[error("line {line}: {problem}")]
pub struct Error {
    /// The line's number, counted from 1, blank lines included.
    pub line: u64,
    /// What is wrong with it.
    #[source]
    pub problem: Problem,
}

const ACCEPTED: &str = "the accepted formats are JSON Lines, with one \
    {\"key\": \"...\", \"value\": \"...\"} on each line, and the output of `ldb dump --hex`";

/// Why a line could not be read.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Problem {
    /// The source failed.
    #[error("{0}")]
    Io(#[from] io::Error),
    /// The line is longer than [`MAX_LINE_LEN`].
    #[error("longer than {} MiB, which no record needs", MAX_LINE_LEN >> 20)]
    TooLong,
    /// The bytes are not text in a supported encoding.
    #[error("not valid {0} text; save the file as UTF-8, with binary data in \"value_base64\"")]
    Encoding(&'static str),
    /// The first line belongs to no supported format.
    #[error("{looks_like}; {ACCEPTED}")]
    UnknownFormat {
        /// A guess at what the input is.
        looks_like: &'static str,
    },
    /// The line ends before its JSON object does.
    #[error(
        "the JSON object is not complete on this line: the file is cut short, or it is indented \
        and needs `jq -c .`; {ACCEPTED}"
    )]
    UnfinishedJson,
    /// The line is not one JSON object.
    #[error(
        "invalid JSON at column {column}; a line holds one object, with double quotes and without \
        comments, trailing commas, NaN or Infinity"
    )]
    InvalidJson {
        /// The byte at which parsing stopped, counted from 1.
        column: usize,
    },
    /// The object lacks its key or its value.
    #[error("no \"{0}\" or \"{0}_base64\" field; {ACCEPTED}")]
    MissingField(&'static str),
    /// The object gives its key or its value both as text and as Base64.
    #[error("both \"{0}\" and \"{0}_base64\"; give one of them")]
    ConflictingFields(&'static str),
    /// A string escapes half of a surrogate pair, which stands for no UTF-8 text.
    #[error("\"{0}\" holds half of a surrogate pair; put binary data in \"{0}_base64\"")]
    LoneSurrogate(&'static str),
    /// A Base64 field does not decode.
    #[error("\"{0}_base64\" is not a string of standard Base64")]
    InvalidBase64(&'static str),
    /// A line of a dump is not a pair of hexadecimal strings.
    #[error("expected `0xKEY ==> 0xVALUE` in whole hexadecimal bytes, as `ldb dump --hex` writes")]
    InvalidDumpLine,
    /// A line of a dump holds a RocksDB entity.
    #[error(
        "this record has wide columns, and a key here has one value; join them into one, and \
        import JSON Lines"
    )]
    WideColumns,
}

/// A sign that an input, though readable, may not be what its owner meant to import.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Warning {
    /// There was no line but blank ones, as when the other end of a pipe has failed.
    Empty,
    /// JSON objects had fields besides the key and the value.
    IgnoredFields {
        /// The first such line.
        first_line: u64,
    },
    /// A dump does not end with its count of records.
    UncountedDump,
    /// A dump's own count differs from the number of records in it.
    MiscountedDump {
        /// What the dump says.
        declared: u64,
        /// What it holds.
        found: u64,
    },
}

impl fmt::Display for Warning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Empty => f.write_str("the input is empty"),
            Self::IgnoredFields { first_line } => write!(
                f,
                "fields besides the key and the value were ignored, first on line {first_line}"
            ),
            Self::UncountedDump => {
                f.write_str("the dump lacks its closing \"Keys in range\" line; is it cut short?")
            }
            Self::MiscountedDump { declared, found } => {
                write!(f, "the dump says that it has {declared} records, but it has {found}")
            }
        }
    }
}
