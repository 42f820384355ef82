//! The heartbeat token: `hb1-<flags>-<store>-<key generation>-<epoch>-<epoch id>-<sequence>-<MAC>`.

use std::fmt;
use std::str::FromStr;

use authcrypto::{MAC_LEN, Mac, MacKey};
use hex::FromHex;

use super::{Epoch, StoreId};
use crate::{Error, Result};

/// Names one point in a store's history. Keep it out of the host's reach, and pass it to
/// [`Options::expect`](crate::Options::expect): an older copy or a fork is then refused.
///
/// It is short text, holds no secret, and cannot be forged.
///
/// # Examples
///
/// ```
/// # let dir = tempfile::tempdir()?;
/// # let key = lsm::RootKey::from_bytes([7; 32]);
/// # let db = lsm::Db::create(&dir, &key, lsm::Options::default())?;
/// db.put("k", "v")?;
/// let token = db.heartbeat()?.to_string();
/// db.close()?;
///
/// let heartbeat: lsm::Heartbeat = token.parse()?;
/// let db = lsm::Db::open(&dir, &key, lsm::Options::default().expect(heartbeat.clone()))?;
/// assert_eq!(db.heartbeat()?, heartbeat);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Heartbeat {
    pub(super) store: StoreId,
    pub(super) generation: usize,
    pub(super) epoch: Epoch,
    sequence: u64,
    mac: Mac,
}

impl Heartbeat {
    /// The sequence number of the last commit that this covers. Within one history, the heartbeat
    /// with the higher number is the newer.
    pub fn sequence(&self) -> u64 {
        self.sequence
    }

    pub(super) fn sign(
        key: &MacKey,
        store: StoreId,
        generation: usize,
        epoch: Epoch,
        sequence: u64,
    ) -> Self {
        let mut heartbeat = Self { store, generation, epoch, sequence, mac: [0; MAC_LEN] };
        heartbeat.mac = key.sign(&[heartbeat.claim().as_bytes()]);
        heartbeat
    }

    pub(super) fn verify(&self, key: &MacKey) -> Result<()> {
        key.verify(&[self.claim().as_bytes()], &self.mac)
            .map_err(|_| Error::invalid("this store did not issue the heartbeat; was it mistyped?"))
    }

    fn claim(&self) -> String {
        let Self { generation, sequence, epoch: Epoch { number, id }, .. } = self;
        let store = hex::encode(self.store);
        let id = hex::encode(id);
        format!("hb1-0-{store}-{generation}-{number}-{id}-{sequence}")
    }

    fn parse(fields: &[&str]) -> Option<Self> {
        let [store, generation, number, id, sequence, mac] = fields else { return None };
        Some(Self {
            store: FromHex::from_hex(store).ok()?,
            generation: generation.parse().ok()?,
            epoch: Epoch { number: number.parse().ok()?, id: FromHex::from_hex(id).ok()? },
            sequence: sequence.parse().ok()?,
            mac: FromHex::from_hex(mac).ok()?,
        })
    }
}

impl fmt::Display for Heartbeat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.claim(), hex::encode(self.mac))
    }
}

impl FromStr for Heartbeat {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let is_number = |text: &str| text.parse::<u32>().is_ok_and(|number| number > 0);
        let fields: Vec<_> = text.trim().splitn(9, '-').collect();
        let heartbeat = match &*fields {
            ["hb1", "0", fields @ ..] => Self::parse(fields),
            ["hb1", flags, _, ..] if is_number(flags) => {
                return Err(Error::newer_format("the heartbeat"));
            }
            [tag, _, ..] if *tag != "hb1" && tag.strip_prefix("hb").is_some_and(is_number) => {
                return Err(Error::newer_format("the heartbeat"));
            }
            _ => None,
        };
        heartbeat.ok_or_else(|| {
            Error::invalid("not a heartbeat, or not a whole one: one starts with `hb1-`")
        })
    }
}
