//! The refusals that queues and exchanges share, in the words that RabbitMQ's clients match on.

use std::fmt;

use super::{AmqpError, MAX_SHORT_STRING, Table, Value};

/// The start of every name that only the broker may give.
pub const RESERVED_PREFIX: &str = "amq.";

/// A queue or exchange as errors name it: `queue 'jobs' in vhost '/'`.
#[derive(Debug, Clone, Copy)]
pub struct Resource<'a> {
    kind: &'static str,
    name: &'a str,
    vhost: &'a str,
}

impl fmt::Display for Resource<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} '{}' in vhost '{}'", self.kind, self.name, self.vhost)
    }
}

impl<'a> Resource<'a> {
    pub fn queue(name: &'a str, vhost: &'a str) -> Self {
        Self { kind: "queue", name, vhost }
    }

    pub fn exchange(name: &'a str, vhost: &'a str) -> Self {
        Self { kind: "exchange", name, vhost }
    }

    pub fn not_found(self) -> AmqpError {
        AmqpError::not_found(format!("no {self}"))
    }

    pub fn invalid_argument_type(self, key: &str, value: &Value) -> AmqpError {
        AmqpError::precondition_failed(format!("invalid type '{}' for arg '{key}' in {self}", value.type_name()))
    }

    /// Refuses a new name that a client may not choose.
    pub fn check_unreserved(self) -> Result<(), AmqpError> {
        let Self { kind, name, .. } = self;
        if name.starts_with(RESERVED_PREFIX) {
            return Err(AmqpError::access_refused(format!("{kind} name '{name}' contains reserved prefix 'amq.*'")));
        }
        Ok(())
    }

    /// Refuses a name that AMQP cannot carry, as may arrive by HTTP or `ctl`.
    pub fn check_name_length(self) -> Result<(), AmqpError> {
        check_short_string(format_args!("{} name", self.kind), self.name)
    }

    /// Refuses a redeclaration that changes a flag or type.
    pub fn check_same<T: PartialEq + fmt::Display>(self, key: &str, received: T, current: T) -> Result<(), AmqpError> {
        if received == current {
            return Ok(());
        }
        Err(self.inequivalent(key, &format!("'{received}'"), &format!("'{current}'")))
    }

    /// Refuses a redeclaration that adds, drops or changes an argument.
    pub fn check_same_argument(self, key: &str, received: &Table, current: &Table) -> Result<(), AmqpError> {
        let with_type = |value: Option<&Value>| match value {
            Some(value) => format!("the value '{value}' of type '{}'", value.type_name()),
            None => "none".to_owned(),
        };
        let (received, current) = match (received.get(key), current.get(key)) {
            (None, None) => return Ok(()),
            (Some(a), Some(b)) if a.equivalent(b) => return Ok(()),
            (Some(a), Some(b)) if a.type_name() == b.type_name() => (format!("'{a}'"), format!("'{b}'")),
            (a, b) => (with_type(a), with_type(b)),
        };
        Err(self.inequivalent(key, &received, &current))
    }

    fn inequivalent(self, key: &str, received: &str, current: &str) -> AmqpError {
        AmqpError::precondition_failed(format!(
            "inequivalent arg '{key}' for {self}: received {received} but current is {current}"
        ))
    }
}

/// Refuses `text` if it does not fit a short string. `what` names it in the error.
pub fn check_short_string(what: impl fmt::Display, text: &str) -> Result<(), AmqpError> {
    match text.len() {
        0..=MAX_SHORT_STRING => Ok(()),
        len => Err(AmqpError::precondition_failed(format!(
            "{what} is {len} bytes long, over the limit of {MAX_SHORT_STRING}"
        ))),
    }
}
