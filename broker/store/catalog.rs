//! Durable definitions. The store keeps them as JSON under a key, and knows nothing of what they mean.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::OpenError;
use super::change::Change;

/// Something that the broker must still know after a restart. Its JSON is part of the stored format.
pub trait Definition: Serialize + DeserializeOwned {
    const KIND: &'static str;

    /// What tells it from others of its kind.
    fn key(&self) -> impl Serialize;
}

/// Changes to definitions that are stored together or not at all.
#[derive(Default)]
pub struct Edits(pub(super) Vec<Change>);

impl Edits {
    pub fn put<T: Definition>(&mut self, definition: &T) -> &mut Self {
        self.0.push(Change::Define { key: key_of::<T>(definition.key()), value: json(definition) });
        self
    }

    /// `key` must serialize as the definition's [`Definition::key`] does.
    pub fn delete<T: Definition>(&mut self, key: impl Serialize) -> &mut Self {
        self.0.push(Change::Undefine { key: key_of::<T>(key) });
        self
    }
}

fn key_of<T: Definition>(key: impl Serialize) -> String {
    format!("{} {}", T::KIND, json(&key))
}

fn json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("definitions have only string keys")
}

#[derive(Default)]
pub(super) struct Catalog {
    values: BTreeMap<String, String>,
    /// The keys that were put or deleted since the last checkpoint.
    changed: BTreeSet<String>,
}

impl Catalog {
    pub fn contains(&self, key: &str) -> bool {
        self.values.contains_key(key)
    }

    pub fn restore(&mut self, key: String, value: Option<String>) {
        _ = match value {
            Some(value) => self.values.insert(key, value),
            None => self.values.remove(&key),
        };
    }

    pub fn apply(&mut self, change: Change) {
        let (key, value) = match change {
            Change::Define { key, value } => (key, Some(value)),
            Change::Undefine { key } => (key, None),
            Change::Queue(..) => return,
        };
        self.changed.insert(key.clone());
        self.restore(key, value);
    }

    /// All definitions, or those that have changed since the last call.
    pub fn image(&mut self, is_full: bool) -> Vec<(String, Option<String>)> {
        let changed = std::mem::take(&mut self.changed);
        if is_full {
            return self.values.iter().map(|(key, value)| (key.clone(), Some(value.clone()))).collect();
        }
        changed.into_iter().map(|key| (key.clone(), self.values.get(&key).cloned())).collect()
    }

    pub fn load<T: Definition>(&self) -> Result<Vec<T>, OpenError> {
        let parse = |(key, value): (&String, &String)| {
            serde_json::from_str(value).map_err(|cause| OpenError::Definition { key: key.clone(), cause })
        };
        // `!` is the character after the space that ends the kind.
        self.values.range(format!("{} ", T::KIND)..format!("{}!", T::KIND)).map(parse).collect()
    }
}
