//! The owner's key file.
//!
//! ```text
//! sealstone-key 1
//! secret = <64 hexadecimal digits>
//! store = <32 hexadecimal digits>      optional
//! ```
//!
//! Every field must be understood, except those whose names start with `x-`.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use authcrypto::{RootKey, SECRET_LEN};
use zeroize::Zeroizing;

use crate::freshness::StoreId;
use crate::{Error, ErrorKind, Result};

const MAGIC: &str = "sealstone-key";
const MAX_LEN: usize = 64 << 10;

/// A root key, and what its owner requires of the store that it opens.
#[derive(Debug, Clone)]
pub struct KeyFile {
    root: RootKey,
    store: Option<StoreId>,
}

impl KeyFile {
    /// A fresh random key.
    pub fn generate() -> Result<Self> {
        Ok(Self { root: RootKey::generate()?, store: None })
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
        let (mut secret, mut store) = (None, None);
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
                name if name.starts_with("x-") => false,
                _ => return Err(Error::newer_format(format!("line {number} of the key file"))),
            };
            if repeated {
                return Err(bad("repeats a field"));
            }
        }
        Ok(Self {
            root: secret.ok_or_else(|| Error::invalid("the key file has no secret"))?,
            store,
        })
    }

    /// The text of the key file, secret included.
    pub fn to_text(&self) -> Zeroizing<String> {
        let mut digits = Zeroizing::new([0; 2 * SECRET_LEN]);
        let _ = hex::encode_to_slice(self.root.secret().expose(), &mut *digits);
        let mut text = Zeroizing::new(String::with_capacity(256));
        text.extend([MAGIC, " 1\nsecret = ", &String::from_utf8_lossy(&*digits), "\n"]);
        text.extend(self.store.map(|store| format!("store = {}\n", hex::encode(store))));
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
        Self { root: root.clone(), store: None }
    }
}

impl From<&KeyFile> for KeyFile {
    fn from(key: &KeyFile) -> Self {
        key.clone()
    }
}

fn from_hex<const N: usize>(digits: &str) -> Option<Zeroizing<[u8; N]>> {
    let mut bytes = Zeroizing::new([0; N]);
    hex::decode_to_slice(digits.trim(), &mut *bytes).ok().map(|()| bytes)
}
