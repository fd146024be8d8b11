//! What a queue does, once its arguments, policy and operator policy are merged.

use std::time::Duration;

use super::keys::{Key, MAX_TTL_MS};
use super::spec::{QueueSpec, QueueType};
use crate::wire::{Properties, Table, Value, ValueRef};

pub const QUORUM_DELIVERY_LIMIT: u32 = 20;
const DEFAULT_RETRY_MIN_MS: i64 = 1000;

#[derive(Debug, Clone, Default, PartialEq)]
pub struct QueueSettings {
    pub message_ttl: Option<Duration>,
    /// How long the queue may go unused before it is deleted.
    pub expires: Option<Duration>,
    pub max_length: Option<u64>,
    pub max_length_bytes: Option<u64>,
    pub overflow: Overflow,
    pub dead_letter: Option<DeadLetter>,
    /// The dead-letter strategy is `at-least-once`, so no dead letter may be dropped.
    pub at_least_once: bool,
    /// 0 for a queue without priorities.
    pub max_priority: u8,
    pub lazy: bool,
    pub single_active_consumer: bool,
    pub quorum: bool,
    /// How many times a message may be requeued.
    pub delivery_limit: Option<u32>,
    /// The delivery limit is negative, which asks for there to be none.
    pub is_limit_lifted: bool,
    pub consumer_timeout: Option<Duration>,
    pub retry: Option<Retry>,
    pub deduplication: Option<Deduplication>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Overflow {
    #[default]
    DropHead,
    RejectPublish,
    RejectPublishDlx,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct DeadLetter {
    pub exchange: String,
    /// Replaces the message's own keys.
    pub routing_key: Option<String>,
}

/// Which requeues wait before they are delivered again.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RetryType {
    All,
    /// By `basic.reject` or a lost channel.
    Failed,
    /// By `basic.nack`.
    Returned,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Retry {
    pub kind: RetryType,
    pub min: Duration,
    pub max: Duration,
    /// Makes the wait grow exponentially instead of linearly.
    pub multiplier: Option<f64>,
}

impl Retry {
    /// The wait after a message's `count`th delivery, counting from 1.
    pub fn wait(&self, count: u32) -> Duration {
        let count = f64::from(count.max(1));
        let factor = self.multiplier.map_or(count, |multiplier| multiplier.powf(count - 1.0));
        // The cast saturates, and makes 0 of the NaN that is 0 × infinity.
        Duration::from_millis((self.min.as_millis() as f64 * factor).round() as u64).min(self.max)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum DeduplicationKey {
    /// The `x-deduplication-header` header.
    Header,
    MessageId,
}

impl DeduplicationKey {
    /// A message's key, if it has one.
    #[inline]
    pub fn of<'a>(self, properties: &Properties<'a>) -> Option<ValueRef<'a>> {
        match self {
            Self::Header => properties.header("x-deduplication-header").filter(|key| *key != ValueRef::Void),
            Self::MessageId => properties.message_id.filter(|id| !id.is_empty()).map(ValueRef::String),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Deduplication {
    pub key: DeduplicationKey,
    /// How long a key blocks repeats. Without it, for as long as its message is in the queue.
    pub ttl: Option<Duration>,
    /// The most keys kept, if `x-cache-size` sets a limit.
    pub max_keys: Option<u64>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Source {
    Argument,
    Policy,
    OperatorPolicy,
    Default,
}

impl Source {
    pub const fn name(self) -> &'static str {
        match self {
            Self::Argument => "argument",
            Self::Policy => "policy",
            Self::OperatorPolicy => "operator policy",
            Self::Default => "default",
        }
    }
}

/// A setting in effect, and where it came from.
#[derive(Debug, Clone, PartialEq)]
pub struct Setting {
    /// As a policy spells it.
    pub key: &'static str,
    pub value: Value,
    pub source: Source,
}

impl QueueSettings {
    /// The lowest limit wins. Otherwise an argument beats an operator policy, which beats a policy. The
    /// exception is `overflow` on a quorum queue, where refusing beats dropping.
    pub fn resolve(spec: &QueueSpec, policy: &Table, operator_policy: &Table) -> Self {
        Resolver { spec, policy, operator_policy, used: Vec::new() }.settings()
    }

    /// The values that [`resolve`](Self::resolve) uses, each with its source.
    pub fn explain(spec: &QueueSpec, policy: &Table, operator_policy: &Table) -> Vec<Setting> {
        let mut resolver = Resolver { spec, policy, operator_policy, used: Vec::new() };
        resolver.settings();
        resolver.used
    }

    /// Whether every requeue counts, shows in `x-delivery-count` and survives a restart.
    pub fn counts_deliveries(&self) -> bool {
        self.quorum || self.delivery_limit.is_some() || self.retry.is_some()
    }
}

struct Resolver<'a> {
    spec: &'a QueueSpec,
    policy: &'a Table,
    operator_policy: &'a Table,
    used: Vec<Setting>,
}

fn unsigned(value: &Value) -> Option<u64> {
    value.as_i64()?.try_into().ok()
}

fn millis(value: &Value) -> Option<Duration> {
    unsigned(value).map(|ms| Duration::from_millis(ms.min(MAX_TTL_MS)))
}

impl Resolver<'_> {
    fn get(&mut self, name: &'static str) -> Option<&Value> {
        self.get_or(name, None)
    }

    fn get_or(&mut self, name: &'static str, default: Option<Value>) -> Option<&Value> {
        let key = Key::named(name.as_bytes()).expect("settings are in the table of keys");
        let argument = self.spec.arguments.iter().find(|(key, _)| key.strip_prefix(b"x-") == Some(name.as_bytes()));
        let mut offers = [
            (argument.map(|(_, value)| value), Source::Argument),
            (self.operator_policy.get(name), Source::OperatorPolicy),
            (self.policy.get(name), Source::Policy),
        ]
        .into_iter()
        .filter_map(|(value, source)| Some((value.filter(|value| key.accepts(value))?, source)));
        let winner = if key.lowest_wins() {
            // A negative limit means none, so it loses to any other.
            offers.min_by_key(|(value, _)| unsigned(value).unwrap_or(u64::MAX))
        } else if name == "overflow" && self.spec.queue_type() == QueueType::Quorum {
            // RabbitMQ lets the policy win here. Letting the refusal win never drops a message that it would keep.
            let overruled = |source| source == Source::Policy && self.operator_policy.get(name).is_some();
            let rivals = offers.filter(|(_, source)| !overruled(*source));
            rivals.min_by_key(|(value, _)| value.as_str() == Some("drop-head"))
        } else {
            offers.next()
        };
        let (value, source) =
            winner.map(|(value, source)| (value.clone(), source)).or(default.map(|value| (value, Source::Default)))?;
        self.used.push(Setting { key: name, value, source });
        self.used.last().map(|setting| &setting.value)
    }

    fn settings(&mut self) -> QueueSettings {
        let quorum = self.spec.queue_type() == QueueType::Quorum;
        let max_length = self.get("max-length").and_then(unsigned);
        let max_length_bytes = self.get("max-length-bytes").and_then(unsigned);
        let default_overflow = max_length.or(max_length_bytes).map(|_| "drop-head".into());
        let overflow = match self.get_or("overflow", default_overflow).and_then(Value::as_str) {
            Some("reject-publish") => Overflow::RejectPublish,
            Some("reject-publish-dlx") => Overflow::RejectPublishDlx,
            _ => Overflow::DropHead,
        };
        let dead_letter = self.get("dead-letter-exchange").map(Value::to_string).map(|exchange| DeadLetter {
            exchange,
            routing_key: self.get("dead-letter-routing-key").map(Value::to_string),
        });
        let strategy = (quorum && dead_letter.is_some()).then(|| self.get("dead-letter-strategy")).flatten();
        let at_least_once = strategy.and_then(Value::as_str) == Some("at-least-once");
        // Without a dead-letter exchange the default would drop messages that nobody asked to drop.
        let default_limit = (quorum && dead_letter.is_some()).then(|| i64::from(QUORUM_DELIVERY_LIMIT).into());
        let delivery_limit = self.get_or("delivery-limit", default_limit).map(unsigned);
        QueueSettings {
            message_ttl: self.get("message-ttl").and_then(millis),
            expires: self.get("expires").and_then(millis),
            max_length,
            max_length_bytes,
            overflow,
            dead_letter,
            at_least_once,
            max_priority: self.get("max-priority").and_then(unsigned).map_or(0, |priority| priority as u8),
            lazy: self.get("queue-mode").and_then(Value::as_str) == Some("lazy"),
            single_active_consumer: self.get("single-active-consumer").and_then(Value::as_bool) == Some(true),
            quorum,
            delivery_limit: delivery_limit.flatten().map(|limit| limit.try_into().unwrap_or(u32::MAX)),
            is_limit_lifted: delivery_limit == Some(None),
            consumer_timeout: self.get("consumer-timeout").and_then(millis),
            retry: self.retry(),
            deduplication: self.deduplication(),
        }
    }

    fn retry(&mut self) -> Option<Retry> {
        let kind = match self.get("delayed-retry-type")?.as_str()? {
            "all" => RetryType::All,
            "failed" => RetryType::Failed,
            "returned" => RetryType::Returned,
            _ => return None,
        };
        let min = self.get_or("delayed-retry-min", Some(DEFAULT_RETRY_MIN_MS.into()))?.clone();
        Some(Retry {
            kind,
            min: millis(&min)?,
            max: millis(self.get_or("delayed-retry-max", Some(min))?)?,
            multiplier: self.get("delayed-retry-multiplier").and_then(Value::as_f64),
        })
    }

    fn deduplication(&mut self) -> Option<Deduplication> {
        self.get("message-deduplication")?.as_bool().filter(|&enabled| enabled)?;
        Some(Deduplication {
            key: match self.get_or("deduplication-key", Some("header".into()))?.as_str() {
                Some("message-id") => DeduplicationKey::MessageId,
                _ => DeduplicationKey::Header,
            },
            ttl: self.get("cache-ttl").and_then(millis),
            max_keys: self.get("cache-size").and_then(unsigned),
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value as Json, json};

    use super::*;

    fn resolve(layers: [Json; 3]) -> (QueueSettings, Vec<(&'static str, Source)>) {
        let [arguments, policy, operator] = layers.map(|json| Table::from_json(&json).unwrap());
        let spec = QueueSpec { arguments, ..QueueSpec::new("q") }.validated("/", QueueType::Classic).unwrap();
        let sources = QueueSettings::explain(&spec, &policy, &operator).into_iter().map(|s| (s.key, s.source));
        (QueueSettings::resolve(&spec, &policy, &operator), sources.collect())
    }

    fn from_arguments(arguments: Json) -> QueueSettings {
        resolve([arguments, json!({}), json!({})]).0
    }

    #[test]
    fn the_lowest_limit_wins_and_otherwise_the_argument_key_by_key() {
        let (settings, sources) = resolve([
            json!({"x-max-length": 6, "x-dead-letter-exchange": "mine", "x-delivery-limit": -1}),
            json!({"max-length": 4, "dead-letter-exchange": "x", "dead-letter-routing-key": "k", "delivery-limit": 9}),
            json!({"max-length": 8, "delivery-limit": 3}),
        ]);
        let dead_letter = Some(DeadLetter { exchange: "mine".into(), routing_key: Some("k".into()) });
        let limits = QueueSettings { max_length: Some(4), delivery_limit: Some(3), ..QueueSettings::default() };
        assert_eq!(settings, QueueSettings { dead_letter, ..limits });
        let expected = [
            ("max-length", Source::Policy),
            ("overflow", Source::Default),
            ("dead-letter-exchange", Source::Argument),
            ("dead-letter-routing-key", Source::Policy),
            ("delivery-limit", Source::OperatorPolicy),
        ];
        assert_eq!(sources, expected);
    }

    #[test]
    fn quorums_default_delivery_limit_needs_a_dead_letter_exchange() {
        let limits = [
            json!({"x-queue-type": "quorum"}),
            json!({"x-queue-type": "quorum", "x-dead-letter-exchange": ""}),
            json!({"x-queue-type": "quorum", "x-dead-letter-exchange": "", "x-delivery-limit": -1}),
            json!({"x-dead-letter-exchange": ""}),
        ];
        assert_eq!(limits.map(|arguments| from_arguments(arguments).delivery_limit), [None, Some(20), None, None]);
    }

    #[test]
    fn on_a_quorum_queue_refusing_wins_between_argument_and_policy() {
        let overflow = |queue_type: &str, [argument, policy, operator]: [Option<&str>; 3]| {
            let layer = |key: &str, value: Option<&str>| value.map_or(json!({}), |value| json!({key: value}));
            let mut arguments = layer("x-overflow", argument);
            arguments["x-queue-type"] = queue_type.into();
            resolve([arguments, layer("overflow", policy), layer("overflow", operator)]).0.overflow
        };
        let (drop, refuse) = (Some("drop-head"), Some("reject-publish"));
        assert_eq!(overflow("quorum", [drop, refuse, None]), Overflow::RejectPublish);
        assert_eq!(overflow("quorum", [refuse, drop, drop]), Overflow::RejectPublish);
        assert_eq!(overflow("quorum", [None, refuse, drop]), Overflow::DropHead);
        assert_eq!(overflow("classic", [drop, refuse, None]), Overflow::DropHead);
    }

    #[test]
    fn at_least_once_comes_from_an_argument_or_a_policy() {
        let arguments = json!({"x-queue-type": "quorum", "x-dead-letter-exchange": ""});
        assert!(!from_arguments(arguments.clone()).at_least_once);
        assert!(resolve([arguments, json!({"dead-letter-strategy": "at-least-once"}), json!({})]).0.at_least_once);
    }

    #[test]
    fn retry_waits_grow_up_to_the_cap() {
        let fixed = from_arguments(json!({"x-delayed-retry-type": "all", "x-delayed-retry-min": 300})).retry.unwrap();
        let linear = Retry { max: Duration::from_secs(5), ..fixed };
        let exponential = Retry { multiplier: Some(3.0), ..linear };
        let waits = |retry: Retry| [1, 2, 3, u32::MAX].map(|count| retry.wait(count).as_millis());
        assert_eq!(waits(fixed), [300; 4]);
        assert_eq!(waits(linear), [300, 600, 900, 5000]);
        assert_eq!(waits(exponential), [300, 900, 2700, 5000]);
    }

    #[test]
    fn deduplication_keeps_every_key_by_default() {
        let settings = from_arguments(json!({"x-message-deduplication": true}));
        let expected = Deduplication { key: DeduplicationKey::Header, ttl: None, max_keys: None };
        assert_eq!(settings.deduplication, Some(expected));
        assert_eq!(from_arguments(json!({"x-message-deduplication": false, "x-cache-ttl": 5})).deduplication, None);
    }
}
