//! What a client declares a queue to be.

use serde::{Deserialize, Serialize};

use super::keys::{KEYS, Key};
pub use super::queue_type::QueueType;
use crate::error::{BrokerError, Resource, ValueProblem};
use crate::wire::{Table, Value};

pub const TYPE_ARGUMENT: &str = "x-queue-type";
/// The queue that keeps dead letters and delayed messages which reach no other.
pub const UNDELIVERABLE: &str = "leveret.undeliverable";

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct QueueSpec {
    pub name: String,
    pub durable: bool,
    pub exclusive: bool,
    pub auto_delete: bool,
    pub arguments: Table,
}

fn invalid_argument(queue: &Resource, key: &str, problem: ValueProblem) -> BrokerError {
    BrokerError::InvalidArgument { resource: queue.clone(), argument: format!("x-{key}"), problem }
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
    pub fn validated(mut self, vhost: &str, default_type: QueueType) -> Result<Self, BrokerError> {
        let queue = Resource::queue(&self.name, vhost);
        queue.check_name_length()?;
        let queue_type = match self.declared_type(&queue)? {
            Some(declared) => declared,
            None => {
                let chosen = if self.unfit_for_quorum().is_some() { QueueType::Classic } else { default_type };
                self.arguments.insert(TYPE_ARGUMENT, chosen.name());
                self.arguments = self.arguments.sorted();
                chosen
            }
        };
        self.check_arguments(&queue, queue_type)?;
        match self.unfit_for_quorum() {
            Some(property) if queue_type == QueueType::Quorum => Err(BrokerError::InvalidProperty { queue, property }),
            _ => Ok(self),
        }
    }

    /// Checks that `received`, which has been [validated](Self::validated), declares this same queue.
    pub fn check_equivalent(&self, received: &Self, vhost: &str) -> Result<(), BrokerError> {
        let queue = Resource::queue(&self.name, vhost);
        if received.exclusive != self.exclusive {
            return Err(BrokerError::Locked(queue));
        }
        queue.check_same("durable", received.durable, self.durable)?;
        queue.check_same("auto_delete", received.auto_delete, self.auto_delete)?;
        queue.check_same(TYPE_ARGUMENT, received.queue_type(), self.queue_type())?;
        KEYS.iter().filter(|key| key.is_argument_of(self.queue_type()) && key.is_compared()).try_for_each(|key| {
            queue.check_same_argument(&format!("x-{}", key.name), &received.arguments, &self.arguments)
        })
    }

    fn declared_type(&self, queue: &Resource) -> Result<Option<QueueType>, BrokerError> {
        let problem = match self.arguments.get(TYPE_ARGUMENT) {
            None => return Ok(None),
            // What RabbitMQ's own exports say for "no type".
            Some(name) if name.as_str() == Some("undefined") => return Ok(None),
            Some(name @ Value::String(_)) => match name.to_string().parse() {
                Ok(declared) => return Ok(Some(declared)),
                Err(error) => error,
            },
            Some(other) => ValueProblem::WrongType(other.type_name()),
        };
        Err(invalid_argument(queue, "queue-type", problem))
    }

    fn unfit_for_quorum(&self) -> Option<&'static str> {
        let flags =
            [(self.auto_delete, "auto-delete"), (self.exclusive, "exclusive-owner"), (!self.durable, "non-durable")];
        flags.into_iter().find_map(|(set, property)| set.then_some(property))
    }

    fn check_arguments(&self, queue: &Resource, queue_type: QueueType) -> Result<(), BrokerError> {
        queue.check_exchange_argument("x-dead-letter-exchange", &self.arguments)?;
        for (name, value) in self.arguments.iter() {
            let Some(key) = Key::of_argument(name) else { continue };
            key.check_argument(value).map_err(|problem| invalid_argument(queue, key.name, problem))?;
            if key.name == "dead-letter-routing-key" && self.arguments.get("x-dead-letter-exchange").is_none() {
                return Err(invalid_argument(queue, key.name, ValueProblem::NoDeadLetterExchange));
            }
            if !key.is_argument_of(queue_type) {
                let (queue, argument) = (queue.clone(), format!("x-{}", key.name));
                return Err(BrokerError::ArgumentOfOtherType { queue, argument, queue_type: queue_type.name() });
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

    fn declare(arguments: Json) -> Result<QueueSpec, BrokerError> {
        QueueSpec { arguments: Table::from_json(&arguments).unwrap(), ..QueueSpec::new("q") }
            .validated("/", QueueType::Classic)
    }

    #[test]
    fn the_longest_ttl_and_unknown_arguments_are_accepted() {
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
                error.to_string(),
                format!("inequivalent arg 'x-message-ttl' for queue 'q' in vhost '/': {difference}")
            );
        }
    }
}
