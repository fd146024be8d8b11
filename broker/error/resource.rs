//! Naming a queue or exchange in an error, and the checks that both kinds share.

use std::fmt;

use super::{BrokerError, check_short_string};
use crate::wire::{Table, Value};

/// The start of every name that only the broker may give.
pub const RESERVED_PREFIX: &str = "amq.";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ResourceKind {
    Queue,
    Exchange,
}

impl ResourceKind {
    pub const fn name(self) -> &'static str {
        match self {
            Self::Queue => "queue",
            Self::Exchange => "exchange",
        }
    }
}

/// A queue or exchange as errors name it: `queue 'jobs' in vhost '/'`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Resource {
    pub kind: ResourceKind,
    pub name: Box<str>,
    pub vhost: Box<str>,
}

impl fmt::Display for Resource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} '{}' in vhost '{}'", self.kind.name(), self.name, self.vhost)
    }
}

impl Resource {
    pub fn new(kind: ResourceKind, name: &str, vhost: &str) -> Self {
        Self { kind, name: name.into(), vhost: vhost.into() }
    }

    pub fn queue(name: &str, vhost: &str) -> Self {
        Self::new(ResourceKind::Queue, name, vhost)
    }

    pub fn exchange(name: &str, vhost: &str) -> Self {
        Self::new(ResourceKind::Exchange, name, vhost)
    }

    pub fn not_found(&self) -> BrokerError {
        BrokerError::NotFound(self.clone())
    }

    /// Refuses a new name that a client may not choose.
    pub fn check_unreserved(&self) -> Result<(), BrokerError> {
        if self.name.starts_with(RESERVED_PREFIX) { Err(BrokerError::ReservedName(self.clone())) } else { Ok(()) }
    }

    /// Refuses a name that AMQP cannot carry, as may arrive by HTTP or `ctl`.
    pub fn check_name_length(&self) -> Result<(), BrokerError> {
        check_short_string(format_args!("{} name", self.kind.name()), &self.name)
    }

    /// Refuses an `argument` that should name an exchange, if it is there and is not a string.
    pub fn check_exchange_argument(&self, argument: &'static str, arguments: &Table) -> Result<(), BrokerError> {
        match arguments.get(argument) {
            None | Some(Value::String(_)) => Ok(()),
            Some(other) => {
                Err(BrokerError::InvalidExchangeArgument { resource: self.clone(), argument, found: other.type_name() })
            }
        }
    }

    /// Refuses a redeclaration that changes a flag or type.
    pub fn check_same<T: PartialEq + fmt::Display>(
        &self,
        key: &str,
        received: T,
        current: T,
    ) -> Result<(), BrokerError> {
        if received == current {
            return Ok(());
        }
        Err(self.inequivalent(key, format!("'{received}'"), format!("'{current}'")))
    }

    /// Refuses a redeclaration that adds, drops or changes an argument.
    pub fn check_same_argument(&self, key: &str, received: &Table, current: &Table) -> Result<(), BrokerError> {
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
        Err(self.inequivalent(key, received, current))
    }

    fn inequivalent(&self, key: &str, received: String, current: String) -> BrokerError {
        BrokerError::Inequivalent { resource: self.clone(), key: key.into(), received, current }
    }
}
