//! Telling whether two parties have the same key file, without either showing it.

use authcrypto::{RootKey, SECRET_LEN};
use zeroize::Zeroizing;

use super::Witnesses;

/// What may be shown of a key file. It reveals no secret. No part of the stable API.
#[doc(hidden)]
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct KeyCheck {
    /// This is derived from the root key.
    pub root: [u8; SECRET_LEN],
    /// The name of the register, if there are witnesses.
    pub register: Option<String>,
    /// Each is derived from a witness's URL. They are in the file's order.
    pub witnesses: Vec<[u8; SECRET_LEN]>,
    /// This is derived from all their URLs and certificates.
    pub certificates: Option<[u8; SECRET_LEN]>,
    /// How many of them may lie.
    pub liars: u32,
}

impl KeyCheck {
    pub(crate) fn new(root: &RootKey, witnesses: Option<&Witnesses>) -> Self {
        let check = |set: &Witnesses, label, text: &str| {
            *set.secret.derive(label, text.as_bytes()).expose()
        };
        let checks = witnesses.into_iter().flat_map(|set| {
            set.addresses().iter().map(move |it| check(set, "owner's check of a URL", it.url()))
        });
        let certificates = witnesses.map(|set| {
            let texts = Vec::from_iter(set.addresses().iter().map(|it| it.text()));
            check(set, "owner's check", &Zeroizing::new(texts.join("\n")))
        });
        Self {
            root: *root.secret().derive("owner's check", &[]).expose(),
            register: witnesses.map(Witnesses::register),
            witnesses: checks.collect(),
            certificates,
            liars: witnesses.map_or(0, |set| set.liars() as u32),
        }
    }
}
