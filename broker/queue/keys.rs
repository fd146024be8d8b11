//! Every key that a queue argument or a policy may set: where it is allowed and what values it takes.

use self::Takes::{Anything, AtLeast, Bool, Factor, Millis, Name, OneOf, Priority, Version};
use super::queue_type::QueueType;
use crate::error::ValueProblem;
use crate::wire::{MAX_SHORT_STRING, Table, Value};

/// The longest TTL or expiry that RabbitMQ takes: ten years.
pub const MAX_TTL_MS: u64 = 315_360_000_000;

/// Which values a key takes.
#[derive(Debug, Clone, Copy)]
enum Takes {
    Anything,
    Bool,
    /// An integer of any width, no less than this.
    AtLeast(i64),
    /// Like `AtLeast`, and as an argument no more than [`MAX_TTL_MS`].
    Millis(i64),
    Priority,
    Version,
    /// A number no less than 1.
    Factor,
    /// An exchange name or routing key.
    Name,
    OneOf(&'static [&'static str]),
}

#[derive(Debug)]
pub(super) struct Key {
    /// As a policy spells it. The argument has `x-` in front.
    pub name: &'static str,
    takes: Takes,
    flags: u16,
}

/// An argument of classic queues.
const CLASSIC: u16 = 1;
/// An argument of quorum queues.
const QUORUM: u16 = 1 << 1;
const ARGUMENT: u16 = CLASSIC | QUORUM;
const POLICY: u16 = 1 << 2;
/// In an operator policy as well as an ordinary one.
const OPERATOR: u16 = 1 << 3 | POLICY;
/// The lowest of argument, policy and operator policy wins.
const LOWEST: u16 = 1 << 4;
/// RabbitMQ takes any value as an argument. One that makes no sense has no effect.
const UNCHECKED: u16 = 1 << 5;
/// A redeclaration may differ in it.
const UNCOMPARED: u16 = 1 << 6;
/// Never a queue argument, so `x-` and this name is a client's own business.
const POLICY_ONLY: u16 = 1 << 7 | POLICY;
/// A policy with this key is passed over for classic queues, as in RabbitMQ.
const SKIPS_CLASSIC: u16 = 1 << 8;
/// Likewise for quorum queues.
const SKIPS_QUORUM: u16 = 1 << 9;
const STREAM_POLICY: u16 = POLICY | SKIPS_CLASSIC | SKIPS_QUORUM;

const fn key(name: &'static str, takes: Takes, flags: u16) -> Key {
    Key { name, takes, flags }
}

const OVERFLOWS: Takes = OneOf(&["drop-head", "reject-publish", "reject-publish-dlx"]);
const RETRY_TYPES: Takes = OneOf(&["disabled", "all", "failed", "returned"]);
const LOCATORS: Takes = OneOf(&["client-local", "balanced", "random", "least-leaders", "min-masters"]);

pub(super) const KEYS: &[Key] = &[
    key("message-ttl", Millis(0), ARGUMENT | OPERATOR | LOWEST),
    key("expires", Millis(1), ARGUMENT | OPERATOR | LOWEST),
    key("max-length", AtLeast(0), ARGUMENT | OPERATOR | LOWEST),
    key("max-length-bytes", AtLeast(0), ARGUMENT | OPERATOR | LOWEST),
    key("overflow", OVERFLOWS, ARGUMENT | OPERATOR),
    key("dead-letter-exchange", Name, ARGUMENT | POLICY),
    key("dead-letter-routing-key", Name, ARGUMENT | POLICY),
    key("dead-letter-strategy", OneOf(&["at-most-once", "at-least-once"]), QUORUM | POLICY | SKIPS_CLASSIC),
    key("max-priority", Priority, CLASSIC),
    key("queue-mode", OneOf(&["default", "lazy"]), CLASSIC | POLICY | SKIPS_QUORUM),
    key("single-active-consumer", Bool, ARGUMENT),
    key("delivery-limit", AtLeast(i64::MIN), ARGUMENT | OPERATOR | LOWEST | UNCHECKED | SKIPS_CLASSIC),
    key("consumer-timeout", AtLeast(1), ARGUMENT | POLICY | LOWEST | UNCHECKED | UNCOMPARED),
    key("delayed-retry-type", RETRY_TYPES, ARGUMENT | POLICY),
    key("delayed-retry-min", Millis(0), ARGUMENT | POLICY),
    key("delayed-retry-max", Millis(0), ARGUMENT | POLICY),
    key("delayed-retry-multiplier", Factor, ARGUMENT | POLICY),
    key("message-deduplication", Bool, ARGUMENT | POLICY),
    key("deduplication-key", OneOf(&["header", "message-id"]), ARGUMENT | POLICY),
    key("cache-ttl", Millis(1), ARGUMENT | POLICY),
    key("cache-size", AtLeast(1), ARGUMENT | POLICY),
    // Exchanges read this one.
    key("alternate-exchange", Name, POLICY_ONLY),
    // The rest tune RabbitMQ's storage and clustering. They are accepted so that its clients and definitions work.
    key("queue-version", Version, CLASSIC | OPERATOR),
    key("queue-leader-locator", LOCATORS, ARGUMENT | POLICY),
    key("queue-master-locator", LOCATORS, ARGUMENT | POLICY | UNCHECKED | SKIPS_QUORUM),
    key("max-in-memory-length", AtLeast(0), QUORUM | OPERATOR | SKIPS_CLASSIC),
    key("max-in-memory-bytes", AtLeast(0), QUORUM | OPERATOR | SKIPS_CLASSIC),
    key("quorum-initial-group-size", AtLeast(1), QUORUM),
    key("quorum-target-group-size", AtLeast(1), QUORUM),
    key("target-group-size", AtLeast(1), POLICY_ONLY | OPERATOR | SKIPS_CLASSIC),
    key("ha-mode", OneOf(&["all", "exactly", "nodes"]), POLICY_ONLY | OPERATOR | SKIPS_QUORUM),
    key("ha-params", Anything, POLICY_ONLY | OPERATOR | SKIPS_QUORUM),
    key("ha-sync-mode", OneOf(&["manual", "automatic"]), POLICY_ONLY | OPERATOR | SKIPS_QUORUM),
    key("ha-sync-batch-size", AtLeast(1), POLICY_ONLY),
    key("ha-promote-on-shutdown", OneOf(&["always", "when-synced"]), POLICY_ONLY | SKIPS_QUORUM),
    key("ha-promote-on-failure", OneOf(&["always", "when-synced"]), POLICY_ONLY | SKIPS_QUORUM),
    // Arguments of streams alone, which a policy may still name.
    key("max-age", Anything, STREAM_POLICY),
    key("stream-max-segment-size-bytes", AtLeast(0), STREAM_POLICY),
    key("stream-filter-size-bytes", AtLeast(0), POLICY),
    key("initial-cluster-size", AtLeast(0), STREAM_POLICY),
];

impl Takes {
    fn check(self, value: &Value) -> Result<(), ValueProblem> {
        let wrong_type = || ValueProblem::WrongType(value.type_name());
        let integer = || value.as_i64().ok_or(ValueProblem::NotInteger(value.type_name()));
        match self {
            Anything => Ok(()),
            Bool => value.as_bool().map(drop).ok_or_else(wrong_type),
            AtLeast(least) | Millis(least) => match integer()? {
                n if n >= least => Ok(()),
                0 => Err(ValueProblem::Zero),
                n => Err(ValueProblem::Negative(n)),
            },
            Priority => match integer()? {
                n @ 256.. => Err(ValueProblem::PriorityTooHigh(n)),
                _ => AtLeast(0).check(value),
            },
            Version => match integer()? {
                1 | 2 => Ok(()),
                n => Err(ValueProblem::UnknownVersion(n)),
            },
            Factor => match value.as_f64().ok_or_else(wrong_type)? {
                n if n >= 1.0 && n.is_finite() => Ok(()),
                n => Err(ValueProblem::FactorTooSmall(n.to_string())),
            },
            Name => match value.as_str().ok_or_else(wrong_type)?.len() {
                0..=MAX_SHORT_STRING => Ok(()),
                _ => Err(ValueProblem::TooLong),
            },
            OneOf(expected) => match value.as_str().ok_or_else(wrong_type)? {
                word if expected.contains(&word) => Ok(()),
                word => Err(ValueProblem::UnknownWord { found: word.into(), expected }),
            },
        }
    }

    fn expected(self) -> String {
        match self {
            Anything => "any value".into(),
            Bool => "true or false".into(),
            AtLeast(i64::MIN) => "an integer".into(),
            AtLeast(least) => format!("an integer of at least {least}"),
            Millis(least) => format!("a whole number of milliseconds, at least {least}"),
            Priority => "an integer from 0 to 255".into(),
            Version => "1 or 2".into(),
            Factor => "a number of at least 1".into(),
            Name => format!("a string of at most {MAX_SHORT_STRING} bytes"),
            OneOf(words) => format!("one of {}", words.join(", ")),
        }
    }
}

impl Key {
    pub fn named(name: &[u8]) -> Option<&'static Self> {
        KEYS.iter().find(|key| key.name.as_bytes() == name)
    }

    /// The key that an argument such as `x-max-length` sets.
    pub fn of_argument(argument: &[u8]) -> Option<&'static Self> {
        Self::named(argument.strip_prefix(b"x-")?).filter(|key| !key.is(POLICY_ONLY))
    }

    fn is(&self, flags: u16) -> bool {
        self.flags & flags == flags
    }

    pub fn is_argument_of(&self, queue_type: QueueType) -> bool {
        self.is(if queue_type == QueueType::Quorum { QUORUM } else { CLASSIC })
    }

    pub fn is_compared(&self) -> bool {
        !self.is(UNCOMPARED)
    }

    pub fn lowest_wins(&self) -> bool {
        self.is(LOWEST)
    }

    pub fn accepts(&self, value: &Value) -> bool {
        self.takes.check(value).is_ok()
    }

    pub fn check_argument(&self, value: &Value) -> Result<(), ValueProblem> {
        match (self.takes, value.as_i64()) {
            _ if self.is(UNCHECKED) => Ok(()),
            (Millis(_), Some(n)) if n > MAX_TTL_MS as i64 => Err(ValueProblem::TooManyMillis(n)),
            _ => self.takes.check(value),
        }
    }
}

/// The keys in a policy's definition for which RabbitMQ passes over the whole policy on queues of this type.
pub fn keys_foreign_to(definition: &Table, queue_type: QueueType) -> impl Iterator<Item = &'static str> {
    let flag = if queue_type == QueueType::Quorum { SKIPS_QUORUM } else { SKIPS_CLASSIC };
    definition.iter().filter_map(|(name, _)| Key::named(name)).filter(move |key| key.is(flag)).map(|key| key.name)
}

/// Why a policy's definition is refused. Values are shown as JSON.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum PolicyError {
    #[error("no policy provided")]
    Empty,
    #[error("{value} is not a valid {key}: expected {expected}")]
    InvalidValue { key: &'static str, value: String, expected: String },
    #[error("[{{<<\"{key}\">>,{value}}}] are not recognised {kind} settings")]
    UnknownKey { key: String, value: String, kind: &'static str },
}

/// Checks the definition of a policy, or with `operator` of an operator policy.
pub fn validate_policy(definition: &Table, operator: bool) -> Result<(), PolicyError> {
    if definition.is_empty() {
        return Err(PolicyError::Empty);
    }
    let (needed, kind) = if operator { (OPERATOR, "operator policy") } else { (POLICY, "policy") };
    for (name, value) in definition.iter() {
        let shown = || value.to_json().to_string();
        return Err(match Key::named(name).filter(|key| key.is(needed)) {
            Some(key) if key.accepts(value) => continue,
            Some(key) => PolicyError::InvalidValue { key: key.name, value: shown(), expected: key.takes.expected() },
            None => PolicyError::UnknownKey { key: String::from_utf8_lossy(name).into(), value: shown(), kind },
        });
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn policies_take_only_their_own_keys_and_valid_values() {
        for (definition, as_policy, as_operator_policy) in [
            (json!({"max-length": 1, "delivery-limit": -1}), true, true),
            (json!({"ha-mode": "exactly", "ha-params": 2, "ha-sync-mode": "automatic"}), true, true),
            (json!({"dead-letter-exchange": ""}), true, false),
            (json!({"alternate-exchange": "spare"}), true, false),
            (json!({"max-priority": 5}), false, false),
            (json!({"max-lenght": 1}), false, false),
            (json!({"max-length": -1}), false, false),
            (json!({"delivery-limit": "5"}), false, false),
            (json!({}), false, false),
        ] {
            let table = Table::from_json(&definition).unwrap();
            let accepted = [false, true].map(|operator| validate_policy(&table, operator).is_ok());
            assert_eq!(accepted, [as_policy, as_operator_policy], "{definition}");
        }
    }
}
