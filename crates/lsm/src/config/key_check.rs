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
    /// This is derived from their addresses, with any certificates, and from how many may lie.
    pub witnesses: Option<[u8; SECRET_LEN]>,
}

impl KeyCheck {
    pub(crate) fn new(root: &RootKey, witnesses: Option<&Witnesses>) -> Self {
        let check = |set: &Witnesses| {
            let mut texts = Vec::from_iter(set.addresses().iter().map(|it| it.text()));
            texts.sort_unstable();
            let liars = set.liars().to_string();
            texts.push(&liars);
            *set.secret
                .derive("owner's check", Zeroizing::new(texts.join("\n")).as_bytes())
                .expose()
        };
        Self {
            root: *root.secret().derive("owner's check", &[]).expose(),
            register: witnesses.map(Witnesses::register),
            witnesses: witnesses.map(check),
        }
    }
}
