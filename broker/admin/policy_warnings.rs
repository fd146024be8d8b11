//! Telling an operator where a policy will not do what it says.

use std::collections::{BTreeMap, HashSet};

use crate::policy::{Applied, ApplyTo, PassedOver, Policy, PolicyKind};
use crate::queue::keys::keys_foreign_to;
use crate::queue::settings::Source;
use crate::queue::spec::{QueueSpec, QueueType, UNDELIVERABLE};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Effect {
    PassedOver,
    /// The queue's own argument wins.
    Overridden,
}

/// Gathers what happens to some of one vhost's policies, queue by queue, into one line for each policy and cause.
pub(super) struct PolicyWarnings {
    vhost: String,
    /// The policies that were just set. Nothing is said of others, except on [new queues](Self::consider_new).
    subjects: HashSet<(PolicyKind, String)>,
    /// By policy, effect and key: the first queue by name, and how many there are.
    found: BTreeMap<(String, Effect, &'static str), (String, u64)>,
    /// The policies that no queue can ever take, each with a key that says why.
    for_streams: Vec<(String, &'static str)>,
}

fn label(policy: &Policy) -> String {
    format!("{} '{}'", policy.kind.as_str(), policy.name)
}

/// Why a policy with this key is passed over on a queue, and what to do about it.
pub(super) fn passing_over(key: &str, queue: &str) -> String {
    match key {
        "overflow" | "dead-letter-exchange" if queue == UNDELIVERABLE => {
            format!("{UNDELIVERABLE} can only drop its oldest messages, so remove {key}")
        }
        "delivery-limit" => {
            "delivery-limit reaches a classic queue only with a dead-letter exchange, or if the policy \
                             applies to classic_queues"
                .into()
        }
        _ => format!("{key} is for another type of queue"),
    }
}

impl PolicyWarnings {
    pub fn about<'p>(vhost: &str, policies: impl IntoIterator<Item = &'p Policy>) -> Self {
        let (subjects, found, for_streams) = Default::default();
        let mut warnings = Self { vhost: vhost.into(), subjects, found, for_streams };
        for policy in policies {
            warnings.subjects.insert((policy.kind, policy.name.clone()));
            let foreign_to_both = keys_foreign_to(&policy.definition, QueueType::Classic)
                .find(|key| keys_foreign_to(&policy.definition, QueueType::Quorum).any(|other| other == *key));
            if let Some(key) =
                foreign_to_both.filter(|_| !matches!(policy.apply_to, ApplyTo::Exchanges | ApplyTo::Streams))
            {
                warnings.for_streams.push((label(policy), key));
            }
        }
        warnings
    }

    fn is_subject(&self, policy: &Policy) -> bool {
        self.subjects.contains(&(policy.kind, policy.name.clone()))
    }

    pub fn consider(&mut self, queue: &QueueSpec, applied: &Applied) {
        for PassedOver { policy, key } in &applied.passed_over {
            if self.is_subject(policy) {
                self.note(policy, Effect::PassedOver, key, queue);
            }
        }
        for policy in applied.policy.iter().chain(&applied.operator) {
            if !self.is_subject(policy) {
                continue;
            }
            for setting in applied.explain(queue).into_iter().filter(|setting| setting.source == Source::Argument) {
                // An operator policy is a cap, so an argument below it is as intended.
                let is_cap = policy.kind == PolicyKind::Operator && setting.value.as_i64().is_some();
                if !is_cap && policy.definition.get(setting.key).is_some_and(|value| !value.equivalent(&setting.value))
                {
                    self.note(policy, Effect::Overridden, setting.key, queue);
                }
            }
        }
    }

    /// For a queue that is about to be made, on which a policy of any age may be passed over.
    pub fn consider_new(&mut self, queue: &QueueSpec, applied: &Applied) {
        self.consider(queue, applied);
        for PassedOver { policy, key } in &applied.passed_over {
            if !self.is_subject(policy) {
                self.note(policy, Effect::PassedOver, key, queue);
            }
        }
    }

    fn note(&mut self, policy: &Policy, effect: Effect, key: &'static str, queue: &QueueSpec) {
        let (first, count) = self.found.entry((label(policy), effect, key)).or_default();
        if *count == 0 || queue.name < *first {
            first.clone_from(&queue.name);
        }
        *count += 1;
    }

    pub fn lines(self) -> Vec<String> {
        let Self { vhost, found, for_streams, .. } = self;
        let mut lines = Vec::new();
        for ((policy, effect, key), (first, count)) in &found {
            let others = if *count > 1 { format!(" and {} more", count - 1) } else { String::new() };
            let queues = format!("queue '{first}'{others} in vhost '{vhost}'");
            lines.push(match effect {
                Effect::PassedOver => format!("{policy} is passed over for {queues}: {}", passing_over(key, first)),
                Effect::Overridden => format!("{key} of {policy} has no effect on {queues}: the argument x-{key} wins"),
            });
        }
        for (policy, key) in for_streams {
            if !found.keys().any(|(named, ..)| *named == policy) {
                lines.push(format!("{policy} in vhost '{vhost}' is passed over for every queue: {key} is for streams"));
            }
        }
        lines
    }
}
