//! One queue.

use maud::{Markup, html};

use super::chart::charts;
use super::forms::{Action, Control, Form, field, opener, text};
use super::layout::Page;
use super::table::table;
use super::widgets::{bytes, card, counted, empty, grouped, link, request, span, tiles};
use super::{exchanges, messages, queues};
use crate::admin::{ConsumerRow, Message, QueueRow};
use crate::http::call::Call;
use crate::http::error::Result;
use crate::http::path::segment;
use crate::queue::Stats;
use crate::queue::settings::{Setting, Source};
use crate::routing::Destination;

const PEEKED: u64 = 25;

pub async fn page(call: Call) -> Result<Page> {
    let peeked = if call.query.flag("peek")? { Some(peek(&call).await) } else { None };
    call.read(move |call| draw(call, peeked)).await
}

fn draw(call: &Call, peeked: Option<Markup>) -> Result<Page> {
    let (vhost, name) = (call.vhost()?, &*call.names.name);
    let queue = call.admin.queue(vhost, name)?;
    let is_peeking = peeked.is_some();
    let tab = |label: &str, path: &str, peek: &str, current: bool| {
        let href = link(path, &[("vhost", vhost), ("name", name), ("peek", peek)]);
        html! { a href=(href) aria-current=[current.then_some("page")] { (label) } }
    };
    let body = html! {
        nav.tabs aria-label="Views" {
            (tab("Summary", "/queue", "", !is_peeking))
            (tab("Peek", "/queue", "true", is_peeking))
            (tab("Dead letters in it", "/dead-letters", "", false))
        }
        @if let Some(peeked) = peeked { (peeked) } @else { (summary(call, &queue)?) }
        (messages::publish_form(vhost, &Destination::Queue(name.into()), false))
        (bind_form(vhost, name))
        (move_form(vhost, name))
    };
    let about = html! { "Queue in vhost " (vhost) (queues::badges(&queue)) };
    Ok(Page { title: name.into(), about, actions: actions(vhost, name, &queue.stats), body })
}

fn actions(vhost: &str, name: &str, stats: &Stats) -> Markup {
    let waiting = stats.ready + stats.delayed;
    html! {
        (opener("publish", "primary", "Publish"))
        (opener("move", "", "Move"))
        (Action {
            label: "Purge",
            class: "danger",
            question: &format!("Purge {name}?"),
            warning: &format!("{} will be dropped for good. Unacknowledged ones stay.", counted(waiting, "message")),
            request: &request("DELETE", &["queues", vhost, name, "contents"]),
            done: "The queue is purged.",
            ..Action::default()
        })
        (Action {
            label: "Delete",
            class: "danger",
            question: &format!("Delete {name}?"),
            warning: &format!(
                "It has {} and {}. The messages will be dropped for good.",
                counted(stats.messages(), "message"),
                counted(stats.consumers, "consumer"),
            ),
            request: &request("DELETE", &["queues", vhost, name]),
            done: "The queue is deleted.",
            then: Some(&link("/queues", &[("vhost", vhost)])),
            ..Action::default()
        })
    }
}

fn summary(call: &Call, queue: &QueueRow) -> Result<Markup> {
    let stats = &queue.stats;
    let mut figures = vec![
        ("Ready", grouped(stats.ready)),
        ("Unacked", grouped(stats.unacknowledged)),
        ("Waiting for a retry", grouped(stats.delayed)),
        ("Oldest", call.admin.head_age(queue).map_or("–".into(), span)),
        ("Size", bytes(stats.bytes)),
        ("In memory", bytes(stats.memory_bytes)),
    ];
    figures.extend((stats.unreadable > 0).then(|| ("Unreadable on disk", grouped(stats.unreadable))));
    let bindings = call.admin.bindings_to(queue.vhost(), &Destination::Queue(queue.name().into()))?;
    Ok(html! {
        div #summary .stack data-live {
            (tiles(&figures))
            (charts(&call.site.history.watch(queue.id()), stats.ready, stats.unacknowledged))
            div.columns {
                (card("Settings in effect", html! {}, settings(queue)))
                (card("Bindings", opener("bind", "small", "Add binding"), exchanges::bindings(call, bindings, true)?))
            }
            (card("Consumers", html! {}, consumers(&call.admin.list_consumers(&call.scope()?, Some(queue.name())))))
        }
    })
}

fn settings(queue: &QueueRow) -> Markup {
    let (settings, policies) = (&queue.settings(), queue.policies());
    if settings.is_empty() {
        return empty("No limits or special handling", "A policy can add them without deleting the queue.");
    }
    let policy = |source| match source {
        Source::Policy => policies.policy.as_ref(),
        Source::OperatorPolicy => policies.operator.as_ref(),
        Source::Argument | Source::Default => None,
    };
    let rows = html! {
        @for Setting { key, value, source } in settings {
            tr {
                td { (key) }
                td { code { (value.to_json().to_string()) } }
                td.muted { (source.name()) @if let Some(policy) = policy(*source) { " " span.badge.accent { (policy.name) } } }
            }
        }
    };
    table(&["Setting", "Value", "From"], rows)
}

fn consumers(consumers: &[ConsumerRow]) -> Markup {
    const SHOWN: usize = 100;
    if consumers.is_empty() {
        return empty("No consumers", "Messages wait here until an application consumes them.");
    }
    let rows = html! {
        @for consumer in consumers.iter().take(SHOWN) {
            tr {
                td { code { (consumer.tag) } }
                td { (consumer.channel.name) }
                td { (consumer.channel.connection.profile().user) }
                td { @if consumer.ack_required { "manual" } @else { "automatic" } }
                td { @if consumer.prefetch == 0 { "no limit" } @else { (consumer.prefetch) } }
                td { @if consumer.active { span.state.good { "active" } } @else { span.state { "waiting" } } }
            }
        }
    };
    html! {
        (table(&["Tag", "Channel", "User", "Acknowledgement", "Prefetch", "State"], rows))
        @if consumers.len() > SHOWN { p.note { "The first " (SHOWN) " of " (grouped(consumers.len() as u64)) "." } }
    }
}

async fn peek(call: &Call) -> Markup {
    let gather = async { call.admin.peek(&call.names.vhost, &call.names.name, Some(PEEKED))?.gather().await };
    let body = call.with_messages(gather, |call, found| head(call, &found)).await.flatten();
    card("At the head of the queue", html! {}, body.unwrap_or_else(messages::withheld))
}

fn head(call: &Call, found: &[Message]) -> Result<Markup> {
    if found.is_empty() {
        return Ok(empty("No messages are ready", "Those that a consumer holds are not shown."));
    }
    let ready = call.admin.queue(call.vhost()?, &call.names.name)?.stats.ready;
    Ok(html! {
        @for (index, message) in found.iter().enumerate() { (messages::message(&call.names.vhost, message, index == 0)) }
        p.note { "The first " (found.len()) " of " (grouped(ready)) ". Looking changes nothing." }
    })
}

fn bind_form(vhost: &str, name: &str) -> Markup {
    let request = format!("POST /api/bindings/{}/e/{{source}}/q/{}", segment(vhost), segment(name));
    exchanges::bind_form(&request, html! { (text("From exchange", "source").required()) })
}

fn move_form(vhost: &str, name: &str) -> Markup {
    html! {
        (Form {
            id: "move",
            title: "Move messages",
            request: &request("POST", &["queues", vhost, name, "move"]),
            submit: "Move messages",
            outcome: Some("moved"),
            fields: html! {
                (text("To queue", "to").required())
                (field("How many", "count", Control::Number).hint("Leave it empty for all that are ready."))
            },
            ..Form::default()
        })
    }
}
