//! The keys that `--prefix`, `--from` and `--to` select.

use std::ffi::OsString;

use sealstone_client::KeyRange;

use crate::args::{RangeArgs, argument_bytes};
use crate::failure::{Failure, Result};

/// The options, as bytes. A key is selected if it satisfies each that is given.
pub struct Selection {
    prefix: Option<Vec<u8>>,
    from: Option<Vec<u8>>,
    to: Option<Vec<u8>>,
}

impl Selection {
    pub fn new(args: RangeArgs, hex: bool) -> Result<Self> {
        let bytes = |it: Option<OsString>| it.map(|it| argument_bytes(it, hex)).transpose();
        Ok(Self { prefix: bytes(args.prefix)?, from: bytes(args.from)?, to: bytes(args.to)? })
    }

    /// The first option that is given as an empty string.
    pub fn empty_option(&self) -> Option<&'static str> {
        let options = [("--prefix", &self.prefix), ("--from", &self.from), ("--to", &self.to)];
        let empty = options.into_iter().find(|(_, key)| key.as_ref().is_some_and(Vec::is_empty));
        empty.map(|(name, _)| name)
    }

    pub fn range(self) -> Result<KeyRange> {
        if self.to.is_some() && self.from > self.to {
            return Err(Failure::usage("--from is after --to; the lower key is always --from"));
        }
        let prefixed = KeyRange::prefix(self.prefix.unwrap_or_default());
        let start = prefixed.start.max(self.from.unwrap_or_default());
        let end = prefixed.end.into_iter().chain(self.to).min();
        // If the prefix and the bounds have no key in common, the range is empty.
        let end = end.map(|end| end.max(start.clone()));
        Ok(KeyRange { start, end, ..KeyRange::default() })
    }
}
