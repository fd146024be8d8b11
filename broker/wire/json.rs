//! Tables to and from JSON, as RabbitMQ's management API converts them. Integer widths do not survive.

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use serde_json::Value as Json;

use super::{MAX_NESTING, MAX_SHORT_STRING, Table, Value};

/// Why some JSON cannot be a field table.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum JsonError {
    #[error("expected a JSON object")]
    NotAnObject,
    #[error("a key of {0} bytes is longer than the limit of {MAX_SHORT_STRING}")]
    KeyTooLong(usize),
    #[error("{0} does not fit a signed 64-bit integer")]
    IntegerTooLarge(u64),
    #[error("objects and arrays are nested more than {MAX_NESTING} deep")]
    TooDeep,
}

impl Table {
    pub fn to_json(&self) -> Json {
        Json::Object(self.iter().map(|(key, value)| (text(key), value.to_json())).collect())
    }

    /// Takes an object, or the `[]` that RabbitMQ writes for an empty one.
    pub fn from_json(json: &Json) -> Result<Self, JsonError> {
        match from_json(json, 1)? {
            Value::Table(table) => Ok(table),
            Value::Array(items) if items.is_empty() => Ok(Self::new()),
            _ => Err(JsonError::NotAnObject),
        }
    }
}

impl Value {
    pub fn to_json(&self) -> Json {
        match self {
            Self::Bool(value) => (*value).into(),
            Self::String(bytes) | Self::Bytes(bytes) => text(bytes).into(),
            Self::Timestamp(seconds) => (*seconds).into(),
            Self::Array(items) => items.iter().map(Self::to_json).collect(),
            Self::Table(table) => table.to_json(),
            Self::Void => Json::Null,
            number => number.as_i64().map_or_else(|| number.as_f64().into(), Json::from),
        }
    }
}

fn text(bytes: &[u8]) -> String {
    str::from_utf8(bytes).map_or_else(|_| format!("Not UTF-8, base64 is: {}", BASE64.encode(bytes)), str::to_owned)
}

fn from_json(json: &Json, depth: usize) -> Result<Value, JsonError> {
    Ok(match json {
        Json::Null => Value::Void,
        Json::Bool(value) => Value::Bool(*value),
        Json::String(text) => text.as_str().into(),
        Json::Number(number) => match (number.as_i64(), number.as_u64()) {
            (Some(integer), _) => Value::I64(integer),
            (None, Some(integer)) => return Err(JsonError::IntegerTooLarge(integer)),
            (None, None) => number.as_f64().map_or(Value::Void, Value::F64),
        },
        Json::Array(_) | Json::Object(_) if depth > MAX_NESTING => return Err(JsonError::TooDeep),
        Json::Array(items) => {
            Value::Array(items.iter().map(|item| from_json(item, depth + 1)).collect::<Result<_, _>>()?)
        }
        Json::Object(entries) => {
            let entries = entries.iter().map(|(key, value)| match key.len() {
                0..=MAX_SHORT_STRING => Ok((key, from_json(value, depth + 1)?)),
                len => Err(JsonError::KeyTooLong(len)),
            });
            Value::Table(entries.collect::<Result<_, _>>()?)
        }
    })
}
