//! The columns of a message, which `peek`, `list_delayed` and `consume` choose from.

use base64::{Engine, prelude::BASE64_STANDARD};
use leveret::control::proto::{Field, Message, Properties};
use serde_json::{Value as Json, json};

use crate::{
    fields,
    listing::{Column, Row},
    output::Cell,
};

const DEATHS_HEADER: &str = "x-death";

impl Row for Message {
    const COLUMNS: &[Column<Self>] = &[
        ("payload", |m| {
            str::from_utf8(&m.body).map_or_else(|_| Cell::Text(BASE64_STANDARD.encode(&m.body)), Cell::from)
        }),
        ("payload_encoding", |m| if str::from_utf8(&m.body).is_ok() { "string" } else { "base64" }.into()),
        ("payload_bytes", |m| Cell::Bytes(m.body.len() as u64)),
        ("exchange", |m| (&m.exchange).into()),
        ("routing_key", |m| (&m.routing_key).into()),
        ("redelivered", |m| m.redelivered.into()),
        ("age", |m| Cell::since(m.enqueued_at)),
        ("properties", |m| Cell::Json(m.properties.as_ref().map_or(json!({}), properties))),
        ("headers", |m| Cell::Json(headers(m).filter(|h| h.name != DEATHS_HEADER).map(entry).collect())),
        ("deaths", |m| Cell::Deaths(headers(m).find(|h| h.name == DEATHS_HEADER).map_or(json!([]), |h| entry(h).1))),
        ("message_id", |m| m.properties.as_ref().map_or("", Properties::message_id).into()),
        ("due_at", |m| Cell::Time(m.due_at())),
        ("due_in", |m| Cell::until(m.due_at())),
    ];
    const DEFAULT: &[&str] = &[
        "payload",
        "payload_encoding",
        "exchange",
        "routing_key",
        "redelivered",
        "age",
        "properties",
        "headers",
        "deaths",
    ];

    fn key(&self) -> impl Ord {
        self.due_at
    }
}

fn headers(message: &Message) -> impl Iterator<Item = &Field> {
    message.properties.iter().flat_map(|properties| &properties.headers)
}

fn entry(header: &Field) -> (String, Json) {
    (header.name.clone(), fields::to_json(fields::kind_of(header)))
}

/// Those that are set, under AMQP's names.
fn properties(properties: &Properties) -> Json {
    let all = [
        ("delivery_mode", json!(if properties.persistent { 2 } else { 1 })),
        ("content_type", json!(properties.content_type)),
        ("content_encoding", json!(properties.content_encoding)),
        ("priority", json!(properties.priority)),
        ("correlation_id", json!(properties.correlation_id)),
        ("reply_to", json!(properties.reply_to)),
        ("expiration", json!(properties.expiration)),
        ("message_id", json!(properties.message_id)),
        ("timestamp", json!(properties.timestamp)),
        ("type", json!(properties.r#type)),
        ("user_id", json!(properties.user_id)),
        ("app_id", json!(properties.app_id)),
    ];
    all.into_iter().filter(|(_, value)| !value.is_null()).collect()
}
