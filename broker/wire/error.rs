//! Reply codes, the refusals that carry them, and what can be wrong with received bytes.

use super::{MAX_NESTING, MAX_SHORT_STRING};

/// A refusal in AMQP's terms. Displays as RabbitMQ words it: `NOT_FOUND - no queue 'q' in vhost '/'`.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{} - {text}", code.name())]
pub struct AmqpError {
    pub code: ReplyCode,
    pub text: String,
}

impl AmqpError {
    #[cold]
    pub fn new(code: ReplyCode, text: impl Into<String>) -> Self {
        Self { code, text: text.into() }
    }

    /// The text of a close method, which has to fit a short string.
    pub fn reply_text(&self) -> String {
        let mut text = self.to_string();
        text.truncate(text.floor_char_boundary(MAX_SHORT_STRING));
        text
    }
}

macro_rules! reply_codes {
    ($($variant:ident = $number:literal, $name:literal $(, $constructor:ident)?;)*) => {
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
        #[repr(u16)]
        pub enum ReplyCode {
            $($variant = $number,)*
        }

        impl ReplyCode {
            pub const fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }
        }

        impl AmqpError {
            $($(
                #[cold]
                pub fn $constructor(text: impl Into<String>) -> Self {
                    Self::new(ReplyCode::$variant, text)
                }
            )?)*
        }
    };
}

reply_codes! {
    Success = 200, "REPLY_SUCCESS";
    NoRoute = 312, "NO_ROUTE";
    ConnectionForced = 320, "CONNECTION_FORCED", connection_forced;
    AccessRefused = 403, "ACCESS_REFUSED", access_refused;
    NotFound = 404, "NOT_FOUND", not_found;
    ResourceLocked = 405, "RESOURCE_LOCKED";
    PreconditionFailed = 406, "PRECONDITION_FAILED", precondition_failed;
    FrameError = 501, "FRAME_ERROR", frame_error;
    CommandInvalid = 503, "COMMAND_INVALID", command_invalid;
    ChannelError = 504, "CHANNEL_ERROR", channel_error;
    UnexpectedFrame = 505, "UNEXPECTED_FRAME", unexpected_frame;
    ResourceError = 506, "RESOURCE_ERROR", resource_error;
    NotAllowed = 530, "NOT_ALLOWED", not_allowed;
    NotImplemented = 540, "NOT_IMPLEMENTED", not_implemented;
    InternalError = 541, "INTERNAL_ERROR";
}

impl ReplyCode {
    pub const fn number(self) -> u16 {
        self as u16
    }

    /// Whether this ends the whole connection rather than one channel.
    pub const fn closes_connection(self) -> bool {
        matches!(self, Self::ConnectionForced) || self.number() >= 500
    }
}

/// Why received bytes are not AMQP. Small and `Copy`, so that the decoders' results stay cheap.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum DecodeError {
    #[error("frame_too_large: a payload of {size} bytes exceeds frame_max {frame_max}")]
    FrameTooLarge { size: u32, frame_max: u32 },
    #[error("unknown_frame: type {0}")]
    UnknownFrameKind(u8),
    #[error("invalid_frame_end_marker: {0}")]
    BadFrameEnd(u8),
    #[error("unknown method {method} of class {class}")]
    UnknownMethod { class: u16, method: u16 },
    #[error("cannot decode: a field runs past the end of its frame or table")]
    Truncated,
    #[error("cannot decode: bytes follow the last field")]
    TrailingBytes,
    #[error("Malformed UTF-8 in shortstr")]
    NotUtf8,
    #[error("cannot decode: unknown field type {0:#04x} in a table")]
    UnknownFieldType(u8),
    #[error("cannot decode: tables and arrays are nested more than {MAX_NESTING} deep")]
    TooDeep,
    #[error("cannot decode: unknown property flags in {0:#06x}")]
    UnknownProperties(u16),
}

impl From<DecodeError> for AmqpError {
    #[cold]
    fn from(error: DecodeError) -> Self {
        Self::frame_error(error.to_string())
    }
}
