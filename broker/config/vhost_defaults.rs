//! The users, operator policies and limits that a vhost is given when it is created, if its name matches their pattern.

use std::collections::BTreeMap;

use super::reader::{Outcome, Value, set};
use super::values::{duration, integer, one_of, size};
use crate::access::Pattern;
use crate::logging::Secret;
use crate::policy::ApplyTo;
use crate::wire::{self, Table};

/// Each kind is keyed by the label that the configuration gave it.
#[derive(Clone, Debug, Default)]
pub struct VhostDefaults {
    pub users: BTreeMap<String, DefaultUser>,
    pub policies: BTreeMap<String, DefaultPolicy>,
    pub limits: BTreeMap<String, DefaultLimits>,
}

#[derive(Clone, Debug, Default)]
pub struct DefaultUser {
    pub vhosts: Pattern,
    pub password: Option<Secret>,
    pub tags: Vec<String>,
    pub configure: Pattern,
    pub write: Pattern,
    pub read: Pattern,
}

#[derive(Clone, Debug, Default)]
pub struct DefaultPolicy {
    pub vhosts: Pattern,
    pub queues: Pattern,
    pub apply_to: ApplyTo,
    pub definition: Table,
}

#[derive(Clone, Debug, Default)]
pub struct DefaultLimits {
    pub vhosts: Pattern,
    pub max_connections: Option<u64>,
    pub max_queues: Option<u64>,
}

impl VhostDefaults {
    pub(super) fn read_user(&mut self, value: &Value) -> Outcome {
        let (name, field) = name_and_field(value);
        // TOML gives a list as numbered keys.
        let (name, field) = name.strip_suffix(".tags").map_or((&*name, field), |name| (name, "tags"));
        let user = self.users.entry(name.into()).or_default();
        match field {
            "vhost_pattern" => set(&mut user.vhosts, value.pattern()),
            "password" => set(&mut user.password, value.password().map(Some)),
            "configure" => set(&mut user.configure, value.pattern()),
            "write" => set(&mut user.write, value.pattern()),
            "read" => set(&mut user.read, value.pattern()),
            "tags" => {
                user.tags.extend(items(value.text).map(str::to_owned));
                Ok(())
            }
            _ => Err(no_such("vhost_pattern, password, tags, configure, write and read")),
        }
    }

    pub(super) fn read_policy(&mut self, value: &Value) -> Outcome {
        let ((name, field), text) = (name_and_field(value), value.text);
        let policy = self.policies.entry(name.trim_end_matches(".classic_queues").into()).or_default();
        let number = |least| integer(text, least..=i64::MAX).map(wire::Value::from);
        let word = |words: &[&'static str]| {
            one_of(text, &words.iter().map(|&word| (word, word)).collect::<Vec<_>>()).map(wire::Value::from)
        };
        let setting = match field {
            "vhost_pattern" => return set(&mut policy.vhosts, value.pattern()),
            "queue_pattern" => return set(&mut policy.queues, value.pattern()),
            "apply_to" => return set(&mut policy.apply_to, text.parse()),
            "expires" | "message_ttl" => (duration(text)?.as_millis().max(1) as i64).into(),
            "max_length" | "max_in_memory_length" | "delivery_limit" | "queue_version" => number(1)?,
            "max_length_bytes" | "max_in_memory_bytes" => (binary_size(text)?.min(i64::MAX as u64) as i64).into(),
            "ha_mode" => word(&["all", "exactly", "nodes"])?,
            "ha_sync_mode" => word(&["manual", "automatic"])?,
            "ha_params" => number(0).unwrap_or_else(|_| wire::Value::Array(items(text).map(Into::into).collect())),
            _ => {
                return Err(no_such(
                    "vhost_pattern, queue_pattern, apply_to, expires, message_ttl, max_length, max_length_bytes \
                     and delivery_limit",
                ));
            }
        };
        policy.definition.insert(&*field.replace('_', "-"), setting);
        Ok(())
    }

    pub(super) fn read_limits(&mut self, value: &Value) -> Outcome {
        let (name, field) = name_and_field(value);
        let limits = self.limits.entry(name).or_default();
        let limit = || integer(value.text, 1..=i64::MAX as u64).map(Some);
        match field {
            "pattern" => set(&mut limits.vhosts, value.pattern()),
            "max_connections" => set(&mut limits.max_connections, limit()),
            "max_queues" => set(&mut limits.max_queues, limit()),
            _ => Err(no_such("pattern, max_connections and max_queues")),
        }
    }
}

/// Splits at the key's last dot, because a name may have dots of its own.
fn name_and_field<'a>(value: &Value<'a>) -> (String, &'a str) {
    match value.field.rsplit_once('.') {
        Some((rest_of_name, field)) => (format!("{}.{rest_of_name}", value.label), field),
        None => (value.label.into(), value.field),
    }
}

fn items(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').map(str::trim).filter(|item| !item.is_empty())
}

/// In these keys, unlike the memory and disk limits, RabbitMQ takes `KB`, `MB` and `GB` for powers of 1024.
fn binary_size(text: &str) -> Result<u64, String> {
    size(text)?;
    size(text.trim_end_matches(['b', 'B']))
}

fn no_such(known: &str) -> String {
    format!("no such setting; there are {known}")
}
