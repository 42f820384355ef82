//! The witnesses that a key file names.

use std::fmt;
use std::str::FromStr;

use authcrypto::Secret;
use zeroize::Zeroizing;

use crate::freshness::RegisterId;
use crate::{Error, Result};

/// The number of witnesses is limited because each needs a thread, and an enclave has few.
const MAX_WITNESSES: usize = 16;

/// Where one witness is, and what it takes to talk to it: `URL [NAME=VALUE]...`.
#[derive(Clone)]
pub struct Address(Zeroizing<String>);

impl Address {
    /// Where the witness is. This appears in errors and logs; the settings never do.
    pub fn url(&self) -> &str {
        self.0.split(' ').next().unwrap_or_default()
    }

    /// The names and values that follow the URL, such as certificates.
    pub fn settings(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.split(' ').skip(1).filter_map(|setting| setting.split_once('='))
    }

    pub(crate) fn text(&self) -> &str {
        &self.0
    }
}

impl FromStr for Address {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let words: Vec<_> = text.split_whitespace().collect();
        match &*words {
            [_, settings @ ..]
                if settings.iter().all(|word| word.contains('='))
                    && !words.iter().any(|word| word.contains(char::is_control)) =>
            {
                Ok(Self(words.join(" ").into()))
            }
            _ => {
                Err(Error::invalid("a witness is a URL with no spaces, then `name=value` settings"))
            }
        }
    }
}

impl fmt::Debug for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.url())
    }
}

/// A set of witnesses, and the one register that a store has at each of them.
#[derive(Debug, Clone)]
pub struct Witnesses {
    /// The register's name and the keys that authenticate its records are derived from this.
    pub(crate) secret: Secret,
    addresses: Vec<Address>,
    liars: usize,
}

impl Witnesses {
    /// A new register at these witnesses, of which up to `liars` may answer falsely.
    ///
    /// With no liars, a majority must be reachable. Otherwise it takes `3 * liars + 1` witnesses.
    ///
    /// # Errors
    ///
    /// `InvalidInput` unless there are 1 to 16 addresses with distinct URLs, and at least
    /// `3 * liars + 1` of them. `Io` if the system supplies no random bytes.
    pub fn new(addresses: Vec<Address>, liars: usize) -> Result<Self> {
        Self::with_secret(Secret::random()?, addresses, liars)
    }

    pub(crate) fn with_secret(
        secret: Secret,
        addresses: Vec<Address>,
        liars: usize,
    ) -> Result<Self> {
        let count = addresses.len();
        if !(1..=MAX_WITNESSES).contains(&count) {
            let message = format!("a store takes 1 to {MAX_WITNESSES} witnesses, not {count}");
            return Err(Error::invalid(message));
        }
        let needed = liars.saturating_mul(3).saturating_add(1);
        if count < needed {
            let message =
                format!("to outvote {liars} that lie takes {needed} witnesses, not {count}");
            return Err(Error::invalid(message));
        }
        let mut seen = std::collections::BTreeSet::new();
        if let Some(repeated) = addresses.iter().find(|address| !seen.insert(address.url())) {
            return Err(Error::invalid(format!("the witness {} is named twice", repeated.url())));
        }
        Ok(Self { secret, addresses, liars })
    }

    /// The register of `secret` at the same witnesses.
    pub(crate) fn with_register(&self, secret: Secret) -> Self {
        Self { secret, ..self.clone() }
    }

    /// Whether `other` is at the same URLs and has the same quorum. Their certificates may differ.
    pub(crate) fn has_members_of(&self, other: &Self) -> bool {
        let urls = self.addresses.iter().map(Address::url);
        self.liars == other.liars && urls.eq(other.addresses.iter().map(Address::url))
    }

    /// The addresses of the witnesses.
    pub fn addresses(&self) -> &[Address] {
        &self.addresses
    }

    /// How many of the witnesses may lie.
    pub fn liars(&self) -> usize {
        self.liars
    }

    /// How many witnesses must agree. Any two groups of this size share a witness that does not
    /// lie.
    pub fn quorum(&self) -> usize {
        (self.addresses.len() + self.liars) / 2 + 1
    }

    /// The name of the register. It is no secret.
    pub fn register(&self) -> String {
        format!("sealstone/{}", hex::encode(self.id()))
    }

    pub(crate) fn id(&self) -> RegisterId {
        self.secret.derive("register name", &[]).expose().first_chunk().copied().unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quorums_share_an_honest_witness_and_need_no_liar() {
        for count in 1..=MAX_WITNESSES {
            let addresses: Vec<Address> =
                (0..count).map(|n| format!("test:{n}").parse().unwrap()).collect();
            for liars in 0..=count {
                match Witnesses::new(addresses.clone(), liars) {
                    Ok(set) => {
                        assert!(2 * set.quorum() - count > liars);
                        assert!(set.quorum() <= count - liars);
                    }
                    Err(_) => assert!(count <= 3 * liars),
                }
            }
        }
    }
}
