//! Publishing, taking and looking at messages.

use std::pin::pin;
use std::time::Duration;

use axum::http::StatusCode;
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

use super::{ok, table};
use crate::admin::{self, Message, Outgoing, Pages, lenient};
use crate::http::call::Call;
use crate::http::error::{Refusal, Reply, Result};
use crate::http::path::exchange_meant;
use crate::http::payload::{self, Payload};
use crate::http::unsent::Irreplaceable;
use crate::queue::{Disposition, Requeue};
use crate::wire::{Properties, Table, TableRef};

const DEFAULT_COUNT: u64 = 10;
const MAX_COUNT: u64 = 10_000;
const ALARM_CHECK: Duration = Duration::from_millis(50);

#[derive(Default, Deserialize)]
#[serde(default)]
struct GivenProperties {
    content_type: Option<String>,
    content_encoding: Option<String>,
    #[serde(deserialize_with = "table")]
    headers: Table,
    #[serde(deserialize_with = "lenient::scalar")]
    delivery_mode: Option<u8>,
    #[serde(deserialize_with = "lenient::scalar")]
    priority: Option<u8>,
    correlation_id: Option<String>,
    reply_to: Option<String>,
    expiration: Option<String>,
    message_id: Option<String>,
    #[serde(deserialize_with = "lenient::scalar")]
    timestamp: Option<u64>,
    #[serde(rename = "type")]
    kind: Option<String>,
    user_id: Option<String>,
    app_id: Option<String>,
    cluster_id: Option<String>,
}

impl GivenProperties {
    /// `headers` is its own, as AMQP encodes them.
    fn for_amqp<'a>(&'a self, headers: &'a [u8]) -> Properties<'a> {
        let bytes = |text: &'a Option<String>| text.as_deref().map(str::as_bytes);
        Properties {
            content_type: bytes(&self.content_type),
            content_encoding: bytes(&self.content_encoding),
            headers: (!headers.is_empty()).then(|| TableRef::trusted(headers)),
            delivery_mode: self.delivery_mode,
            priority: self.priority,
            correlation_id: bytes(&self.correlation_id),
            reply_to: bytes(&self.reply_to),
            expiration: bytes(&self.expiration),
            message_id: bytes(&self.message_id),
            timestamp: self.timestamp,
            kind: bytes(&self.kind),
            user_id: bytes(&self.user_id),
            app_id: bytes(&self.app_id),
            cluster_id: bytes(&self.cluster_id),
        }
    }
}

/// The routing key, the properties and the body of a message to publish.
fn parse_message(json: &[u8]) -> Result<(String, GivenProperties, Vec<u8>)> {
    #[derive(Deserialize)]
    struct Body {
        routing_key: String,
        payload: String,
        payload_encoding: String,
        properties: Option<Box<RawValue>>,
    }
    #[derive(Deserialize)]
    struct Lenient(#[serde(deserialize_with = "lenient::object")] GivenProperties);

    let Body { routing_key, payload, payload_encoding, properties } = payload::parse(json)?;
    // Measured as text, since a tree of values takes up to a hundred times the memory.
    let properties = properties.as_deref().map_or("", RawValue::get);
    if properties.len() > payload::SMALL {
        let reason = format_args!("the properties are over the limit of {} bytes", payload::SMALL);
        return Err(Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, reason));
    }
    let Lenient(properties) = payload::parse(properties.as_bytes())?;
    let body = match &*payload_encoding {
        "string" => payload.into_bytes(),
        "base64" => {
            let unwrapped: String = payload.split_ascii_whitespace().collect();
            BASE64_STANDARD.decode(unwrapped).map_err(|_| Refusal::bad_request("the payload is not base64"))?
        }
        other => return Err(Refusal::bad_request(format_args!("payload_encoding is string or base64, not '{other}'"))),
    };
    Ok((routing_key, properties, body))
}

/// Those that are set.
pub fn describe_properties(properties: &Properties) -> Map<String, Value> {
    let text = |bytes: Option<&[u8]>| bytes.map(String::from_utf8_lossy).into();
    let all: [(_, Value); _] = [
        ("message_id", text(properties.message_id)),
        ("correlation_id", text(properties.correlation_id)),
        ("content_type", text(properties.content_type)),
        ("content_encoding", text(properties.content_encoding)),
        ("delivery_mode", properties.delivery_mode.into()),
        ("priority", properties.priority.into()),
        ("reply_to", text(properties.reply_to)),
        ("expiration", text(properties.expiration)),
        ("timestamp", properties.timestamp.into()),
        ("type", text(properties.kind)),
        ("user_id", text(properties.user_id)),
        ("app_id", text(properties.app_id)),
        ("cluster_id", text(properties.cluster_id)),
        ("headers", properties.headers.map(|headers| Table::from(headers).to_json()).into()),
    ];
    all.into_iter().filter(|(_, value)| !value.is_null()).map(|(name, value)| (name.into(), value)).collect()
}

/// The first `most` bytes of a body, as text if they are that and `as_text`, and the name of the encoding.
pub fn encode_body(body: &[u8], most: usize, as_text: bool) -> (String, &'static str) {
    match str::from_utf8(body) {
        Ok(text) if as_text => (text[..text.floor_char_boundary(most)].into(), "string"),
        _ => (BASE64_STANDARD.encode(&body[..most.min(body.len())]), "base64"),
    }
}

struct Form {
    as_text: bool,
    most: usize,
}

impl Form {
    fn new(encoding: &str, truncate: Option<usize>) -> Result<Self> {
        if !matches!(encoding, "" | "auto" | "base64") {
            return Err(Refusal::bad_request(format_args!("encoding is auto or base64, not '{encoding}'")));
        }
        Ok(Self { as_text: encoding != "base64", most: truncate.unwrap_or(usize::MAX) })
    }

    fn describe(&self, message: &Message) -> Value {
        let (payload, encoding) = encode_body(&message.body, self.most, self.as_text);
        let mut described = json!({
            "exchange": String::from_utf8_lossy(&message.exchange),
            "routing_key": String::from_utf8_lossy(&message.routing_key),
            "redelivered": message.redelivered,
            "published_at": message.published_at,
            "properties": describe_properties(&message.properties()),
            "payload": payload,
            "payload_bytes": message.body.len(),
            "payload_encoding": encoding,
        });
        if let Some(due_at) = message.due_at {
            described["due_at"] = due_at.into();
        }
        described
    }
}

/// A request that waited for the alarm to clear would hold its body in memory, and its caller in doubt.
fn refuse_under_alarm(call: &Call) -> Result<()> {
    let Some(alarm) = call.admin.alarms().into_iter().next() else { return Ok(()) };
    let reason = format_args!("publishers are blocked by the {} alarm", alarm.resource());
    Err(Refusal::new(StatusCode::SERVICE_UNAVAILABLE, reason))
}

/// Gives up at an alarm, which bounds the memory that half-sent bodies take.
async fn receive(call: &Call, payload: Payload) -> Result<Bytes> {
    let mut arriving = pin!(payload.bytes(payload::LARGE));
    loop {
        match tokio::time::timeout(ALARM_CHECK, &mut arriving).await {
            Ok(outcome) => return outcome,
            Err(_) => refuse_under_alarm(call)?,
        }
    }
}

pub async fn publish(call: Call, payload: Payload) -> Reply {
    let json = receive(&call, payload).await?;
    let (routing_key, properties, body) =
        call.with_messages(async { Ok(json) }, |_, json| parse_message(&json)).await??;
    refuse_under_alarm(&call)?;
    let headers = properties.headers.to_bytes();
    let (exchange, properties) = (exchange_meant(&call.names.name), properties.for_amqp(&headers));
    let message = Outgoing { exchange, routing_key: &routing_key, properties, bodies: &[body.into()] };
    let published = call.admin.publish(&call.names.vhost, message).await?;
    if published.refused > 0 {
        return Err(Refusal::bad_request("a queue is full, and refused the message"));
    }
    ok(json!({"routed": published.taken > 0}))
}

pub async fn get(call: Call, payload: Payload) -> Reply {
    #[derive(Deserialize)]
    #[serde(rename_all = "snake_case")]
    enum AckMode {
        AckRequeueTrue,
        AckRequeueFalse,
        RejectRequeueTrue,
        RejectRequeueFalse,
    }
    #[derive(Deserialize)]
    struct Body {
        #[serde(deserialize_with = "lenient::scalar")]
        count: u64,
        #[serde(alias = "ack_mode")]
        ackmode: AckMode,
        #[serde(default)]
        encoding: String,
        #[serde(default, deserialize_with = "lenient::scalar")]
        truncate: Option<usize>,
    }
    let Body { count, ackmode, encoding, truncate } = payload.json().await?;
    let form = Form::new(&encoding, truncate)?;
    let disposition = match ackmode {
        AckMode::AckRequeueTrue => Disposition::Requeue(Requeue::Returned),
        AckMode::RejectRequeueTrue => Disposition::Requeue(Requeue::Failed),
        AckMode::AckRequeueFalse => Disposition::Ack,
        AckMode::RejectRequeueFalse => Disposition::Discard,
    };
    let removes = !matches!(disposition, Disposition::Requeue(_));
    if removes && call.site.unsent.irreplaceable_bytes() > call.site.unsent_budget() {
        let reason = "messages that were taken earlier have yet to be read; try again later";
        return Err(Refusal::new(StatusCode::SERVICE_UNAVAILABLE, reason));
    }
    let fetch = call.admin.fetch(&call.names.vhost, &call.names.name, count.min(MAX_COUNT), disposition);
    let describe = move |(message, left): &(Message, u64)| {
        let mut described = form.describe(message);
        described["message_count"] = (*left).into();
        described
    };
    let mut reply = call.with_messages(fetch, move |_, messages| ok(messages.iter().map(describe).collect())).await??;
    if removes {
        reply.extensions_mut().insert(Irreplaceable);
    }
    Ok(reply)
}

pub async fn peek(call: Call) -> Reply {
    look(call, |call, count| call.admin.peek(&call.names.vhost, &call.names.name, count)).await
}

pub async fn delayed(call: Call) -> Reply {
    look(call, |call, count| call.admin.list_delayed(&call.names.vhost, &call.names.name, count)).await
}

async fn look(call: Call, open: fn(&Call, Option<u64>) -> admin::Result<Pages>) -> Reply {
    let count = call.query.get("count")?.unwrap_or(DEFAULT_COUNT).min(MAX_COUNT);
    let form = Form::new(call.query.text("encoding"), call.query.get("truncate")?)?;
    let gather = open(&call, Some(count))?.gather();
    call.with_messages(gather, move |_, messages| ok(messages.iter().map(|one| form.describe(one)).collect())).await?
}
