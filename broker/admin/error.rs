//! Why an operator's action was refused.

use crate::access::PatternError;
use crate::error::{BrokerError, ResourceKind, check_short_string};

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
    NoSuchParameter,
    NoSuchConnection,
    UserExists,
    WrongPassword,
    /// The object's state forbids it: declared otherwise, not empty, in use, exclusive, or at a limit.
    Conflict,
    /// The vhost is protected from deletion.
    Protected,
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
    Ok(check_short_string(format_args!("the {what}'s name"), name)?)
}

impl From<PatternError> for AdminError {
    fn from(error: PatternError) -> Self {
        invalid(error)
    }
}

impl From<BrokerError> for AdminError {
    fn from(error: BrokerError) -> Self {
        use BrokerError::*;
        let kind = match &error {
            NoSuchVhost(_) => ErrorKind::NoSuchVhost,
            NotFound(resource) => match resource.kind {
                ResourceKind::Queue => ErrorKind::NoSuchQueue,
                ResourceKind::Exchange => ErrorKind::NoSuchExchange,
            },
            NoPermission { .. }
            | NoTopicPermission { .. }
            | ReservedName(_)
            | DefaultExchange
            | SystemExchange(_)
            | InternalExchange(_) => ErrorKind::Forbidden,
            Locked(_) | InUse(_) | NotEmpty(_) | Inequivalent { .. } | QueueLimit { .. } | ConnectionLimit { .. } => {
                ErrorKind::Conflict
            }
            _ => ErrorKind::Invalid,
        };
        kind.error(error)
    }
}
