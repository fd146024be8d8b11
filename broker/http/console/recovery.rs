//! Dead letters and delayed messages.

use maud::{Markup, html};
use serde_json::json;

use super::forms::Action;
use super::layout::Page;
use super::messages;
use super::table::{paged, table};
use super::widgets::{card, counted, empty, exchange_anchor, grouped, link, moment, queue_anchor, request};
use crate::admin::{DeadLetterGroup, ExchangeRow, InVhost, Message};
use crate::http::call::Call;
use crate::http::error::Result;
use crate::http::path::{given, segment};

const CARDS_PER_PAGE: usize = 10;
const GROUPS_SHOWN: usize = 200;
/// Grouping reads every message, so a longer queue is grouped only when it is asked for by name.
const GROUPED_UNASKED: u64 = 50_000;

/// A queue or a delayed exchange, and how many messages it has.
#[derive(Clone)]
struct Holder {
    vhost: String,
    name: String,
    count: u64,
}

impl Holder {
    fn address(&self, path: &str) -> String {
        link(path, &[("vhost", &self.vhost), ("name", &self.name)])
    }

    /// How many messages to show.
    fn sample(call: &Call) -> Option<u64> {
        Some(if call.names.name.is_empty() { 5 } else { 100 })
    }

    fn footnote(&self, call: &Call, shown: usize, path: &str) -> Markup {
        html! {
            @if (shown as u64) < self.count {
                p.note {
                    "The first " (shown) " of " (grouped(self.count)) ". "
                    @if call.names.name.is_empty() { a href=(self.address(path)) { "Show more" } }
                }
            }
        }
    }
}

/// A card's buttons and its body.
type Contents = (Markup, Markup);

/// Each is drawn before the next is read, so that the messages of only one are in memory.
async fn cards<F: Future<Output = Result<Contents>>>(
    call: &Call,
    holders: &[Holder],
    nothing: Markup,
    anchor: fn(&str, &str) -> Markup,
    contents: impl Fn(Call, Holder) -> F,
) -> Result<Markup> {
    let (shown, pager) = paged(call, holders, CARDS_PER_PAGE)?;
    let mut cards = Vec::new();
    for holder in shown {
        let contents = contents(call.clone(), holder.clone()).await;
        let (buttons, body) = contents.unwrap_or_else(|refusal| (html! {}, messages::withheld(refusal)));
        let Holder { vhost, name, count } = holder;
        let title = html! { (anchor(vhost, name)) small { (counted(*count, "message")) " in vhost " (vhost) } };
        cards.push(card(title, buttons, body));
    }
    Ok(html! {
        @for card in cards { (card) }
        @if holders.is_empty() { section.card { (nothing) } }
        (pager)
    })
}

pub async fn dead_letters(call: Call) -> Result<Page> {
    let holders = call.read(dead_letter_queues).await?;
    let hint = "Messages that expire, overflow or are rejected appear here, if their queue has a dead-letter exchange.";
    let body = cards(&call, &holders, empty("No dead letters", hint), queue_anchor, dead_letters_in).await?;
    let about = html! { "Grouped by where and why they last died. A replay returns each to that queue." };
    Ok(Page { about, body, ..Page::titled("Dead letters") })
}

fn dead_letter_queues(call: &Call) -> Result<Vec<Holder>> {
    let scope = call.scope()?;
    let queues = match given(&call.names.name) {
        None => call.admin.list_dead_letter_queues(&scope),
        Some(name) => scope.names().map(|vhost| InVhost { vhost: vhost.clone(), item: name.into() }).collect(),
    };
    let holders = queues.into_iter().filter_map(|InVhost { vhost, item: name }| {
        let count = call.admin.queue(&vhost, &name).ok()?.stats.ready;
        (count > 0).then(|| Holder { vhost: vhost.to_string(), name, count })
    });
    Ok(holders.collect())
}

async fn dead_letters_in(call: Call, holder: Holder) -> Result<Contents> {
    let Holder { vhost, name, count } = &holder;
    let is_grouped = *count <= GROUPED_UNASKED || !call.names.name.is_empty();
    let groups = if is_grouped { Some(call.admin.dead_letters(vhost, name).await?) } else { None };
    let gather = call.admin.peek(vhost, name, Holder::sample(&call))?.gather();
    call.with_messages(gather, move |call, found| draw_dead_letters(call, &holder, groups, &found)).await
}

fn draw_dead_letters(
    call: &Call,
    holder: &Holder,
    groups: Option<Vec<DeadLetterGroup>>,
    found: &[Message],
) -> Contents {
    let Holder { vhost, name, count } = holder;
    let (is_grouped, groups) = (groups.is_some(), groups.unwrap_or_default());
    let replay = |label: &str, class: &str, count: u64, destination: &str, body| {
        html! {
            (Action {
                label,
                class,
                question: &format!("Replay from {name}?"),
                warning: &format!("{} will go back to {destination}.", counted(count, "message")),
                request: &request("POST", &["queues", vhost, name, "replay"]),
                body: Some(body),
                outcome: Some("moved"),
                ..Action::default()
            })
        }
    };
    let rows = html! {
        @for DeadLetterGroup { queue, reason, count, oldest_at } in groups.iter().take(GROUPS_SHOWN) {
            tr {
                @if queue.is_empty() {
                    td.muted colspan="2" { "Never died" }
                } @else {
                    td { (queue_anchor(vhost, queue)) }
                    td { (messages::reason(*reason)) }
                }
                td { (grouped(*count)) }
                td.muted { (moment(*oldest_at)) }
                td.buttons {
                    @if let Some(reason) = reason.filter(|_| !queue.is_empty()) {
                        (replay("Replay", "small", *count, queue, json!({"died_in": queue, "reason": reason.name()})))
                    }
                }
            }
        }
    };
    let body = html! {
        @if is_grouped {
            (table(&["Died in", "Reason", "Messages", "Oldest", ""], rows))
            @if groups.len() > GROUPS_SHOWN {
                p.note { "The first " (GROUPS_SHOWN) " of " (counted(groups.len() as u64, "group")) "." }
            }
        } @else {
            p.note { a href=(holder.address("/dead-letters")) { "Group them" } ", which reads the whole queue." }
        }
        h3 { "At the head of the queue" }
        @for (index, message) in found.iter().enumerate() {
            (messages::message(vhost, message, index == 0 && !call.names.name.is_empty()))
        }
        (holder.footnote(call, found.len(), "/dead-letters"))
    };
    let dead =
        count.saturating_sub(groups.iter().filter(|group| group.queue.is_empty()).map(|group| group.count).sum());
    let all = html! { @if dead > 0 { (replay("Replay all", "small primary", dead, "where each died", json!({}))) } };
    (all, body)
}

pub async fn delayed(call: Call) -> Result<Page> {
    let holders = call.read(delayed_exchanges).await?;
    let hint = "Declare an exchange of type x-delayed-message, and publish to it with an x-delay header.";
    let body = cards(&call, &holders, empty("No delayed exchanges", hint), exchange_anchor, delayed_in).await?;
    let about = html! { "Held by their exchanges until they are due, and listed in the order of arrival." };
    Ok(Page { about, body, ..Page::titled("Delayed messages") })
}

fn delayed_exchanges(call: &Call) -> Result<Vec<Holder>> {
    let mut holders = Vec::new();
    for ExchangeRow { vhost, spec, delayed, .. } in call.admin.list_exchanges(&call.scope()?) {
        if let Some(count) = delayed
            && given(&call.names.name).is_none_or(|name| name == spec.name)
        {
            holders.push(Holder { vhost: vhost.to_string(), name: spec.name, count });
        }
    }
    Ok(holders)
}

async fn delayed_in(call: Call, holder: Holder) -> Result<Contents> {
    let gather = call.admin.list_delayed(&holder.vhost, &holder.name, Holder::sample(&call))?.gather();
    call.with_messages(gather, move |call, found| draw_delayed(call, &holder, &found)).await
}

fn draw_delayed(call: &Call, holder: &Holder, found: &[Message]) -> Contents {
    let Holder { vhost, name, count } = holder;
    if found.is_empty() {
        return (html! {}, empty("Nothing is waiting", "Publish to this exchange with an x-delay header."));
    }
    let cancel = |label: &str, warning: &str, query: &str| {
        html! {
            (Action {
                label,
                class: "small danger",
                question: "Cancel for good?",
                warning,
                request: &format!("{}?{query}", request("DELETE", &["exchanges", vhost, name, "delayed"])),
                outcome: Some("cancelled"),
                ..Action::default()
            })
        }
    };
    let row = |message: &Message| {
        let id = message.properties().message_id.and_then(|id| str::from_utf8(id).ok());
        html! {
            tr {
                td.nowrap { (message.due_at.map(moment).unwrap_or_default()) }
                td { (String::from_utf8_lossy(&message.routing_key)) }
                td { @if let Some(id) = id { code { (id) } } @else { span.muted { "none" } } }
                td.fill { (messages::preview(message)) }
                td.buttons {
                    @if let Some(id) = id {
                        @let warning = format!("Every message of {name} with the id '{id}' will be dropped.");
                        (cancel("Cancel message", &warning, &format!("message_id={}", segment(id))))
                    }
                }
            }
        }
    };
    let body = html! {
        (table(&["Due", "Routing key", "Message id", "Payload", ""], html! { @for message in found { (row(message)) } }))
        (holder.footnote(call, found.len(), "/delayed"))
    };
    let warning = format!("{} of {name} will be dropped.", counted(*count, "delayed message"));
    (cancel("Cancel all", &warning, "all=true"), body)
}
