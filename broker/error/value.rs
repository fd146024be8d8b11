//! What can be wrong with the value of an argument or property.

use crate::wire::MAX_SHORT_STRING;

/// Types go by their AMQP names, such as `longstr`.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum ValueProblem {
    #[error("a value of type {0} is not accepted")]
    WrongType(&'static str),
    #[error("expected integer, got {0}")]
    NotInteger(&'static str),
    #[error("it is not a whole number")]
    NotNumeric,
    #[error("it may not be 0")]
    Zero,
    #[error("{0} is negative")]
    Negative(i64),
    #[error("{0} ms is more than ten years")]
    TooManyMillis(i64),
    #[error("{0} is more than 255")]
    PriorityTooHigh(i64),
    #[error("expected a number of at least 1, got {0}")]
    FactorTooSmall(String),
    #[error("longer than {MAX_SHORT_STRING} bytes")]
    TooLong,
    #[error("unsupported queue version '{0}'")]
    UnknownVersion(i64),
    #[error("'{found}' is not one of {}", .expected.join(", "))]
    UnknownWord { found: String, expected: &'static [&'static str] },
    #[error("unsupported queue type 'stream': Leveret has no streams; use classic or quorum")]
    Stream,
    #[error("unsupported queue type '{0}'")]
    UnknownQueueType(String),
    #[error("it needs an x-dead-letter-exchange beside it")]
    NoDeadLetterExchange,
}
