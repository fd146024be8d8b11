//! What a client declares a queue to be.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

pub use super::keys::validate_policy;
use super::keys::{KEYS, Key};
use crate::wire::{AmqpError, Resource, Table, Value};

pub const TYPE_ARGUMENT: &str = "x-queue-type";

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum QueueType {
    #[default]
    Classic,
    /// The same queue, treating every message as persistent.
    Quorum,
}

impl QueueType {
    pub const fn name(self) -> &'static str {
        match self {
            Self::Classic => "classic",
            Self::Quorum => "quorum",
        }
    }
}

impl fmt::Display for QueueType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum QueueTypeError {
    #[error("unsupported queue type 'stream': Leveret has no streams; use classic or quorum")]
    Stream,
    #[error("unsupported queue type '{0}'")]
    Unknown(String),
}

impl FromStr for QueueType {
    type Err = QueueTypeError;

    fn from_str(name: &str) -> Result<Self, QueueTypeError> {
        match name {
            "classic" => Ok(Self::Classic),
            "quorum" => Ok(Self::Quorum),
            "stream" => Err(QueueTypeError::Stream),
            _ => Err(QueueTypeError::Unknown(name.into())),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct QueueSpec {
    pub name: String,
    pub durable: bool,
    pub exclusive: bool,
    pub auto_delete: bool,
    pub arguments: Table,
}

fn invalid_argument(queue: Resource<'_>, name: &str, problem: &str) -> AmqpError {
    AmqpError::precondition_failed(format!("invalid arg 'x-{name}' for {queue}{problem}"))
}

impl QueueSpec {
    /// A durable, shared queue with no arguments.
    pub fn new(name: impl Into<String>) -> Self {
        Self { name: name.into(), durable: true, exclusive: false, auto_delete: false, arguments: Table::new() }
    }

    pub fn queue_type(&self) -> QueueType {
        self.arguments.get(TYPE_ARGUMENT).and_then(|name| name.as_str()?.parse().ok()).unwrap_or_default()
    }

    /// Checks a declaration and returns it as it is kept, with `x-queue-type` among its arguments.
    ///
    /// The vhost's `default_type` is used only where the queue's flags allow it. Whether a client may choose this
    /// name is the caller's question: see [`Resource::check_unreserved`].
    pub fn validated(mut self, vhost: &str, default_type: QueueType) -> Result<Self, AmqpError> {
        let queue = Resource::queue(&self.name, vhost);
        queue.check_name_length()?;
        let queue_type = match self.declared_type(queue)? {
            Some(declared) => declared,
            None => {
                let chosen = if self.unfit_for_quorum().is_some() { QueueType::Classic } else { default_type };
                self.arguments.insert(TYPE_ARGUMENT, chosen.name());
                self.arguments = self.arguments.sorted();
                chosen
            }
        };
        self.check_arguments(queue, queue_type)?;
        match self.unfit_for_quorum() {
            Some(property) if queue_type == QueueType::Quorum => {
                Err(AmqpError::precondition_failed(format!("invalid property '{property}' for {queue}")))
            }
            _ => Ok(self),
        }
    }

    /// Checks that `received`, which has been [validated](Self::validated), declares this same queue.
    pub fn check_equivalent(&self, received: &Self, vhost: &str) -> Result<(), AmqpError> {
        let queue = Resource::queue(&self.name, vhost);
        if received.exclusive != self.exclusive {
            return Err(self.locked(vhost));
        }
        queue.check_same("durable", received.durable, self.durable)?;
        queue.check_same("auto_delete", received.auto_delete, self.auto_delete)?;
        queue.check_same(TYPE_ARGUMENT, received.queue_type(), self.queue_type())?;
        KEYS.iter().filter(|key| key.is_argument_of(self.queue_type()) && key.is_compared()).try_for_each(|key| {
            queue.check_same_argument(&format!("x-{}", key.name), &received.arguments, &self.arguments)
        })
    }

    /// The refusal for a connection that does not own this exclusive queue.
    pub fn locked(&self, vhost: &str) -> AmqpError {
        AmqpError::resource_locked(format!(
            "cannot obtain exclusive access to locked {}. It could be originally declared on another connection \
             or the exclusive property value does not match that of the original declaration.",
            Resource::queue(&self.name, vhost)
        ))
    }

    fn declared_type(&self, queue: Resource<'_>) -> Result<Option<QueueType>, AmqpError> {
        let problem = match self.arguments.get(TYPE_ARGUMENT) {
            None => return Ok(None),
            // What RabbitMQ's own exports say for "no type".
            Some(name) if name.as_str() == Some("undefined") => return Ok(None),
            Some(name @ Value::String(_)) => match name.to_string().parse() {
                Ok(declared) => return Ok(Some(declared)),
                Err(error) => format!(": \"{error}\""),
            },
            Some(other) => format!(": {{unacceptable_type,{}}}", other.type_name()),
        };
        Err(invalid_argument(queue, "queue-type", &problem))
    }

    fn unfit_for_quorum(&self) -> Option<&'static str> {
        let flags =
            [(self.auto_delete, "auto-delete"), (self.exclusive, "exclusive-owner"), (!self.durable, "non-durable")];
        flags.into_iter().find_map(|(set, property)| set.then_some(property))
    }

    fn check_arguments(&self, queue: Resource<'_>, queue_type: QueueType) -> Result<(), AmqpError> {
        for (name, value) in self.arguments.iter() {
            let Some(key) = Key::of_argument(name) else { continue };
            if key.name == "dead-letter-exchange" && !matches!(value, Value::String(_)) {
                return Err(queue.invalid_argument_type("x-dead-letter-exchange", value));
            }
            key.check_argument(value).map_err(|problem| invalid_argument(queue, key.name, &format!(": {problem}")))?;
            if key.name == "dead-letter-routing-key" && self.arguments.get("x-dead-letter-exchange").is_none() {
                return Err(invalid_argument(queue, key.name, ": routing_key_but_no_dlx_defined"));
            }
            if !key.is_argument_of(queue_type) {
                return Err(invalid_argument(queue, key.name, &format!(" of queue type rabbit_{queue_type}_queue")));
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value as Json, json};

    use super::*;
    use crate::queue::keys::MAX_TTL_MS;

    fn declare(arguments: Json) -> Result<QueueSpec, AmqpError> {
        QueueSpec { arguments: Table::from_json(&arguments).unwrap(), ..QueueSpec::new("q") }
            .validated("/", QueueType::Classic)
    }

    #[test]
    fn invalid_arguments_get_rabbitmqs_words() {
        for (name, value, problem) in [
            ("x-expires", json!(0), ": {value_zero,0}"),
            ("x-message-ttl", json!(-1), ": {value_negative,-1}"),
            ("x-message-ttl", json!(MAX_TTL_MS + 1), ": {value_too_large,315360000001}"),
            ("x-max-length", json!("5"), ": \"expected integer, got longstr\""),
            ("x-max-priority", json!(256), ": {max_value_exceeded,256}"),
            ("x-overflow", json!("drop-tail"), ": invalid_overflow"),
            ("x-queue-mode", json!("a"), ": \"unsupported queue mode 'a'\""),
            ("x-queue-type", json!("a"), ": \"unsupported queue type 'a'\""),
            ("x-single-active-consumer", json!("true"), ": {unacceptable_type,longstr}"),
            ("x-dead-letter-routing-key", json!("k"), ": routing_key_but_no_dlx_defined"),
            ("x-max-age", json!("1D"), " of queue type rabbit_classic_queue"),
        ] {
            let expected = format!("invalid arg '{name}' for queue 'q' in vhost '/'{problem}");
            assert_eq!(declare(json!({name: value})), Err(AmqpError::precondition_failed(expected)));
        }
        assert!(declare(json!({"x-message-ttl": MAX_TTL_MS, "x-ha-mode": 7, "x-delivery-limit": 1})).is_ok());
    }

    #[test]
    fn the_default_type_applies_only_where_it_can() {
        let exclusive = QueueSpec { exclusive: true, ..QueueSpec::new("q") };
        let types = [QueueSpec::new("q"), exclusive].map(|spec| spec.validated("/", QueueType::Quorum).unwrap());
        assert_eq!(types.each_ref().map(QueueSpec::queue_type), [QueueType::Quorum, QueueType::Classic]);
        let [quorum, _] = types;
        assert!(QueueSpec { durable: false, ..quorum }.validated("/", QueueType::Classic).is_err());
    }

    #[test]
    fn redeclaring_compares_known_arguments_in_any_width() {
        let current = declare(json!({"x-message-ttl": 5})).unwrap();
        let mut same = declare(json!({"x-queue-type": "classic", "mine": 1})).unwrap();
        same.arguments.insert("x-message-ttl", Value::U8(5));
        assert_eq!(current.check_equivalent(&same, "/"), Ok(()));
        for (arguments, difference) in [
            (json!({}), "received none but current is the value '5' of type 'long'"),
            (json!({"x-message-ttl": 6}), "received '6' but current is '5'"),
        ] {
            let error = current.check_equivalent(&declare(arguments).unwrap(), "/").unwrap_err();
            assert_eq!(
                error.text,
                format!("inequivalent arg 'x-message-ttl' for queue 'q' in vhost '/': {difference}")
            );
        }
    }
}
