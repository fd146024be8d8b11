//! Policies: settings for the queues and exchanges whose names match a pattern.

use std::cmp::Reverse;
use std::str::FromStr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::access::Pattern;
use crate::wire::{Table, Value};

/// An operator policy caps what users' policies and arguments ask for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    ClassicQueue,
    QuorumQueue,
    Exchange,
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

    fn covers(self, target: Target) -> bool {
        match target {
            Target::ClassicQueue => matches!(self, Self::All | Self::Queues | Self::ClassicQueues),
            Target::QuorumQueue => matches!(self, Self::All | Self::Queues | Self::QuorumQueues),
            Target::Exchange => matches!(self, Self::All | Self::Exchanges),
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
}

/// The policies in force on one queue or exchange.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Applied {
    pub policy: Option<Arc<Policy>>,
    pub operator: Option<Arc<Policy>>,
}

impl Applied {
    /// Both definitions as one. The lower of two limits wins, and otherwise the operator's value.
    pub fn definition(&self) -> Table {
        let mut merged = self.policy.as_ref().map(|policy| policy.definition.clone()).unwrap_or_default();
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

/// One vhost's policies of both kinds, best first: by priority, and among equals by name.
#[derive(Clone, Debug, Default)]
pub struct Policies(Vec<Arc<Policy>>);

impl Policies {
    pub fn matching(&self, name: &str, target: Target) -> Applied {
        let best = |kind| self.of_kind(kind).find(|one| one.apply_to.covers(target) && one.pattern.is_match(name));
        match target {
            Target::Exchange if name.is_empty() => Applied::default(),
            Target::Exchange => Applied { policy: best(PolicyKind::User).cloned(), operator: None },
            _ => Applied { policy: best(PolicyKind::User).cloned(), operator: best(PolicyKind::Operator).cloned() },
        }
    }

    pub fn of_kind(&self, kind: PolicyKind) -> impl Iterator<Item = &Arc<Policy>> {
        self.0.iter().filter(move |policy| policy.kind == kind)
    }

    /// Returns the policy of the same kind and name that this one replaces.
    pub fn put(&mut self, policy: Policy) -> Option<Arc<Policy>> {
        let replaced = self.remove(policy.kind, &policy.name);
        let rank = (Reverse(policy.priority), &policy.name);
        let place = self.0.partition_point(|other| (Reverse(other.priority), &other.name) < rank);
        self.0.insert(place, Arc::new(policy));
        replaced
    }

    pub fn remove(&mut self, kind: PolicyKind, name: &str) -> Option<Arc<Policy>> {
        let place = self.0.iter().position(|policy| policy.kind == kind && policy.name == name)?;
        Some(self.0.remove(place))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn policy(kind: PolicyKind, name: &str, pattern: &str, apply_to: ApplyTo, priority: i64) -> Policy {
        let pattern = Pattern::new(pattern).unwrap();
        Policy { kind, name: name.into(), pattern, apply_to, priority, definition: Table::new() }
    }

    #[test]
    fn the_best_policy_of_each_kind_that_covers_the_target_applies() {
        let mut policies = Policies::default();
        policies.put(policy(PolicyKind::User, "low", "", ApplyTo::All, 1));
        policies.put(policy(PolicyKind::User, "high", "^(?!tmp)", ApplyTo::Queues, 2));
        policies.put(policy(PolicyKind::User, "quorum", "", ApplyTo::QuorumQueues, 9));
        policies.put(policy(PolicyKind::Operator, "low", "jobs", ApplyTo::All, -1));
        let names = |name, target| {
            let Applied { policy, operator } = policies.matching(name, target);
            [policy, operator].map(|found| found.map(|policy| policy.name.clone()).unwrap_or_default())
        };
        assert_eq!(names("jobs", Target::ClassicQueue), ["high", "low"]);
        assert_eq!(names("tmp", Target::ClassicQueue), ["low", ""]);
        assert_eq!(names("tmp", Target::QuorumQueue), ["quorum", ""]);
        assert_eq!(names("jobs", Target::Exchange), ["low", ""]);
        assert_eq!(names("", Target::Exchange), ["", ""]);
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
