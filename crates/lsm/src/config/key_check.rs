//! Telling whether two parties have the same key file, without either showing it.

use authcrypto::{RootKey, SECRET_LEN};

use super::Witnesses;

/// What may be shown of a key file. It reveals no secret. No part of the stable API.
#[doc(hidden)]
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct KeyCheck {
    /// This is derived from the root key.
    pub root: [u8; SECRET_LEN],
    /// The name of the register, if there are witnesses.
    pub register: Option<String>,
    /// Each is derived from a witness's address and certificates. They are in the file's order.
    pub witnesses: Vec<[u8; SECRET_LEN]>,
    /// How many of them may lie.
    pub liars: u32,
}

impl KeyCheck {
    pub(crate) fn new(root: &RootKey, witnesses: Option<&Witnesses>) -> Self {
        let checks = witnesses.into_iter().flat_map(|set| {
            let texts = set.addresses().iter().map(|it| it.text());
            texts.map(|text| *set.secret.derive("owner's check", text.as_bytes()).expose())
        });
        Self {
            root: *root.secret().derive("owner's check", &[]).expose(),
            register: witnesses.map(Witnesses::register),
            witnesses: checks.collect(),
            liars: witnesses.map_or(0, |set| set.liars() as u32),
        }
    }
}
