//! What defines an exchange and a binding.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::error::{BrokerError, Resource};
use crate::wire::{Table, Value};

const ALTERNATE_EXCHANGE: &str = "alternate-exchange";

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ExchangeKind {
    Direct,
    Fanout,
    Topic,
    Headers,
    #[serde(rename = "x-consistent-hash")]
    ConsistentHash,
    /// Routes each message to one of its queues, picked at random.
    #[serde(rename = "x-local-random")]
    LocalRandom,
    /// Holds a message for its `x-delay`, then routes it as the type in its `x-delayed-type` argument.
    #[serde(rename = "x-delayed-message")]
    Delayed,
}

impl ExchangeKind {
    pub const ALL: [Self; 7] = [
        Self::Direct,
        Self::Fanout,
        Self::Topic,
        Self::Headers,
        Self::ConsistentHash,
        Self::LocalRandom,
        Self::Delayed,
    ];

    pub const fn name(self) -> &'static str {
        match self {
            Self::Direct => "direct",
            Self::Fanout => "fanout",
            Self::Topic => "topic",
            Self::Headers => "headers",
            Self::ConsistentHash => "x-consistent-hash",
            Self::LocalRandom => "x-local-random",
            Self::Delayed => "x-delayed-message",
        }
    }
}

impl fmt::Display for ExchangeKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl FromStr for ExchangeKind {
    type Err = BrokerError;

    fn from_str(name: &str) -> Result<Self, BrokerError> {
        let known = Self::ALL.into_iter().find(|kind| kind.name() == name);
        known.ok_or_else(|| BrokerError::UnknownExchangeType(name.into()))
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ExchangeSpec {
    pub name: String,
    pub kind: ExchangeKind,
    pub durable: bool,
    pub auto_delete: bool,
    pub internal: bool,
    pub arguments: Table,
}

impl ExchangeSpec {
    /// A durable exchange with no other flag and no arguments.
    pub fn new(name: impl Into<String>, kind: ExchangeKind) -> Self {
        Self { name: name.into(), kind, durable: true, auto_delete: false, internal: false, arguments: Table::new() }
    }

    /// The exchanges that every vhost has, the nameless default one first.
    pub(super) fn standard() -> [Self; 7] {
        use ExchangeKind::{Direct, Fanout, Headers, Topic};
        [
            Self::new("", Direct),
            Self::new("amq.direct", Direct),
            Self::new("amq.fanout", Fanout),
            Self::new("amq.headers", Headers),
            Self::new("amq.match", Headers),
            Self { internal: true, ..Self::new("amq.rabbitmq.trace", Topic) },
            Self::new("amq.topic", Topic),
        ]
    }

    /// Whether topic permissions apply to it.
    pub fn routes_by_topic(&self) -> bool {
        let delayed_type = || self.arguments.get("x-delayed-type").and_then(Value::as_str);
        self.kind == ExchangeKind::Topic || (self.kind == ExchangeKind::Delayed && delayed_type() == Some("topic"))
    }

    pub(super) fn alternate(&self) -> Option<&[u8]> {
        self.arguments.get(ALTERNATE_EXCHANGE).and_then(Value::as_bytes)
    }

    /// Checks what every type has in common. The rest is checked by building the type's index.
    pub(super) fn validate(&self, vhost: &str) -> Result<(), BrokerError> {
        let resource = Resource::exchange(&self.name, vhost);
        resource.check_unreserved()?;
        resource.check_name_length()?;
        resource.check_exchange_argument(ALTERNATE_EXCHANGE, &self.arguments)
    }

    pub(super) fn check_equivalent(&self, received: &Self, vhost: &str) -> Result<(), BrokerError> {
        let resource = Resource::exchange(&self.name, vhost);
        resource.check_same("type", received.kind, self.kind)?;
        resource.check_same("durable", received.durable, self.durable)?;
        resource.check_same("auto_delete", received.auto_delete, self.auto_delete)?;
        resource.check_same("internal", received.internal, self.internal)?;
        resource.check_same_argument(ALTERNATE_EXCHANGE, &received.arguments, &self.arguments)
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Destination {
    Queue(String),
    Exchange(String),
}

impl Destination {
    pub fn name(&self) -> &str {
        let (Self::Queue(name) | Self::Exchange(name)) = self;
        name
    }

    /// `queue` or `exchange`.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Queue(_) => "queue",
            Self::Exchange(_) => "exchange",
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Binding {
    pub source: String,
    pub destination: Destination,
    pub key: String,
    pub arguments: Table,
}

impl Binding {
    /// The form in which bindings are kept and compared: the order of arguments does not tell two apart.
    #[must_use]
    pub fn canonical(self) -> Self {
        Self { arguments: self.arguments.sorted(), ..self }
    }
}
