//! Showing a message, and publishing one.

use maud::{Markup, html};
use serde_json::Value;

use super::forms::{Control, Form, choice, field, text};
use super::widgets::{bytes, counted, empty, exchange_anchor, moment, plain, queue_anchor, request};
use crate::admin::Message;
use crate::http::api::messages::{describe_properties, encode_body};
use crate::http::error::Refusal;
use crate::http::path::exchange_name;
use crate::queue::death::{self, DeathEntry, DeathReason};
use crate::routing::Destination;

const SHOWN_BYTES: usize = 20_000;
const PREVIEW_BYTES: usize = 120;
/// A client may have written any number into the header.
const SHOWN_DEATHS: usize = 20;

pub fn reason(reason: Option<DeathReason>) -> Markup {
    let (class, meaning) = match reason {
        Some(DeathReason::Rejected) => ("bad", "A consumer rejected it"),
        Some(DeathReason::DeliveryLimit) => ("bad", "It was requeued too often"),
        Some(DeathReason::Expired) => ("warn", "Its TTL ran out"),
        Some(DeathReason::MaxLen) => ("warn", "The queue was full"),
        None => ("", "No reason is recorded"),
    };
    html! { span class={"state " (class)} title=(meaning) { (reason.map_or("unknown", DeathReason::name)) } }
}

/// Stands in place of messages that could not be read.
pub fn withheld(refusal: Refusal) -> Markup {
    empty("The messages cannot be shown", refusal.reason)
}

/// The start of a body, on one line.
pub fn preview(message: &Message) -> Markup {
    html! {
        @match encode_body(&message.body, PREVIEW_BYTES, true) {
            (text, "string") => code.preview { (text) },
            _ => span.preview.muted { "binary" },
        }
    }
}

pub fn message(vhost: &str, message: &Message, open: bool) -> Markup {
    let (properties, key) = (message.properties(), String::from_utf8_lossy(&message.routing_key));
    let (payload, encoding) = encode_body(&message.body, SHOWN_BYTES, true);
    let deaths: Vec<_> = death::history(&properties).take(SHOWN_DEATHS).collect();
    let mut described = describe_properties(&properties);
    let mut headers =
        described.shift_remove("headers").and_then(|headers| headers.as_object().cloned()).unwrap_or_default();
    if !deaths.is_empty() {
        // The history says the same.
        headers.retain(|name, _| {
            !["x-death", "x-first-death-", "x-last-death-"].iter().any(|start| name.starts_with(start))
        });
    }
    let entry = |(name, value): (&String, &Value)| html! { dt { (name) } dd { (plain(value)) } };
    html! {
        details.message open[open] {
            summary {
                span.name { (key) }
                (preview(message))
                @if let Some(latest) = deaths.first() { (reason(latest.reason())) }
                span.muted { (bytes(message.body.len() as u64)) " · " (moment(message.published_at)) }
            }
            div.columns {
                div {
                    h3 {
                        "Payload"
                        @if encoding != "string" { ", in " (encoding) }
                        @if message.body.len() > SHOWN_BYTES { ", the first " (bytes(SHOWN_BYTES as u64)) }
                    }
                    pre tabindex="0" { code { (payload) } }
                    @if !deaths.is_empty() {
                        h3 { "History, latest first" }
                        ol.history { @for &death in &deaths { (history_entry(vhost, death)) } }
                    }
                }
                div {
                    h3 { "Properties" }
                    dl.properties {
                        dt { "exchange" } dd { (exchange_anchor(vhost, &String::from_utf8_lossy(&message.exchange))) }
                        dt { "redelivered" } dd { (message.redelivered) }
                        @for property in &described { (entry(property)) }
                    }
                    @if !headers.is_empty() {
                        h3 { "Headers" }
                        dl.properties { @for header in &headers { (entry(header)) } }
                    }
                }
            }
        }
    }
}

fn history_entry(vhost: &str, death: DeathEntry) -> Markup {
    let text = String::from_utf8_lossy;
    html! {
        li {
            (reason(death.reason())) " in " (queue_anchor(vhost, &text(death.queue())))
            @if death.count() > 1 { ", " (counted(death.count().unsigned_abs(), "time")) }
            small {
                @if let Some(seconds) = death.unix_seconds() { (moment(seconds.saturating_mul(1000))) " · " }
                "sent to " (exchange_name(&text(death.exchange())))
                @if let Some(key) = death.routing_keys().next() { " with key " (text(key)) }
            }
        }
    }
}

pub fn publish_form(vhost: &str, to: &Destination, may_delay: bool) -> Markup {
    let exchange = if matches!(to, Destination::Queue(_)) { "" } else { to.name() };
    let modes = [("2", "persistent"), ("1", "transient")].map(|(mode, label)| (mode.into(), label.into()));
    let fields = html! {
        @match to {
            Destination::Queue(name) => { input type="hidden" name="routing_key" value=(name); }
            Destination::Exchange(_) => (text("Routing key", "routing_key").sent_if_empty()),
        }
        @if may_delay { (field("Delay (ms)", "properties.headers.x-delay", Control::Number)) }
        (field("Payload", "payload", Control::Lines).sent_if_empty())
        (choice("Encoding", "payload_encoding", ["string", "base64"]))
        (field("Delivery", "properties.delivery_mode", Control::Choice(modes.into())))
        (text("Content type", "properties.content_type"))
        (text("Message id", "properties.message_id"))
        (text("Expiration (ms)", "properties.expiration"))
        (field("Priority", "properties.priority", Control::Number))
        (field("Headers", "properties.headers", Control::Json).hint(r#"JSON, such as {"tenant": "eu"}"#))
    };
    html! {
        (Form {
            id: "publish",
            title: "Publish a message",
            request: &request("POST", &["exchanges", vhost, exchange_name(exchange), "publish"]),
            submit: "Publish message",
            outcome: Some("published"),
            fields,
            ..Form::default()
        })
    }
}
