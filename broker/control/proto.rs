//! The control plane's messages, clients and servers, generated from `proto/`.

use tonic::{Code, Status, metadata::MetadataValue};

include!(concat!(env!("OUT_DIR"), "/leveret.v1.rs"));

/// The encoded `FileDescriptorSet` that the reflection service hands out.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));

const REASON_TRAILER: &str = "leveret-reason";

impl Reason {
    /// A failure that carries this reason, under the nearest standard code.
    pub fn status(self, message: impl Into<String>) -> Status {
        let mut status = Status::new(self.code(), message);
        status.metadata_mut().insert(REASON_TRAILER, MetadataValue::from_static(self.as_str_name()));
        status
    }

    /// The reason that `status` carries. A failure of the transport carries none.
    pub fn of(status: &Status) -> Option<Self> {
        Self::from_str_name(status.metadata().get(REASON_TRAILER)?.to_str().ok()?)
    }

    fn code(self) -> Code {
        match self {
            Self::Unspecified => Code::Unknown,
            Self::Invalid | Self::WrongPassword => Code::InvalidArgument,
            Self::NoSuchVhost
            | Self::NoSuchUser
            | Self::NoSuchQueue
            | Self::NoSuchExchange
            | Self::NoSuchPolicy
            | Self::NoSuchParameter
            | Self::NoSuchConnection => Code::NotFound,
            Self::UserExists => Code::AlreadyExists,
            Self::Conflict | Self::Protected => Code::FailedPrecondition,
            Self::Forbidden => Code::PermissionDenied,
            Self::Unauthenticated => Code::Unauthenticated,
            Self::Unavailable => Code::Unavailable,
        }
    }
}
