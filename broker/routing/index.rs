//! An exchange's bindings, in the structure that suits its type.

use foldhash::HashMap;

use super::consistent_hash::ConsistentHash;
use super::headers::{HeadersIndex, HeadersScratch};
use super::target::{BindingId, Target, Targets};
use super::topic::{TopicScratch, Trie};
use super::{Binding, ExchangeKind};
use crate::error::BrokerError;
use crate::wire::{Properties, Table};

#[derive(Debug)]
pub(super) enum Index {
    Direct(HashMap<Box<[u8]>, Targets>),
    Fanout(Targets),
    Topic(Trie),
    Headers(Box<HeadersIndex>),
    ConsistentHash(ConsistentHash),
    Random(Targets),
}

#[derive(Debug, Default)]
pub(super) struct IndexScratch {
    topic: TopicScratch,
    headers: HeadersScratch,
    hashed: Vec<u8>,
}

fn delayed_type(arguments: &Table) -> Result<ExchangeKind, BrokerError> {
    match arguments.get("x-delayed-type").and_then(|kind| kind.as_str()?.parse().ok()) {
        Some(ExchangeKind::Delayed) => Err(BrokerError::NestedDelayedType),
        Some(kind) => Ok(kind),
        None => Err(BrokerError::UnknownDelayedType),
    }
}

impl Index {
    pub fn new(kind: ExchangeKind, arguments: &Table) -> Result<Self, BrokerError> {
        Ok(match kind {
            ExchangeKind::Direct => Self::Direct(HashMap::default()),
            ExchangeKind::Fanout => Self::Fanout(Targets::default()),
            ExchangeKind::Topic => Self::Topic(Trie::new()),
            ExchangeKind::Headers => Self::Headers(Box::default()),
            ExchangeKind::ConsistentHash => Self::ConsistentHash(ConsistentHash::new(arguments)?),
            ExchangeKind::LocalRandom => Self::Random(Targets::default()),
            ExchangeKind::Delayed => Self::new(delayed_type(arguments)?, arguments)?,
        })
    }

    /// Changes nothing if this type refuses the binding.
    pub fn add(&mut self, id: BindingId, binding: &Binding, target: Target) -> Result<(), BrokerError> {
        match self {
            Self::Direct(keys) => keys.entry(binding.key.as_bytes().into()).or_default().add(target),
            Self::Fanout(targets) => targets.add(target),
            Self::Topic(trie) => trie.add(binding.key.as_bytes(), target),
            Self::Headers(index) => index.add(id, &binding.arguments, target)?,
            Self::ConsistentHash(hash) => hash.add(id, binding, target)?,
            Self::Random(_) if !binding.key.is_empty() => {
                return Err(BrokerError::BindingKeyNotEmpty(binding.key.clone()));
            }
            Self::Random(targets) => targets.add(target),
        }
        Ok(())
    }

    pub fn remove(&mut self, id: BindingId, binding: &Binding, target: Target) {
        let key = binding.key.as_bytes();
        match self {
            Self::Direct(keys) => {
                let targets = keys.get_mut(key).expect("the binding was added");
                targets.remove(target);
                if targets.is_empty() {
                    keys.remove(key);
                }
            }
            Self::Fanout(targets) | Self::Random(targets) => targets.remove(target),
            Self::Topic(trie) => trie.remove(key, target),
            Self::Headers(index) => index.remove(id),
            Self::ConsistentHash(hash) => hash.remove(id, binding, target),
        }
    }

    #[inline]
    pub fn routes_by_key_alone(&self) -> bool {
        match self {
            Self::Direct(_) | Self::Fanout(_) | Self::Topic(_) => true,
            Self::Headers(_) | Self::Random(_) => false,
            Self::ConsistentHash(hash) => !hash.reads_properties(),
        }
    }

    /// Whether each CC and BCC key can match further bindings.
    #[inline]
    pub fn matches_keys(&self) -> bool {
        matches!(self, Self::Direct(_) | Self::Topic(_))
    }

    /// Appends the targets of the bindings that match. One target may come more than once.
    #[inline]
    pub fn find(&self, key: &[u8], properties: &Properties<'_>, scratch: &mut IndexScratch, found: &mut Vec<Target>) {
        match self {
            Self::Direct(keys) => {
                if let Some(targets) = keys.get(key) {
                    targets.append_to(found);
                }
            }
            Self::Fanout(targets) => targets.append_to(found),
            Self::Topic(trie) => trie.find(key, &mut scratch.topic, found),
            Self::Headers(index) => index.find(properties.headers.unwrap_or_default(), &mut scratch.headers, found),
            Self::ConsistentHash(hash) => found.extend(hash.find(key, properties, &mut scratch.hashed)),
            Self::Random(targets) => found.extend(targets.any_one()),
        }
    }
}
