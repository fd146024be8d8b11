//! Readers for `#[serde(deserialize_with)]` that take JSON in each of the spellings that RabbitMQ and its tools write.

use serde::de::{DeserializeOwned, Error};
use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value};

/// `null` stands for the default.
pub fn or_default<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(input: D) -> Result<T, D::Error> {
    Ok(Option::deserialize(input)?.unwrap_or_default())
}

/// A number or a boolean, which rabbitmqadmin sends in quotes.
pub fn scalar<'de, D: Deserializer<'de>, T: DeserializeOwned>(input: D) -> Result<T, D::Error> {
    let value = match Value::deserialize(input)? {
        Value::String(text) => serde_json::from_str(&text).unwrap_or(Value::String(text)),
        other => other,
    };
    T::deserialize(value).map_err(D::Error::custom)
}

/// An object, which rabbitmqctl exports as a list of pairs. It may be `null`.
pub fn object<'de, D: Deserializer<'de>, T: DeserializeOwned>(input: D) -> Result<T, D::Error> {
    let value = match Value::deserialize(input)? {
        Value::Null => Value::Object(Map::new()),
        Value::Array(items) if items.is_empty() => Value::Object(Map::new()),
        other => pairs_as_object(other),
    };
    T::deserialize(value).map_err(D::Error::custom)
}

/// Leaves alone anything but a list of one or more pairs that each start with a name.
pub fn pairs_as_object(value: Value) -> Value {
    let pair = |item: &Value| match item.as_array()?.as_slice() {
        [Value::String(key), value] => Some((key.clone(), value.clone())),
        _ => None,
    };
    let object = value.as_array().filter(|items| !items.is_empty()).and_then(|items| items.iter().map(pair).collect());
    object.map_or(value, Value::Object)
}

/// A list of tags, or one string with commas between them.
pub fn tags<'de, D: Deserializer<'de>, T: From<Vec<String>>>(input: D) -> Result<T, D::Error> {
    let tags = match Value::deserialize(input)? {
        Value::Null => Vec::new(),
        Value::String(text) => text.split(',').map(str::trim).filter(|tag| !tag.is_empty()).map(Into::into).collect(),
        other => Vec::deserialize(other).map_err(D::Error::custom)?,
    };
    Ok(tags.into())
}
