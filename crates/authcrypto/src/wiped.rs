//! Wiping for key schedules whose crate does not wipe them.
#![allow(unsafe_code)]
#![cfg(any(test, not(feature = "aes-gcm")))]

use std::mem::MaybeUninit;
use std::ops::Deref;

use zeroize::Zeroize;

/// Overwrites the bytes of a `T` once it has been dropped.
pub(crate) struct Wiped<T>(MaybeUninit<T>);

impl<T> Wiped<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(MaybeUninit::new(value))
    }
}

impl<T> Deref for Wiped<T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: `new` initializes the value, and only `drop` ends its life.
        unsafe { self.0.assume_init_ref() }
    }
}

impl<T> Drop for Wiped<T> {
    fn drop(&mut self) {
        // SAFETY: the value is initialized, and nothing reads it after this.
        unsafe { self.0.assume_init_drop() };
        self.0.zeroize();
    }
}
