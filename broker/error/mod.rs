//! Why the broker refuses a request, whichever way it came in.
//!
//! `amqp/` gives each cause a reply code, and `admin/` a kind. Code that needs to tell causes apart matches on the
//! variant; the text is only for people. It follows RabbitMQ's wherever that is a plain sentence.

mod resource;
mod value;

pub use self::resource::{RESERVED_PREFIX, Resource, ResourceKind};
pub use self::value::ValueProblem;
use crate::wire::MAX_SHORT_STRING;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum BrokerError {
    // Something is missing.
    #[error("no vhost '{0}'")]
    NoSuchVhost(String),
    #[error("no {0}")]
    NotFound(Resource),

    // The user may not, or nobody may.
    #[error("{permission} access to {resource} refused for user '{user}'")]
    NoPermission { permission: &'static str, resource: Resource, user: String },
    #[error("{permission} access to topic '{topic}' in {exchange} refused for user '{user}'")]
    NoTopicPermission { permission: &'static str, topic: String, exchange: Resource, user: String },
    #[error("user_id property set to '{claimed}' but authenticated user was '{user}'")]
    WrongUserId { claimed: String, user: String },
    #[error("{} name '{}' contains reserved prefix 'amq.*'", .0.kind.name(), .0.name)]
    ReservedName(Resource),
    #[error("operation not permitted on the default exchange")]
    DefaultExchange,
    #[error("deletion of system {0} not allowed")]
    SystemExchange(Resource),
    #[error("cannot publish to internal {0}")]
    InternalExchange(Resource),

    // The state of things forbids it.
    #[error(
        "cannot obtain exclusive access to locked {0}. It could be originally declared on another connection \
         or the exclusive property value does not match that of the original declaration."
    )]
    Locked(Resource),
    #[error("{0} in use")]
    InUse(Resource),
    #[error("{0} not empty")]
    NotEmpty(Resource),
    /// A redeclaration differs in the flag or argument `key`. Both values are as they are to be shown.
    #[error("inequivalent arg '{key}' for {resource}: received {received} but current is {current}")]
    Inequivalent { resource: Resource, key: String, received: String, current: String },
    #[error("cannot declare queue '{}': queue limit in vhost '{}' ({limit}) is reached", .queue.name, .queue.vhost)]
    QueueLimit { queue: Resource, limit: u64 },
    /// `scope` is `node`, `vhost` or `user`.
    #[error("access to vhost '{vhost}' refused for user '{user}': {scope} connection limit ({limit}) is reached")]
    ConnectionLimit { vhost: String, user: String, scope: &'static str, limit: u64 },
    #[error("the broker is under maintenance, and takes no connections")]
    UnderMaintenance,

    // A declaration or binding is invalid.
    #[error("{what} is {len} bytes long, over the limit of {MAX_SHORT_STRING}")]
    TooLong { what: String, len: usize },
    #[error("invalid arg '{argument}' for {resource}: {problem}")]
    InvalidArgument { resource: Resource, argument: String, problem: ValueProblem },
    /// An argument that names an exchange is not a string.
    #[error("invalid type '{found}' for arg '{argument}' in {resource}")]
    InvalidExchangeArgument { resource: Resource, argument: &'static str, found: &'static str },
    #[error("invalid arg '{argument}' for {queue}: a {queue_type} queue does not take it")]
    ArgumentOfOtherType { queue: Resource, argument: String, queue_type: &'static str },
    /// A quorum queue is declared transient, exclusive or auto-delete.
    #[error("invalid property '{property}' for {queue}")]
    InvalidProperty { queue: Resource, property: &'static str },
    #[error("unknown exchange type '{0}'")]
    UnknownExchangeType(String),
    #[error("Invalid argument, 'x-delayed-type' must be an existing exchange type")]
    UnknownDelayedType,
    #[error("Invalid argument, 'x-delayed-message' can't be used for 'x-delayed-type'")]
    NestedDelayedType,
    #[error("Unsupported property: {0}")]
    UnknownHashProperty(String),
    #[error("hash-header and hash-property are mutually exclusive")]
    TwoHashSources,
    #[error("The binding key must be an integer: '{0}'")]
    WeightNotInteger(String),
    #[error("The binding key must be greater than 0")]
    WeightNotPositive,
    #[error("Non empty binding '{0}' key not permitted")]
    BindingKeyNotEmpty(String),
    #[error("Invalid x-match field value '{0}'; expected all, any, all-with-x, or any-with-x")]
    UnknownMatchMode(String),
    #[error("Invalid x-match field type {found} (value {value}); expected longstr")]
    MatchModeNotString { found: &'static str, value: String },

    // A message is invalid.
    #[error("invalid expiration '{text}': {problem}")]
    InvalidExpiration { text: String, problem: ValueProblem },
    #[error("invalid message: the {header} header must be an array, not of type {found}")]
    RoutingHeaderNotArray { header: &'static str, found: &'static str },
}

/// Refuses `text` if it does not fit an AMQP short string. `what` names it in the error.
pub fn check_short_string(what: impl std::fmt::Display, text: &str) -> Result<(), BrokerError> {
    match text.len() {
        0..=MAX_SHORT_STRING => Ok(()),
        len => Err(BrokerError::TooLong { what: what.to_string(), len }),
    }
}
