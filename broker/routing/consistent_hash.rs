//! Spreads messages over bindings by weight, keeping equal keys together.
//!
//! This is rendezvous hashing: each destination draws a number from its name and the message's key, and the best
//! draw wins. So placement does not depend on the order of binding, a weight takes no memory, and a change of one
//! destination moves only the keys that it gains or loses. Changing any hash here moves users' keys.

use std::collections::{BTreeMap, BTreeSet};

use sha2::{Digest, Sha256};

use super::Binding;
use super::headers::write_comparable;
use super::target::{BindingId, Target};
use crate::error::BrokerError;
use crate::wire::{Properties, Table, ValueRef};

#[derive(Debug, PartialEq)]
enum HashOn {
    RoutingKey,
    Header(String),
    CorrelationId,
    MessageId,
    Timestamp,
}

#[derive(Debug)]
pub(super) struct ConsistentHash {
    on: HashOn,
    /// Each binding's seed, grouped by weight so that a logarithm is taken per group and not per binding.
    by_weight: BTreeMap<u64, BTreeSet<(u64, Target, BindingId)>>,
}

fn weight(binding: &Binding) -> Result<u64, BrokerError> {
    match binding.key.parse::<i64>() {
        Ok(weight @ 1..) => Ok(weight.unsigned_abs()),
        Ok(_) => Err(BrokerError::WeightNotPositive),
        Err(_) => Err(BrokerError::WeightNotInteger(binding.key.clone())),
    }
}

fn seed(binding: &Binding) -> u64 {
    let digest = Sha256::new().chain_update(binding.destination.kind()).chain_update(binding.destination.name());
    u64::from_be_bytes(*digest.finalize().first_chunk().expect("a digest has 32 bytes"))
}

/// SplitMix64's output for step `key` of the stream `seed`.
#[inline]
fn draw(seed: u64, key: u32) -> u64 {
    let n = seed.wrapping_add(u64::from(key).wrapping_mul(0x9E37_79B9_7F4A_7C15));
    let n = (n ^ n >> 30).wrapping_mul(0xBF58_476D_1CE4_E5B9);
    let n = (n ^ n >> 27).wrapping_mul(0x94D0_49BB_1331_11EB);
    n ^ n >> 31
}

impl ConsistentHash {
    pub fn new(arguments: &Table) -> Result<Self, BrokerError> {
        let on = match (arguments.get("hash-header"), arguments.get("hash-property")) {
            (None, None) => HashOn::RoutingKey,
            (Some(header), None) => HashOn::Header(header.to_string()),
            (None, Some(property)) => match property.as_str() {
                Some("correlation_id") => HashOn::CorrelationId,
                Some("message_id") => HashOn::MessageId,
                Some("timestamp") => HashOn::Timestamp,
                _ => return Err(BrokerError::UnknownHashProperty(property.to_string())),
            },
            (Some(_), Some(_)) => return Err(BrokerError::TwoHashSources),
        };
        Ok(Self { on, by_weight: BTreeMap::new() })
    }

    pub fn reads_properties(&self) -> bool {
        self.on != HashOn::RoutingKey
    }

    pub fn add(&mut self, id: BindingId, binding: &Binding, target: Target) -> Result<(), BrokerError> {
        self.by_weight.entry(weight(binding)?).or_default().insert((seed(binding), target, id));
        Ok(())
    }

    pub fn remove(&mut self, id: BindingId, binding: &Binding, target: Target) {
        let weight = weight(binding).expect("checked when it was added");
        let group = self.by_weight.entry(weight).or_default();
        group.remove(&(seed(binding), target, id));
        if group.is_empty() {
            self.by_weight.remove(&weight);
        }
    }

    /// Messages that lack the hashed header or property all go to one destination.
    pub fn find(&self, routing_key: &[u8], properties: &Properties<'_>, buffer: &mut Vec<u8>) -> Option<Target> {
        let value = match &self.on {
            HashOn::RoutingKey => Some(ValueRef::String(routing_key)),
            HashOn::Header(name) => properties.header(name),
            HashOn::CorrelationId => properties.correlation_id.map(ValueRef::String),
            HashOn::MessageId => properties.message_id.map(ValueRef::String),
            HashOn::Timestamp => properties.timestamp.map(ValueRef::Timestamp),
        };
        buffer.clear();
        write_comparable(value.unwrap_or(ValueRef::Void), buffer);
        let key = crc32fast::hash(buffer);
        let winners = self.by_weight.iter().filter_map(|(&weight, group)| {
            let (best, target) = group.iter().map(|&(seed, target, _)| (draw(seed, key), target)).max()?;
            Some(((best as f64 / u64::MAX as f64).ln() / weight as f64, target))
        });
        winners.max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, target)| target)
    }
}
