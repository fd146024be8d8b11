//! The list of queues, and declaring one.

use maud::{Markup, html};

use super::forms::{self, Control, Form, checkbox, choice, field, opener, text};
use super::layout::Page;
use super::table::Column::{Number, Text};
use super::table::browsable;
use super::widgets::{badge, empty, number_cell, queue_anchor, rate_cell};
use crate::admin::QueueRow;
use crate::http::api::queues;
use crate::http::call::Call;
use crate::http::error::Result;
use crate::http::history::Flow;
use crate::queue::spec::QueueType;

/// The badge of each setting that has one, and the value for which it has none.
const BADGES: [(&str, &str, &str); 12] = [
    ("message-ttl", "TTL", ""),
    ("expires", "Exp", ""),
    ("max-length", "Lim", ""),
    ("max-length-bytes", "Lim B", ""),
    ("dead-letter-exchange", "DLX", ""),
    ("dead-letter-routing-key", "DLK", ""),
    ("max-priority", "Pri", "0"),
    ("queue-mode", "Lazy", "default"),
    ("single-active-consumer", "SAC", "false"),
    ("delivery-limit", "Tries", "-1"),
    ("delayed-retry-type", "Retry", "disabled"),
    ("message-deduplication", "Dedup", "false"),
];

pub fn badges(queue: &QueueRow) -> Markup {
    let (spec, policies, settings) = (queue.spec(), queue.policies(), queue.settings());
    let shown = BADGES.iter().filter_map(|&(key, label, off)| {
        let setting = settings.iter().find(|setting| setting.key == key)?;
        let (value, source) = (setting.value.to_string(), setting.source.name());
        (off.is_empty() || value != off)
            .then(|| badge(label, &format!("{key}: {} ({source})", setting.value.to_json())))
    });
    html! {
        span.badges {
            @if spec.durable { (badge("D", "Durable")) }
            @if spec.auto_delete { (badge("AD", "Auto-delete")) }
            @if spec.exclusive { (badge("Excl", "Exclusive")) }
            @if spec.queue_type() == QueueType::Quorum { (badge("Quorum", "Every message is persistent")) }
            @for one in shown { (one) }
            @for policy in policies.policy.iter().chain(&policies.operator) {
                abbr.badge.accent title=(policy.kind.as_str()) { (policy.name) }
            }
        }
    }
}

pub fn page(call: &Call) -> Result<Page> {
    let columns = [
        Text("Name", "name"),
        Text("Vhost", "vhost"),
        Text("Features", ""),
        Number("Ready", "messages_ready"),
        Number("Unacked", "messages_unacknowledged"),
        Number("Consumers", "consumers"),
        Number("In", "message_stats.publish_details.rate"),
        Number("Out", "message_stats.deliver_get_details.rate"),
    ];
    let nothing = empty("No queues yet", "Applications usually declare their own. Or start with New queue.");
    let list = browsable(call, queues::all(call)?, &columns, nothing, |shown| {
        let (queue, stats, now) = (&shown.row, &shown.row.stats, shown.trend().now);
        html! {
            td { (queue_anchor(queue.vhost(), queue.name())) }
            td.muted { (queue.vhost()) }
            td { (badges(queue)) }
            (number_cell(stats.ready))
            (number_cell(stats.unacknowledged))
            (number_cell(stats.consumers))
            (rate_cell(now.rate(Flow::Published)))
            (rate_cell(now.rate(Flow::Delivered)))
        }
    })?;
    let fields = html! {
        (text("Name", "name").required())
        (forms::vhost(call))
        (choice("Type", "type", ["", "classic", "quorum"]))
        div.checks { (checkbox("Durable", "durable", true)) (checkbox("Auto-delete", "auto_delete", false)) }
        (forms::queue_settings("arguments.x-", Some("arguments.x-dead-letter-exchange")))
        (field("Other arguments", "arguments", Control::Json).hint(r#"JSON, such as {"x-max-priority": 10}"#))
    };
    let form = Form {
        id: "declare",
        title: "New queue",
        request: "PUT /api/queues/{vhost}/{name}",
        submit: "Declare queue",
        done: "The queue is declared.",
        outcome: None,
        fields,
    };
    let actions = opener("declare", "primary", "New queue");
    Ok(Page { actions, body: html! { (list) (form) }, ..Page::titled("Queues") })
}
