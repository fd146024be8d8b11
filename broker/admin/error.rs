//! Why an operator's action was refused.

use crate::access::PatternError;
use crate::wire::{AmqpError, ReplyCode, check_short_string};

pub type Result<T, E = AdminError> = std::result::Result<T, E>;

/// `kind` is for a program to map to its own codes; `message` is one line for a person.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct AdminError {
    pub kind: ErrorKind,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// A value is malformed or not supported.
    Invalid,
    NoSuchVhost,
    NoSuchUser,
    NoSuchQueue,
    NoSuchExchange,
    NoSuchPolicy,
    NoSuchConnection,
    UserExists,
    WrongPassword,
    /// The object's state forbids it: declared otherwise, not empty, in use, exclusive, or at a limit.
    Conflict,
    /// Nobody may do this, such as deleting a built-in exchange.
    Forbidden,
    /// The broker is stopping, or its disk has failed.
    Unavailable,
}

impl ErrorKind {
    pub fn error(self, message: impl ToString) -> AdminError {
        AdminError { kind: self, message: message.to_string() }
    }
}

pub(super) fn invalid(message: impl ToString) -> AdminError {
    ErrorKind::Invalid.error(message)
}

pub(super) fn stopping() -> AdminError {
    ErrorKind::Unavailable.error("the broker is stopping")
}

/// Refuses the name of a new user, vhost or policy that is empty, or longer than AMQP can carry.
pub(super) fn check_name(what: &str, name: &str) -> Result<()> {
    if name.is_empty() {
        return Err(invalid(format!("a {what} needs a name")));
    }
    check_short_string(format_args!("the {what}'s name"), name).map_err(malformed)
}

/// For a refusal that can only be about what was given, whatever its code.
pub(super) fn malformed(error: AmqpError) -> AdminError {
    invalid(error.text)
}

impl From<PatternError> for AdminError {
    fn from(error: PatternError) -> Self {
        invalid(error)
    }
}

/// AMQP's codes are coarser than ours, but its wording is fixed, because clients match on it too.
impl From<AmqpError> for AdminError {
    fn from(AmqpError { code, text }: AmqpError) -> Self {
        let kind = match code {
            ReplyCode::NotFound if text.starts_with("no vhost") => ErrorKind::NoSuchVhost,
            ReplyCode::NotFound if text.starts_with("no exchange") => ErrorKind::NoSuchExchange,
            ReplyCode::NotFound => ErrorKind::NoSuchQueue,
            ReplyCode::AccessRefused => ErrorKind::Forbidden,
            ReplyCode::PreconditionFailed if text.starts_with("invalid") => ErrorKind::Invalid,
            ReplyCode::PreconditionFailed | ReplyCode::ResourceLocked | ReplyCode::NotAllowed => ErrorKind::Conflict,
            ReplyCode::InternalError | ReplyCode::ResourceError | ReplyCode::ConnectionForced => ErrorKind::Unavailable,
            _ => ErrorKind::Invalid,
        };
        kind.error(text)
    }
}
