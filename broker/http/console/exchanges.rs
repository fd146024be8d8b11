//! Exchanges and bindings.

use maud::{Markup, html};

use super::forms::{self, Action, Control, Form, checkbox, choice, field, opener, text};
use super::layout::Page;
use super::messages;
use super::table::Column::{Number, Text};
use super::table::{browsable, paged, table};
use super::widgets::{anchor, badge, card, counted, empty, exchange_anchor, grouped, link, pairs, request};
use crate::admin::ExchangeRow;
use crate::error::RESERVED_PREFIX;
use crate::http::api::bindings::properties_key;
use crate::http::api::exchanges;
use crate::http::call::Call;
use crate::http::error::Result;
use crate::http::listing::Shown;
use crate::http::path::{exchange_name, segment};
use crate::routing::{Binding, Destination, ExchangeKind};

const BINDINGS_PER_PAGE: usize = 25;

fn badges(ExchangeRow { spec, policy, .. }: &ExchangeRow) -> Markup {
    html! {
        span.badges {
            @if spec.durable { (badge("D", "Durable")) }
            @if spec.auto_delete { (badge("AD", "Auto-delete")) }
            @if spec.internal { (badge("I", "Internal")) }
            @if let Some(alternate) = spec.arguments.get("alternate-exchange") {
                (badge("AE", &format!("alternate-exchange: {}", alternate.to_json())))
            }
            @if let Some(policy) = policy { abbr.badge.accent title="policy" { (policy) } }
        }
    }
}

pub fn list(call: &Call) -> Result<Page> {
    let columns = [
        Text("Name", "name"),
        Text("Vhost", "vhost"),
        Text("Type", "type"),
        Text("Features", ""),
        Number("Delayed", "messages_delayed"),
    ];
    let nothing = empty("No vhost is open to you", "Ask an administrator for permissions.");
    let list = browsable(call, exchanges::all(call)?, &columns, nothing, |Shown { row: exchange, .. }| {
        html! {
            td { (exchange_anchor(&exchange.vhost, &exchange.spec.name)) }
            td.muted { (exchange.vhost) }
            td { (exchange.spec.kind.name()) }
            td { (badges(exchange)) }
            td.number { (exchange.delayed.map(grouped).unwrap_or_default()) }
        }
    })?;
    let fields = html! {
        (text("Name", "name").required())
        (forms::vhost(call))
        (choice("Type", "type", ExchangeKind::ALL.map(ExchangeKind::name)))
        (choice("After a delay, route as", "arguments.x-delayed-type", ["", "direct", "fanout", "topic", "headers"])
            .hint("For x-delayed-message, which needs it."))
        (text("Alternate exchange", "arguments.alternate-exchange").hint("Takes what matches no binding."))
        div.checks {
            (checkbox("Durable", "durable", true))
            (checkbox("Auto-delete", "auto_delete", false))
            (checkbox("Internal", "internal", false))
        }
        (field("Other arguments", "arguments", Control::Json).hint("JSON"))
    };
    let form = Form {
        id: "declare",
        title: "New exchange",
        request: "PUT /api/exchanges/{vhost}/{name}",
        submit: "Declare exchange",
        done: "The exchange is declared.",
        outcome: None,
        fields,
    };
    let actions = opener("declare", "primary", "New exchange");
    Ok(Page { actions, body: html! { (list) (form) }, ..Page::titled("Exchanges") })
}

pub fn page(call: &Call) -> Result<Page> {
    let (vhost, exchange) = (call.vhost()?, exchanges::find(call)?);
    let (name, this) = (&*exchange.spec.name, Destination::Exchange(exchange.spec.name.clone()));
    let (outgoing, incoming) = (call.admin.bindings_from(vhost, name)?, call.admin.bindings_to(vhost, &this)?);
    let losses = [(outgoing.len() + incoming.len()) as u64, exchange.delayed.unwrap_or(0)];
    let actions = html! {
        @if !exchange.spec.internal { (opener("publish", "primary", "Publish")) }
        @if let Some(count) = exchange.delayed {
            a.button href=(link("/delayed", &[("vhost", vhost), ("name", name)])) { (grouped(count)) " delayed" }
        }
        @if !name.is_empty() && !name.starts_with(RESERVED_PREFIX) {
            (Action {
                label: "Delete",
                class: "danger",
                question: &format!("Delete {name}?"),
                warning: &format!("{} and {} will go with it.", counted(losses[0], "binding"), counted(losses[1], "delayed message")),
                request: &request("DELETE", &["exchanges", vhost, name]),
                done: "The exchange is deleted.",
                then: Some(&link("/exchanges", &[("vhost", vhost)])),
                ..Action::default()
            })
        }
    };
    let kinds = [("q", "queue"), ("e", "exchange")].map(|(kind, label)| (kind.into(), label.into()));
    let bind = format!("POST /api/bindings/{}/e/{}/{{kind}}/{{destination}}", segment(vhost), segment(name));
    let body = html! {
        div #bindings .stack data-live {
            (card("Routes to", html! { @if !name.is_empty() { (opener("bind", "small", "Add binding")) } }, bindings(call, outgoing, false)?))
            @if !incoming.is_empty() { (card("Fed by", html! {}, bindings(call, incoming, true)?)) }
        }
        (messages::publish_form(vhost, &this, exchange.delayed.is_some()))
        (bind_form(&bind, html! {
            (text("To", "destination").required())
            (field("Which is a", "kind", Control::Choice(kinds.into())))
        }))
    };
    let about = html! {
        "Exchange of type " (exchange.spec.kind.name()) " in vhost " (vhost) (badges(&exchange))
        (pairs(&exchange.spec.arguments.to_json()))
    };
    Ok(Page { title: exchange_name(name).into(), about, actions, body })
}

/// Shows each one's source if they are `incoming`, and otherwise its destination.
pub fn bindings(call: &Call, bindings: Vec<Binding>, incoming: bool) -> Result<Markup> {
    if bindings.is_empty() {
        return Ok(empty("No bindings", "What is published here reaches no queue until one is bound."));
    }
    let vhost = &*call.names.vhost;
    let (shown, pager) = paged(call, &bindings, BINDINGS_PER_PAGE)?;
    let rows = html! {
        @for binding @ Binding { source, destination, key, arguments } in shown {
            tr {
                @if incoming {
                    td { (exchange_anchor(vhost, source)) }
                } @else {
                    td { (anchor(vhost, destination)) " " span.muted { (destination.kind()) } }
                }
                td { code { (key) } " " (pairs(&arguments.to_json())) }
                td.buttons { @if !source.is_empty() { (unbind(vhost, binding)) } }
            }
        }
    };
    Ok(html! { (table(&[if incoming { "From" } else { "To" }, "Key and arguments", ""], rows)) (pager) })
}

fn unbind(vhost: &str, binding: &Binding) -> Markup {
    let Binding { source, destination, key, .. } = binding;
    let (kind, name) = (&destination.kind()[..1], destination.name());
    html! {
        (Action {
            label: "Unbind",
            class: "small danger",
            question: &format!("Unbind {name} from {source}?"),
            warning: &format!("New messages will no longer reach it by the key '{key}'. None that are queued is dropped."),
            request: &request("DELETE", &["bindings", vhost, "e", source, kind, name, &properties_key(binding)]),
            done: "The binding is removed.",
            ..Action::default()
        })
    }
}

pub fn bind_form(request: &str, other_end: Markup) -> Markup {
    let fields = html! {
        (other_end)
        (text("Routing key", "routing_key"))
        (field("Arguments", "arguments", Control::Json).hint(r#"JSON, such as {"x-match": "all", "region": "eu"}"#))
    };
    let done = "The binding is made.";
    html! { (Form { id: "bind", title: "Add a binding", request, submit: "Bind", done, outcome: None, fields }) }
}
