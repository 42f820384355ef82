//! A member's root keys, and the steps of a rotation.

use lsm::{KeyFile, RootKey};

use crate::answer::Error;

/// The key that a member seals with, and at most one other that it reads with too.
#[derive(Clone)]
pub struct Keys {
    current: KeyFile,
    other: Option<KeyFile>,
}

/// The steps of a key rotation, in order. Every member takes each before any takes the next, and a
/// step that is taken again changes nothing.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum KeyStep {
    /// The member reads with the new key too.
    Accept,
    /// The member seals with the new key, and leaves no file that needs the old one.
    Use,
    /// The member forgets the old key.
    Forget,
}

impl Keys {
    /// The keys of a member that moves whatever it finds under `other` to `current`.
    pub fn new(current: KeyFile, other: Option<KeyFile>) -> Self {
        Self { other: other.filter(|other| !is_same(other, &current)), current }
    }

    /// The key that the member seals with.
    pub fn current(&self) -> &KeyFile {
        &self.current
    }

    /// The key that it only reads with.
    pub fn other(&self) -> Option<&KeyFile> {
        self.other.as_ref()
    }

    /// The keys after `step` of a rotation to `new`.
    ///
    /// # Errors
    ///
    /// [`Error::Declined`] if the step would drop a key that a file or a peer may still need.
    pub fn after(&self, step: KeyStep, new: &KeyFile) -> Result<Self, Error> {
        let Self { current, other } = self.clone();
        let decline = |reason: &str| Err(Error::Declined(reason.into()));
        match step {
            KeyStep::Forget if is_same(new, &current) => Ok(Self { current, other: None }),
            KeyStep::Forget => decline("this member does not seal with the new key yet"),
            _ if is_same(new, &current) => Ok(Self { current, other }),
            _ if other.is_some_and(|other| !is_same(&other, new)) => decline(
                "this member still holds two keys; run `rotate-key` with the key file of the last \
                 rotation first",
            ),
            KeyStep::Accept => Ok(Self { current, other: Some(new.clone()) }),
            KeyStep::Use => Ok(Self { current: new.clone(), other: Some(current) }),
        }
    }
}

impl From<KeyFile> for Keys {
    fn from(current: KeyFile) -> Self {
        Self { current, other: None }
    }
}

impl From<&RootKey> for Keys {
    fn from(current: &RootKey) -> Self {
        KeyFile::from(current).into()
    }
}

fn is_same(one: &KeyFile, other: &KeyFile) -> bool {
    one.root().secret().expose() == other.root().secret().expose()
}

#[cfg(test)]
mod tests {
    use super::KeyStep::{Accept, Forget, Use};
    use super::*;

    /// Takes steps from the key 1, and returns the keys that are left.
    fn after(steps: &[(KeyStep, u8)]) -> Option<(u8, Option<u8>)> {
        let key = |byte| KeyFile::from(&RootKey::from_bytes([byte; 32]));
        let byte = |key: &KeyFile| key.root().secret().expose()[0];
        let next = |keys: Keys, &(step, new): &(KeyStep, u8)| keys.after(step, &key(new)).ok();
        let keys = steps.iter().try_fold(key(1).into(), next)?;
        Some((byte(keys.current()), keys.other().map(byte)))
    }

    #[test]
    fn steps_may_be_repeated_or_taken_back_but_drop_no_key_early() {
        assert_eq!(after(&[(Accept, 2), (Accept, 2)]), Some((1, Some(2))));
        assert_eq!(after(&[(Use, 2), (Accept, 2), (Use, 2)]), Some((2, Some(1))));
        assert_eq!(after(&[(Use, 2), (Forget, 2), (Use, 2), (Forget, 2)]), Some((2, None)));
        assert_eq!(after(&[(Use, 2), (Use, 1), (Forget, 1)]), Some((1, None)));
        assert_eq!(after(&[(Accept, 2), (Forget, 2)]), None);
        assert_eq!(after(&[(Accept, 2), (Accept, 3)]), None);
        assert_eq!(after(&[(Use, 2), (Use, 3)]), None);
    }
}
