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

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use authcrypto::{RootKey, SECRET_LEN, Secret};
use zeroize::Zeroizing;

use super::{KeyCheck, Witnesses, key_text, new_file};
use crate::freshness::StoreId;
use crate::{Error, ErrorKind, Result};

const MAGIC: &str = "sealstone-key";
const MAX_LEN: usize = 256 << 10;

/// A root key, and what its owner requires of the store that it opens.
///
/// # Examples
///
/// ```
/// use lsm::{Db, KeyFile, Options};
///
/// # let dir = tempfile::tempdir()?;
/// # let key_path = dir.path().join("store.key");
/// # let data = dir.path().join("data");
/// let key = KeyFile::generate()?;
/// key.save_new(&key_path)?;
/// Db::create(&data, &key, Options::default())?.put("k", "v")?;
///
/// let db = Db::open(&data, KeyFile::load(&key_path)?, Options::default())?;
/// assert_eq!(db.get("k")?, Some(b"v".to_vec()));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug, Clone)]
pub struct KeyFile {
    root: RootKey,
    store: Option<StoreId>,
    witnesses: Option<Witnesses>,
}

impl KeyFile {
    /// Makes a key file with a fresh random key, and no witnesses.
    ///
    /// # Errors
    ///
    /// `Io` if the system supplies no random bytes.
    pub fn generate() -> Result<Self> {
        Ok(Self::from(&RootKey::generate()?))
    }

    /// The same key, for a store under these witnesses in place of any others. An existing store
    /// must then be [enrolled](crate::Options::enroll).
    #[must_use]
    pub fn with_witnesses(self, witnesses: Witnesses) -> Self {
        Self { witnesses: Some(witnesses), ..self }
    }

    /// The same key, for a store that has left its witnesses. No part of the stable API.
    #[doc(hidden)]
    #[must_use]
    pub fn without_witnesses(self) -> Self {
        Self { witnesses: None, ..self }
    }

    /// Gives this root key the store id and the witnesses of `old`, so that it can be passed to
    /// [`rotate_key`](crate::Db::rotate_key).
    ///
    /// The register stays the same, so `old` can still write to it. If `old` may have leaked, use
    /// [`moving_from`](Self::moving_from).
    #[must_use]
    pub fn succeeding(self, old: &Self) -> Self {
        Self { root: self.root, ..old.clone() }
    }

    /// Like [`succeeding`](Self::succeeding), but names a new register at the same witnesses. That
    /// register is derived from both keys, so `old` can neither find it nor write to it.
    #[must_use]
    pub fn moving_from(self, old: &Self) -> Self {
        if self.root.secret().expose() == old.root.secret().expose() {
            return old.clone();
        }
        let next =
            |set: &Witnesses| set.with_register(self.root.secret().derive("register", &set.id()));
        let witnesses = old.witnesses.as_ref().map(next);
        Self { root: self.root, store: old.store, witnesses }
    }

    /// The witnesses without which the store does not open.
    pub fn witnesses(&self) -> Option<&Witnesses> {
        self.witnesses.as_ref()
    }

    /// Reads the text of a key file. Errors never repeat any of it.
    ///
    /// # Errors
    ///
    /// `NewerFormat` if the text has a later version or an unknown field, and `InvalidInput` if it
    /// is malformed in any other way.
    pub fn parse(text: &str) -> Result<Self> {
        let mut lines = key_text::lines(text);
        match lines.next().and_then(|(line, _)| key_text::version(line, MAGIC)) {
            Some(1) => {}
            Some(2..) => return Err(Error::newer_format("the key file")),
            _ if text.trim().is_empty() => {
                return Err(Error::invalid("not a key file: it is empty"));
            }
            _ => {
                let message =
                    format!("not a key file: the first line of one is just `{MAGIC} 1`, in UTF-8");
                return Err(Error::invalid(message));
            }
        }
        let mut secret = None;
        let mut store = None;
        let mut register = None;
        let mut liars = None;
        let mut addresses = Vec::new();
        for (line, number) in lines {
            let bad = |why: String| Error::invalid(format!("line {number} of the key file {why}"));
            let (name, rest) = key_text::field(line).map_err(bad)?;
            let is = |known: &str| name.eq_ignore_ascii_case(known);
            let repeated = if is("secret") {
                secret.replace(RootKey::from_bytes(*key_text::bytes(rest).map_err(bad)?)).is_some()
            } else if is("store") {
                store.replace(*key_text::bytes(rest).map_err(bad)?).is_some()
            } else if is("register") {
                register.replace(Secret::from_bytes(*key_text::bytes(rest).map_err(bad)?)).is_some()
            } else if is("liars") {
                liars.replace(key_text::number(rest).map_err(bad)?).is_some()
            } else if is("witness") {
                let address = key_text::words(rest).map_err(bad)?.parse();
                addresses.push(address.map_err(|_| bad("is not `URL name=value ...`".into()))?);
                false
            } else if key_text::is_optional(name) {
                false
            } else {
                let message = format!(
                    "line {number} of the key file has an unknown field; mend its name, or if the \
                     file is in a newer format, upgrade Sealstone"
                );
                return Err(Error::new(ErrorKind::NewerFormat, message));
            };
            if repeated {
                return Err(bad("repeats a field".into()));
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
        // The buffer is sized beforehand, since one that grows leaves copies of the secret behind.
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
    ///
    /// # Errors
    ///
    /// `Io` if the file cannot be read, `InvalidInput` if it is over 256 KiB or is not UTF-8, or an
    /// error of [`parse`](Self::parse).
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let mut bytes = Zeroizing::new(Vec::with_capacity(MAX_LEN + 64));
        File::open(path)
            .and_then(|file| file.take(MAX_LEN as u64 + 1).read_to_end(&mut bytes))
            .map_err(|cause| Error::io("read the key file", path.display(), cause))?;
        let key = match str::from_utf8(&bytes) {
            _ if bytes.len() > MAX_LEN => Err(Error::invalid("a key file has at most 256 KiB")),
            Ok(text) => Self::parse(text),
            Err(_) => Err(Error::invalid("not UTF-8 text; if it is a key file, save it as UTF-8")),
        };
        key.map_err(|error| error.leading_to(error.kind(), &path.display().to_string()))
    }

    /// Writes and syncs a new file that only its owner can read. The file appears whole or not at
    /// all, and replaces no existing file unless that is empty. Temporary files of an earlier call
    /// that was killed are removed.
    ///
    /// # Errors
    ///
    /// `AlreadyExists` if `path` is taken, and `Io` if the file cannot be written.
    pub fn save_new(&self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        let fail = |cause: io::Error| match cause.kind() {
            io::ErrorKind::AlreadyExists => {
                let message =
                    format!("{} already exists, and a key is never overwritten", path.display());
                Error::new(ErrorKind::AlreadyExists, message).caused_by(cause)
            }
            _ => Error::io("write the key file", path.display(), cause),
        };
        new_file::write(path, self.to_text().as_bytes()).map_err(fail)
    }

    /// The root key. For replication; no part of the stable API.
    #[doc(hidden)]
    pub fn root(&self) -> &RootKey {
        &self.root
    }

    /// What [`Db::key_check`](crate::Db::key_check) gives for a store that has this key file. No part
    /// of the stable API.
    #[doc(hidden)]
    pub fn check(&self) -> KeyCheck {
        KeyCheck::new(&self.root, self.witnesses.as_ref())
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
