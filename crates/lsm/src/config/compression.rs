//! The kinds of compression.

use std::fmt;
use std::str::FromStr;

use crate::{Error, Result};

/// Whether tables are compressed before they are sealed.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Compression {
    /// Tables are not compressed, so the sizes that the host sees do not depend on the contents of
    /// values.
    #[default]
    None,
    /// Tables are compressed with LZ4, block by block.
    Lz4,
}

impl Compression {
    const ALL: [Self; 2] = [Self::None, Self::Lz4];

    pub(crate) fn id(self) -> u8 {
        self as u8
    }

    pub(crate) fn from_id(id: u8) -> Option<Self> {
        Self::ALL.into_iter().find(|compression| compression.id() == id)
    }
}

impl fmt::Display for Compression {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::None => "none",
            Self::Lz4 => "lz4",
        })
    }
}

impl FromStr for Compression {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let known = Self::ALL.into_iter().find(|compression| compression.to_string() == name);
        known.ok_or_else(|| Error::invalid("the kinds of compression are `none` and `lz4`"))
    }
}
