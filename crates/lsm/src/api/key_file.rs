//! The owner's key file.
//!
//! ```text
//! sealstone-key 1
//! secret = <64 hexadecimal digits>
//! store = <32 hexadecimal digits>      optional
//! register = <64 hexadecimal digits>   these three only with witnesses
//! liars = <number>
//! witness = <URL> [<name>=<value>]...  once for each
//! ```
//!
//! Every field must be understood, except those whose names start with `x-`.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use authcrypto::{RootKey, SECRET_LEN, Secret};
use zeroize::Zeroizing;

use crate::freshness::StoreId;
use crate::witness::Witnesses;
use crate::{Error, ErrorKind, Result};

const MAGIC: &str = "sealstone-key";
const MAX_LEN: usize = 256 << 10;

/// A root key, and what its owner requires of the store that it opens.
#[derive(Debug, Clone)]
pub struct KeyFile {
    root: RootKey,
    store: Option<StoreId>,
    witnesses: Option<Witnesses>,
}

impl KeyFile {
    /// A fresh random key.
    pub fn generate() -> Result<Self> {
        Ok(Self::from(&RootKey::generate()?))
    }

    /// The same key, for a store under these witnesses in place of any others. An existing store
    /// must then be [enrolled](crate::Options::enroll).
    #[must_use]
    pub fn with_witnesses(self, witnesses: Witnesses) -> Self {
        Self { witnesses: Some(witnesses), ..self }
    }

    /// This root key, with all that `old` requires of its store. For [`rotate_key`](crate::Db::rotate_key).
    #[must_use]
    pub fn succeeding(self, old: &Self) -> Self {
        Self { root: self.root, ..old.clone() }
    }

    /// The witnesses without which the store does not open.
    pub fn witnesses(&self) -> Option<&Witnesses> {
        self.witnesses.as_ref()
    }

    /// Reads the text of a key file. Errors never repeat any of it.
    pub fn parse(text: &str) -> Result<Self> {
        let lines = text.trim_start_matches('\u{feff}').lines().map(str::trim).zip(1..);
        let mut lines = lines.filter(|(line, _)| !line.is_empty() && !line.starts_with('#'));
        let version = lines.next().and_then(|(line, _)| line.strip_prefix(MAGIC));
        match version.and_then(|version| version.trim().parse::<u32>().ok()) {
            Some(1) => {}
            Some(2..) => return Err(Error::newer_format("the key file")),
            _ => {
                return Err(Error::invalid(format!("not a key file: one starts with `{MAGIC} 1`")));
            }
        }
        let (mut secret, mut store, mut register, mut liars) = (None, None, None, None);
        let mut addresses = Vec::new();
        for (line, number) in lines {
            let bad = |why: &str| Error::invalid(format!("line {number} of the key file {why}"));
            let (name, value) = line.split_once('=').ok_or_else(|| bad("is not `name = value`"))?;
            let repeated = match name.trim() {
                "secret" => {
                    let bytes =
                        from_hex(value).ok_or_else(|| bad("needs 64 hexadecimal digits"))?;
                    secret.replace(RootKey::from_bytes(*bytes)).is_some()
                }
                "store" => {
                    let bytes =
                        from_hex(value).ok_or_else(|| bad("needs 32 hexadecimal digits"))?;
                    store.replace(*bytes).is_some()
                }
                "register" => {
                    let bytes =
                        from_hex(value).ok_or_else(|| bad("needs 64 hexadecimal digits"))?;
                    register.replace(Secret::from_bytes(*bytes)).is_some()
                }
                "liars" => liars
                    .replace(value.trim().parse().map_err(|_| bad("needs a number"))?)
                    .is_some(),
                "witness" => {
                    addresses.push(value.parse().map_err(|_| bad("is not `URL name=value ...`"))?);
                    false
                }
                name if name.starts_with("x-") => false,
                _ => return Err(Error::newer_format(format!("line {number} of the key file"))),
            };
            if repeated {
                return Err(bad("repeats a field"));
            }
        }
        let witnesses = match (register, liars) {
            (Some(register), Some(liars)) => {
                Some(Witnesses::with_secret(register, addresses, liars)?)
            }
            (None, None) if addresses.is_empty() => None,
            _ => {
                let message = "in a key file, `witness`, `register` and `liars` go together";
                return Err(Error::invalid(message));
            }
        };
        let root = secret.ok_or_else(|| Error::invalid("the key file has no secret"))?;
        Ok(Self { root, store, witnesses })
    }

    /// The text of the key file, secrets included.
    pub fn to_text(&self) -> Zeroizing<String> {
        let addresses = self.witnesses.as_ref().map_or(&[][..], Witnesses::addresses);
        // Sized beforehand, since a buffer that grows leaves copies behind.
        let len = 512 + addresses.iter().map(|address| 16 + address.text().len()).sum::<usize>();
        let mut text = Zeroizing::new(String::with_capacity(len));
        text.extend([MAGIC, " 1\n"]);
        push_secret(&mut text, "secret", self.root.secret());
        text.extend(self.store.map(|store| format!("store = {}\n", hex::encode(store))));
        if let Some(witnesses) = &self.witnesses {
            push_secret(&mut text, "register", &witnesses.secret);
            text.push_str(&format!("liars = {}\n", witnesses.liars()));
            text.extend(addresses.iter().flat_map(|address| ["witness = ", address.text(), "\n"]));
        }
        text
    }

    /// Reads the key file at `path`.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let mut bytes = Zeroizing::new(Vec::with_capacity(MAX_LEN + 64));
        File::open(path)
            .and_then(|file| file.take(MAX_LEN as u64 + 1).read_to_end(&mut bytes))
            .map_err(|cause| Error::io("read the key file", path.display(), &cause))?;
        let text = str::from_utf8(&bytes).ok().filter(|text| text.len() <= MAX_LEN);
        text.ok_or_else(|| Error::invalid("not a key file: one is short UTF-8 text"))
            .and_then(Self::parse)
            .map_err(|error| error.leading_to(error.kind(), &path.display().to_string()))
    }

    /// Writes and syncs a new file that only its owner can read. It never overwrites one.
    pub fn save_new(&self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        let fail = |cause: io::Error| match cause.kind() {
            io::ErrorKind::AlreadyExists => {
                let message =
                    format!("{} already exists, and a key is never overwritten", path.display());
                Error::new(ErrorKind::AlreadyExists, message)
            }
            _ => Error::io("write the key file", path.display(), &cause),
        };
        let mut file =
            File::options().write(true).create_new(true).mode(0o600).open(path).map_err(fail)?;
        let parent =
            path.parent().filter(|dir| !dir.as_os_str().is_empty()).unwrap_or(Path::new("."));
        file.write_all(self.to_text().as_bytes())
            .and_then(|()| file.sync_all())
            .and_then(|()| File::open(parent)?.sync_all())
            .inspect_err(|_| drop(fs::remove_file(path)))
            .map_err(fail)
    }

    pub(crate) fn root(&self) -> &RootKey {
        &self.root
    }

    pub(crate) fn store(&self) -> Option<StoreId> {
        self.store
    }
}

impl From<&RootKey> for KeyFile {
    fn from(root: &RootKey) -> Self {
        Self { root: root.clone(), store: None, witnesses: None }
    }
}

impl From<&KeyFile> for KeyFile {
    fn from(key: &KeyFile) -> Self {
        key.clone()
    }
}

fn push_secret(text: &mut String, name: &str, secret: &Secret) {
    let mut digits = Zeroizing::new([0; 2 * SECRET_LEN]);
    let _ = hex::encode_to_slice(secret.expose(), &mut *digits);
    text.extend([name, " = ", &String::from_utf8_lossy(&*digits), "\n"]);
}

fn from_hex<const N: usize>(digits: &str) -> Option<Zeroizing<[u8; N]>> {
    let mut bytes = Zeroizing::new([0; N]);
    hex::decode_to_slice(digits.trim(), &mut *bytes).ok().map(|()| bytes)
}
