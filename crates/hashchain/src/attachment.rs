//! Attachments: frames that belong to a record, and can also be read without it.

use authcrypto::{MacKey, Opener, Secret};

use crate::Error;
use crate::frame::{Frame, OVERHEAD, Part};
use crate::header::Header;

/// Opens the attachments of one log, each alone and in any order.
///
/// A log is written once, so what opens at an offset is what was written there. Whether its record
/// is whole is for the caller to know.
pub struct Attachments {
    opener: Opener,
    mac_key: MacKey,
}

impl Attachments {
    /// Checks the `header` of the log `name`, whose key is derived from `parent`.
    ///
    /// # Errors
    ///
    /// Fails as [`Reader::open`](crate::Reader::open) does.
    pub fn new(header: &[u8], parent: &Secret, name: &str) -> Result<Self, Error> {
        let Header { key, .. } = Header::decode(header, parent, name)?;
        Ok(Self { opener: key.opener()?, mac_key: key.mac_key() })
    }

    /// How many bytes of the log an attachment of `len` bytes takes.
    pub const fn sealed_len(len: usize) -> usize {
        len + OVERHEAD
    }

    /// Decrypts in place the `sealed` bytes that were read at `offset`. Returns `None` unless they
    /// are the whole attachment that was written there.
    #[inline]
    pub fn open<'a>(&self, offset: u64, sealed: &'a mut [u8]) -> Option<&'a [u8]> {
        let (frame, _) = Frame::open(&self.opener, offset, sealed)?;
        (frame.part == Part::Attachment).then_some(frame.payload)
    }

    /// The log's own HMAC key.
    pub fn mac_key(&self) -> &MacKey {
        &self.mac_key
    }
}
