//! Durable definitions. The store keeps them as JSON under a key, and knows nothing of what they mean.

use std::collections::BTreeMap;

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

pub(super) type Catalog = BTreeMap<String, String>;

pub(super) fn apply(catalog: &mut Catalog, change: Change) {
    match change {
        Change::Define { key, value } => _ = catalog.insert(key, value),
        Change::Undefine { key } => _ = catalog.remove(&key),
        Change::Queue(..) => {}
    }
}

pub(super) fn load<T: Definition>(catalog: &Catalog) -> Result<Vec<T>, OpenError> {
    let parse = |(key, value): (&String, &String)| {
        serde_json::from_str(value).map_err(|cause| OpenError::Definition { key: key.clone(), cause })
    };
    // `!` is the character after the space that ends the kind.
    catalog.range(format!("{} ", T::KIND)..format!("{}!", T::KIND)).map(parse).collect()
}
