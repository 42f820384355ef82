//! How a failure's cause travels in a gRPC status.

use tonic::{Code, Status, metadata::MetadataValue};

use crate::v1::Reason;

const TRAILER: &str = "sealstone-reason";

impl Reason {
    /// A status that carries this reason.
    pub fn status(self, message: impl Into<String>) -> Status {
        let mut status = Status::new(self.code(), message);
        status.metadata_mut().insert(TRAILER, MetadataValue::from_static(self.as_str_name()));
        status
    }

    /// The reason in `status`, or `None` if it came from the transport and not from a store.
    /// A reason from a later release reads as [`Reason::Unspecified`].
    pub fn of(status: &Status) -> Option<Self> {
        let name = status.metadata().get(TRAILER)?;
        Some(name.to_str().ok().and_then(Self::from_str_name).unwrap_or_default())
    }

    /// The gRPC code for this reason. Stock clients retry on `Unavailable` and `ResourceExhausted`,
    /// so those are only for transient conditions that changed nothing.
    fn code(self) -> Code {
        match self {
            Self::Tampered => Code::DataLoss,
            Self::RolledBack
            | Self::Forked
            | Self::HeartbeatTooOld
            | Self::Restored
            | Self::Fenced
            | Self::WrongKey
            | Self::ReadOnly
            | Self::WritesHalted => Code::FailedPrecondition,
            Self::LimitExceeded | Self::InvalidInput => Code::InvalidArgument,
            Self::NoSuchKeyspace | Self::NotPrepared => Code::NotFound,
            Self::AlreadyExists => Code::AlreadyExists,
            Self::PermissionDenied => Code::PermissionDenied,
            Self::Busy | Self::OutOfSpace => Code::ResourceExhausted,
            Self::ScanStalled | Self::Conflict | Self::LockTimeout | Self::TransactionIdle => {
                Code::Aborted
            }
            Self::OutcomeUnknown => Code::Unknown,
            Self::Closed | Self::NoQuorum => Code::Unavailable,
            Self::Io | Self::Unspecified => Code::Internal,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_reason_survives_a_status() {
        for reason in (0..).map_while(|number| Reason::try_from(number).ok()) {
            assert_eq!(Reason::of(&reason.status("why")), Some(reason));
        }
    }

    #[test]
    fn a_transport_failure_has_no_reason_and_a_future_one_is_unspecified() {
        let mut status = Status::data_loss("from a proxy");
        assert_eq!(Reason::of(&status), None);
        status.metadata_mut().insert(TRAILER, MetadataValue::from_static("REASON_NEW"));
        assert_eq!(Reason::of(&status), Some(Reason::Unspecified));
    }
}
