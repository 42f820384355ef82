//! How the rights relate to each other.

use crate::v1::Right;

impl Right {
    /// Whether a grant of this right allows all that a grant of `other` on the same keys does.
    pub fn includes(self, other: Self) -> bool {
        match (self, other) {
            (Self::Unspecified, _) | (_, Self::Unspecified) => false,
            (Self::Admin, _) | (Self::Write, Self::Read | Self::Append) => true,
            _ => self == other,
        }
    }

    /// Its name as people write it, such as `read`.
    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }
}
