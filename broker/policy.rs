//! Policies: settings for the queues and exchanges whose names match a pattern.

use std::cmp::Reverse;
use std::str::FromStr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::access::Pattern;
use crate::queue::keys::keys_foreign_to;
use crate::queue::settings::{QueueSettings, Setting};
use crate::queue::spec::{QueueSpec, QueueType, UNDELIVERABLE};
use crate::wire::{Table, Value};

/// An operator policy caps what users' policies and arguments ask for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum PolicyKind {
    User,
    Operator,
}

impl PolicyKind {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::User => "policy",
            Self::Operator => "operator policy",
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum ApplyTo {
    #[default]
    All,
    Exchanges,
    Queues,
    ClassicQueues,
    QuorumQueues,
    /// Kept for the sake of imports. There are no streams for it to match.
    Streams,
}

impl ApplyTo {
    const EACH: [Self; 6] =
        [Self::All, Self::Exchanges, Self::Queues, Self::ClassicQueues, Self::QuorumQueues, Self::Streams];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::All => "all",
            Self::Exchanges => "exchanges",
            Self::Queues => "queues",
            Self::ClassicQueues => "classic_queues",
            Self::QuorumQueues => "quorum_queues",
            Self::Streams => "streams",
        }
    }

    pub fn covers(self, queue_type: QueueType) -> bool {
        match queue_type {
            QueueType::Classic => matches!(self, Self::All | Self::Queues | Self::ClassicQueues),
            QueueType::Quorum => matches!(self, Self::All | Self::Queues | Self::QuorumQueues),
        }
    }
}

impl FromStr for ApplyTo {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let refusal = || format!("apply-to '{text}' is not one of {}", Self::EACH.map(Self::as_str).join(", "));
        Self::EACH.into_iter().find(|one| one.as_str() == text).ok_or_else(refusal)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Policy {
    pub kind: PolicyKind,
    pub name: String,
    pub pattern: Pattern,
    pub apply_to: ApplyTo,
    pub priority: i64,
    pub definition: Table,
    /// It was stored by Leveret 0.1.0, whose JSON lacks this field, and keeps the effect that it had there: it is never
    /// passed over for one of its keys, and never applies to [`UNDELIVERABLE`].
    #[serde(default = "stored_without_the_field")]
    pub legacy: bool,
}

fn stored_without_the_field() -> bool {
    true
}

const DEAD_LETTER_EXCHANGE: &str = "dead-letter-exchange";

impl Policy {
    /// Whether its pattern and `apply-to` pick this queue. It may still be [passed over](Policy::obstacle).
    pub fn picks(&self, name: &str, queue_type: QueueType) -> bool {
        self.apply_to.covers(queue_type)
            && if name == UNDELIVERABLE { !self.legacy && self.spells_out(name) } else { self.pattern.is_match(name) }
    }

    /// Whether the pattern is just `name`, with or without anchors and escaped dots.
    fn spells_out(&self, name: &str) -> bool {
        let pattern = self.pattern.as_str();
        let pattern = pattern.strip_prefix('^').unwrap_or(pattern);
        pattern.strip_suffix('$').unwrap_or(pattern).replace(r"\.", ".") == name
    }

    /// The key for which the whole policy is passed over on a queue that it picks, if it has one.
    /// `dead_letters` says that the queue has a dead-letter exchange from elsewhere.
    pub fn obstacle(&self, name: &str, queue_type: QueueType, dead_letters: bool) -> Option<&'static str> {
        if self.legacy {
            return None;
        }
        let names_exchange = self.definition.get(DEAD_LETTER_EXCHANGE).is_some();
        if name == UNDELIVERABLE {
            // What this queue refused or could not dead-letter would be sent back to it, without end.
            let refuses = self.definition.get("overflow").is_some_and(|value| value.as_str() != Some("drop-head"));
            if names_exchange || refuses {
                return Some(if refuses { "overflow" } else { DEAD_LETTER_EXCHANGE });
            }
        }
        // Classic queues have a delivery limit here, but a policy meant for quorum queues must not delete from them.
        let takes_limit = self.apply_to == ApplyTo::ClassicQueues || dead_letters || names_exchange;
        keys_foreign_to(&self.definition, queue_type).find(|key| !(*key == "delivery-limit" && takes_limit))
    }
}

/// A policy that would apply to a queue, were it not for one of its keys.
#[derive(Clone, Debug, PartialEq)]
pub struct PassedOver {
    pub policy: Arc<Policy>,
    pub key: &'static str,
}

/// The policies in force on one queue.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Applied {
    pub policy: Option<Arc<Policy>>,
    pub operator: Option<Arc<Policy>>,
    /// Those that outrank the ones in force.
    pub passed_over: Vec<PassedOver>,
}

impl Applied {
    pub fn settings(&self, queue: &QueueSpec) -> QueueSettings {
        QueueSettings::resolve(queue, definition(&self.policy), definition(&self.operator))
    }

    /// Each of the queue's settings with its source.
    pub fn explain(&self, queue: &QueueSpec) -> Vec<Setting> {
        QueueSettings::explain(queue, definition(&self.policy), definition(&self.operator))
    }

    /// Both definitions as one. The lower of two limits wins, and otherwise the operator's value.
    pub fn definition(&self) -> Table {
        let mut merged = definition(&self.policy).clone();
        for (key, value) in self.operator.iter().flat_map(|operator| operator.definition.iter()) {
            let limit = |value: &Value| value.as_i64().filter(|limit| *limit >= 0);
            let own = merged.get(key).and_then(limit);
            if own.is_none_or(|own| limit(value).is_some_and(|theirs| theirs < own)) {
                merged.insert(key, value.clone());
            }
        }
        merged.sorted()
    }
}

fn definition(policy: &Option<Arc<Policy>>) -> &Table {
    static NONE: Table = Table::new();
    policy.as_ref().map_or(&NONE, |policy| &policy.definition)
}

/// One vhost's policies of both kinds, best first: by priority, and among equals by name.
#[derive(Clone, Debug, Default)]
pub struct Policies(Vec<Arc<Policy>>);

impl Policies {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Matches patterns, so it is not to be called under a lock.
    pub fn for_queue(&self, queue: &QueueSpec) -> Applied {
        let (name, queue_type, mut passed_over) = (&*queue.name, queue.queue_type(), Vec::new());
        let mut best = |kind, dead_letters| {
            for policy in self.of_kind(kind).filter(|policy| policy.picks(name, queue_type)) {
                match policy.obstacle(name, queue_type, dead_letters) {
                    Some(key) => passed_over.push(PassedOver { policy: policy.clone(), key }),
                    None => return Some(policy.clone()),
                }
            }
            None
        };
        let by_argument = queue.arguments.get("x-dead-letter-exchange").is_some();
        let policy = best(PolicyKind::User, by_argument);
        let operator =
            best(PolicyKind::Operator, by_argument || definition(&policy).get(DEAD_LETTER_EXCHANGE).is_some());
        Applied { policy, operator, passed_over }
    }

    /// Matches patterns, so it is not to be called under a lock. The default exchange has no policy.
    pub fn for_exchange(&self, name: &str) -> Option<Arc<Policy>> {
        let covering =
            self.of_kind(PolicyKind::User).filter(|one| matches!(one.apply_to, ApplyTo::All | ApplyTo::Exchanges));
        covering.filter(|_| !name.is_empty()).find(|policy| policy.pattern.is_match(name)).cloned()
    }

    pub fn of_kind(&self, kind: PolicyKind) -> impl Iterator<Item = &Arc<Policy>> {
        self.0.iter().filter(move |policy| policy.kind == kind)
    }

    /// Replaces any policy of the same kind and name. Returns the policy as it is kept, and whether it is new.
    ///
    /// Setting a policy to what it already is changes nothing, so that provisioning which runs at every start does not
    /// alter the effect of a [legacy](Policy::legacy) one.
    pub fn put(&mut self, policy: Policy) -> (Arc<Policy>, bool) {
        let replaced = self.remove(policy.kind, &policy.name);
        let is_new = replaced.is_none();
        let same = replaced.filter(|old| **old == Policy { legacy: old.legacy, ..policy.clone() });
        let policy = same.unwrap_or_else(|| Arc::new(policy));
        let rank = (Reverse(policy.priority), &policy.name);
        let place = self.0.partition_point(|other| (Reverse(other.priority), &other.name) < rank);
        self.0.insert(place, policy.clone());
        (policy, is_new)
    }

    pub fn remove(&mut self, kind: PolicyKind, name: &str) -> Option<Arc<Policy>> {
        let place = self.0.iter().position(|policy| policy.kind == kind && policy.name == name)?;
        Some(self.0.remove(place))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value as Json, json};

    use super::*;

    fn defining(definition: &Json, policy: Policy) -> Policy {
        Policy { definition: Table::from_json(definition).unwrap(), ..policy }
    }

    /// The names of the policy and the operator policy that apply to a queue.
    fn names(policies: &Policies, queue: &str, arguments: Json) -> [String; 2] {
        let spec = QueueSpec { arguments: Table::from_json(&arguments).unwrap(), ..QueueSpec::new(queue) };
        let Applied { policy, operator, .. } = policies.for_queue(&spec);
        [policy, operator].map(|found| found.map(|policy| policy.name.clone()).unwrap_or_default())
    }

    fn policy(kind: PolicyKind, name: &str, pattern: &str, apply_to: ApplyTo, priority: i64) -> Policy {
        let pattern = Pattern::new(pattern).unwrap();
        Policy { kind, name: name.into(), pattern, apply_to, priority, definition: Table::new(), legacy: false }
    }

    #[test]
    fn the_best_policy_of_each_kind_that_covers_the_target_applies() {
        let mut policies = Policies::default();
        policies.put(policy(PolicyKind::User, "low", "", ApplyTo::All, 1));
        policies.put(policy(PolicyKind::User, "high", "^(?!tmp)", ApplyTo::Queues, 2));
        policies.put(policy(PolicyKind::User, "quorum", "", ApplyTo::QuorumQueues, 9));
        policies.put(policy(PolicyKind::Operator, "low", "jobs", ApplyTo::All, -1));
        assert_eq!(names(&policies, "jobs", json!({})), ["high", "low"]);
        assert_eq!(names(&policies, "tmp", json!({})), ["low", ""]);
        assert_eq!(names(&policies, "tmp", json!({"x-queue-type": "quorum"})), ["quorum", ""]);
        assert_eq!(policies.for_exchange("jobs").unwrap().name, "low");
        assert_eq!(policies.for_exchange(""), None);
    }

    #[test]
    fn a_policy_with_a_key_that_the_type_lacks_is_passed_over() {
        let (classic, quorum) = (json!({}), json!({"x-queue-type": "quorum"}));
        for (definition, apply_to, arguments, expected) in [
            (json!({"max-age": "1D", "max-length-bytes": 1}), ApplyTo::All, &classic, "low"),
            (json!({"max-age": "1D"}), ApplyTo::All, &quorum, "low"),
            (json!({"ha-mode": "all"}), ApplyTo::All, &quorum, "low"),
            (json!({"ha-mode": "all"}), ApplyTo::All, &classic, "high"),
            (json!({"delivery-limit": 1}), ApplyTo::Queues, &quorum, "high"),
            (json!({"delivery-limit": 1}), ApplyTo::Queues, &classic, "low"),
            (json!({"delivery-limit": 1}), ApplyTo::ClassicQueues, &classic, "high"),
            (json!({"delivery-limit": 1}), ApplyTo::Queues, &json!({"x-dead-letter-exchange": ""}), "high"),
            (json!({"delivery-limit": 1, "dead-letter-exchange": ""}), ApplyTo::Queues, &classic, "high"),
            (json!({"delivery-limit": 1, "target-group-size": 3}), ApplyTo::ClassicQueues, &classic, "low"),
        ] {
            let mut policies = Policies::default();
            policies.put(policy(PolicyKind::User, "low", "", ApplyTo::All, 0));
            policies.put(defining(&definition, policy(PolicyKind::User, "high", "", apply_to, 1)));
            assert_eq!(names(&policies, "q", arguments.clone())[0], expected, "{definition} on {arguments}");
        }
    }

    #[test]
    fn an_operators_delivery_limit_reaches_a_classic_queue_that_a_policy_gives_a_dead_letter_exchange() {
        let mut policies = Policies::default();
        policies.put(defining(&json!({"delivery-limit": 1}), policy(PolicyKind::Operator, "cap", "", ApplyTo::All, 0)));
        policies.put(defining(
            &json!({"dead-letter-exchange": ""}),
            policy(PolicyKind::User, "dlx", "^a", ApplyTo::All, 0),
        ));
        assert_eq!(names(&policies, "a", json!({})), ["dlx", "cap"]);
        assert_eq!(names(&policies, "b", json!({})), ["", ""]);
    }

    #[test]
    fn only_a_policy_that_spells_out_its_name_applies_to_the_undeliverable_queue() {
        let cap = json!({"max-length": 1});
        for (pattern, definition, applies) in [
            (r"^leveret\.undeliverable$", &cap, true),
            ("leveret.undeliverable", &cap, true),
            ("^leveret", &cap, false),
            (".*", &cap, false),
            ("leveret.undeliverable", &json!({"max-length": 1, "overflow": "reject-publish"}), false),
            ("leveret.undeliverable", &json!({"dead-letter-exchange": "x"}), false),
        ] {
            let mut policies = Policies::default();
            policies.put(defining(definition, policy(PolicyKind::User, "p", pattern, ApplyTo::All, 0)));
            assert_eq!(names(&policies, UNDELIVERABLE, json!({}))[0] == "p", applies, "{pattern} {definition}");
        }
    }

    #[test]
    fn a_policy_replaces_its_namesake_and_takes_its_new_rank() {
        let mut policies = Policies::default();
        for (name, priority) in [("a", 5), ("c", 3), ("b", 3), ("a", 0)] {
            policies.put(policy(PolicyKind::User, name, "", ApplyTo::All, priority));
        }
        assert_eq!(policies.of_kind(PolicyKind::User).map(|one| &one.name).collect::<Vec<_>>(), ["b", "c", "a"]);
    }
}
