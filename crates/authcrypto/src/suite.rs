//! The two sets of protections that a store can be created with.

use std::fmt;
use std::str::FromStr;

/// How a store protects its values. Chosen at creation and recorded in the store.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Suite {
    /// AES-256-GCM over each value, or each short run of small values.
    #[default]
    Fast,
    /// AES-256-GCM over each value alone, and an HMAC-SHA3-384 over each key and value.
    Tweezer,
}

impl Suite {
    /// The number that stands for this suite on disk.
    pub fn id(self) -> u8 {
        match self {
            Self::Fast => 1,
            Self::Tweezer => 2,
        }
    }

    /// The suite with this [`id`](Self::id).
    pub fn from_id(id: u8) -> Option<Self> {
        [Self::Fast, Self::Tweezer].into_iter().find(|suite| suite.id() == id)
    }

    /// Whether each value is sealed alone, along with an HMAC over its key and itself.
    pub fn macs_each_record(self) -> bool {
        self == Self::Tweezer
    }
}

impl fmt::Display for Suite {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Fast => "fast",
            Self::Tweezer => "tweezer",
        })
    }
}

/// The text names no [`Suite`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("the suites are `fast` and `tweezer`")]
pub struct UnknownSuite;

impl FromStr for Suite {
    type Err = UnknownSuite;

    fn from_str(name: &str) -> Result<Self, UnknownSuite> {
        match name {
            "fast" => Ok(Self::Fast),
            "tweezer" => Ok(Self::Tweezer),
            _ => Err(UnknownSuite),
        }
    }
}
