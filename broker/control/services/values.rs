//! AMQP's tables and properties to and from their gRPC forms.

use crate::admin::{AdminError, ErrorKind};
use crate::control::proto::value::Kind;
use crate::control::proto::{self, Field};
use crate::error::check_short_string;
use crate::wire::{Properties, Table, TableRef, Value};

/// Protobuf's decoders stop at 100 levels of messages, and each level of a table takes three.
const MAX_DEPTH: usize = 28;

pub fn fields(table: &Table) -> Vec<Field> {
    fields_at(table, 0)
}

fn fields_at(table: &Table, depth: usize) -> Vec<Field> {
    table.iter().map(|(name, item)| Field { name: text(name), value: Some(value(item, depth)) }).collect()
}

fn value(item: &Value, depth: usize) -> proto::Value {
    let kind = match item {
        Value::Void => None,
        Value::Bool(flag) => Some(Kind::Boolean(*flag)),
        Value::Timestamp(seconds) => Some(Kind::Timestamp(*seconds)),
        Value::String(bytes) if str::from_utf8(bytes).is_ok() => Some(Kind::Text(text(bytes))),
        Value::String(bytes) | Value::Bytes(bytes) => Some(Kind::Binary(bytes.clone().into())),
        Value::Table(_) | Value::Array(_) if depth == MAX_DEPTH => Some(Kind::Text(item.to_json().to_string())),
        Value::Table(table) => Some(Kind::Table(proto::Table { fields: fields_at(table, depth + 1) })),
        Value::Array(items) => {
            Some(Kind::Array(proto::Array { values: items.iter().map(|item| value(item, depth + 1)).collect() }))
        }
        number => number.as_i64().map(Kind::Integer).or(number.as_f64().map(Kind::Real)),
    };
    proto::Value { kind }
}

pub fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

pub fn table(fields: Vec<Field>) -> Result<Table, AdminError> {
    let entry = |Field { name, value }| {
        check_short_string("the name of a field", &name)?;
        Ok((name, amqp_value(value.unwrap_or_default())?))
    };
    fields.into_iter().map(entry).collect()
}

fn amqp_value(value: proto::Value) -> Result<Value, AdminError> {
    Ok(match value.kind {
        None => Value::Void,
        Some(Kind::Boolean(flag)) => Value::Bool(flag),
        Some(Kind::Integer(number)) => i32::try_from(number).map_or(Value::I64(number), Value::I32),
        Some(Kind::Real(number)) => Value::F64(number),
        Some(Kind::Text(text)) => Value::String(text.into()),
        Some(Kind::Binary(bytes)) => Value::Bytes(bytes.into()),
        Some(Kind::Timestamp(seconds)) => Value::Timestamp(seconds),
        Some(Kind::Table(inner)) => Value::Table(table(inner.fields)?),
        Some(Kind::Array(array)) => Value::Array(array.values.into_iter().map(amqp_value).collect::<Result<_, _>>()?),
    })
}

pub fn properties(given: &Properties<'_>) -> proto::Properties {
    proto::Properties {
        content_type: given.content_type.map(text),
        content_encoding: given.content_encoding.map(text),
        headers: given.headers.map(|headers| fields(&headers.into())).unwrap_or_default(),
        persistent: given.is_persistent(),
        priority: given.priority.map(u32::from),
        correlation_id: given.correlation_id.map(text),
        reply_to: given.reply_to.map(text),
        expiration: given.expiration.map(text),
        message_id: given.message_id.map(text),
        timestamp: given.timestamp,
        r#type: given.kind.map(text),
        user_id: given.user_id.map(text),
        app_id: given.app_id.map(text),
    }
}

/// `headers` stands for those in `given`, and is a table as AMQP encodes it.
pub fn amqp_properties<'a>(given: &'a proto::Properties, headers: &'a [u8]) -> Result<Properties<'a>, AdminError> {
    let bytes = |text: &'a Option<String>| text.as_deref().map(str::as_bytes);
    let priority = given.priority.map(u8::try_from).transpose();
    Ok(Properties {
        content_type: bytes(&given.content_type),
        content_encoding: bytes(&given.content_encoding),
        headers: (!headers.is_empty()).then(|| TableRef::trusted(headers)),
        delivery_mode: Some(1 + u8::from(given.persistent)),
        priority: priority.map_err(|_| ErrorKind::Invalid.error("a priority is at most 255"))?,
        correlation_id: bytes(&given.correlation_id),
        reply_to: bytes(&given.reply_to),
        expiration: bytes(&given.expiration),
        message_id: bytes(&given.message_id),
        timestamp: given.timestamp,
        kind: bytes(&given.r#type),
        user_id: bytes(&given.user_id),
        app_id: bytes(&given.app_id),
        cluster_id: None,
    })
}
