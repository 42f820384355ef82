//! Sealstone's gRPC interface: the code generated from the files in `proto/sealstone/v1`, and
//! the conventions that client and server share.

mod range;
mod reason;
mod right;

/// The package `sealstone.v1`.
#[allow(missing_docs, clippy::all, clippy::missing_errors_doc, reason = "generated")]
pub mod v1 {
    include!(concat!(env!("OUT_DIR"), "/sealstone.v1.rs"));
}

/// The part of etcd's v3 interface that Sealstone uses. The server answers these calls, and an etcd
/// witness makes two of them. It is no part of the stable API.
#[doc(hidden)]
#[allow(missing_docs, clippy::all, clippy::missing_errors_doc, reason = "generated")]
pub mod etcd {
    // The other packages know this one by its own name.
    use crate::etcd as etcdserverpb;

    macro_rules! include_package {
        ($name:literal) => {
            include!(concat!(env!("OUT_DIR"), "/", $name, ".rs"));
            #[cfg(feature = "json")]
            include!(concat!(env!("OUT_DIR"), "/", $name, ".serde.rs"));
        };
    }

    include_package!("etcdserverpb");

    pub mod lock {
        include_package!("v3lockpb");
    }

    pub mod election {
        include_package!("v3electionpb");
    }

    /// The encoded `FileDescriptorSet` of this module.
    pub const DESCRIPTORS: &[u8] =
        include_bytes!(concat!(env!("OUT_DIR"), "/etcd-descriptors.bin"));
}

/// The encoded `FileDescriptorSet` of [`v1`], for reflection.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));

/// The largest encoded message: a batch of 64 MiB, and room for protobuf's framing of it.
pub const MAX_MESSAGE_SIZE: usize = 80 << 20;

/// The most bytes of a backup that one call brings to a sealed server.
pub const MAX_PIECE_SIZE: usize = 512 << 10;

/// The one name in a sealed server's certificate. A client that checks names before issuers, as those
/// in Go do, shows it to its user.
pub const SEALED_NAME: &str = "this-server-is-sealed.invalid";

/// Checks the `size` of an encoded request.
///
/// # Errors
///
/// Returns a status with [`v1::Reason::LimitExceeded`] if `size` is over [`MAX_MESSAGE_SIZE`].
pub fn check_request_size(size: usize) -> Result<(), tonic::Status> {
    if size <= MAX_MESSAGE_SIZE {
        return Ok(());
    }
    Err(v1::Reason::LimitExceeded.status(format!(
        "the request is {size} bytes, over the limit of {MAX_MESSAGE_SIZE}; \
         keep a value within 16 MiB and a batch within 64 MiB"
    )))
}

/// The innermost cause of `error`. A transport error's outer layers say no more than "transport
/// error", so this is the one to show.
pub fn root_cause<'a, 'b>(
    mut error: &'a (dyn std::error::Error + 'b),
) -> &'a (dyn std::error::Error + 'b) {
    while let Some(source) = error.source() {
        error = source;
    }
    error
}
