//! The first page: totals, charts, and memory and disk against their limits.

use maud::{Markup, html};

use super::chart::charts;
use super::layout::Page;
use super::widgets::{bytes, card, grouped, span, tiles};
use crate::admin::{Place, Status, Totals};
use crate::http::call::Call;
use crate::http::error::Result;
use crate::http::tag::Tag;
use crate::resources::Alarm;

pub fn page(call: &Call) -> Result<Page> {
    let vhosts = call.watched_scope()?;
    let totals = Totals::of(&vhosts, &call.admin.list_connections(call.clients()?));
    let figures = [
        ("Ready", totals.ready),
        ("Unacked", totals.unacknowledged),
        ("Delayed", totals.delayed),
        ("Queues", totals.queues),
        ("Consumers", totals.consumers),
        ("Connections", totals.connections),
    ];
    let unreadable = Some(("Unreadable on disk", totals.unreadable)).filter(|_| totals.unreadable > 0);
    let figures = Vec::from_iter(figures.into_iter().chain(unreadable).map(|(label, figure)| (label, grouped(figure))));
    let status = call.has(Tag::Monitoring).then(|| call.admin.status());
    let ports = call.admin.setup().listeners.iter().filter(|listener| matches!(listener.place, Place::Tcp(_)));
    let about = html! {
        span #uptime data-live {
            (call.admin.setup().node_name) @if let Some(status) = &status { " · up " (span(status.uptime)) }
        }
    };
    let body = html! {
        div #overview .stack data-live {
            (tiles(&figures))
            (charts(&call.site.history.of_vhosts(&vhosts), totals.ready, totals.unacknowledged))
            @if let Some(status) = &status {
                div.columns { (memory(status)) (disk(status)) }
                (card("Ports", html! {}, html! {
                    p.inset { @for listener in ports { span.pair { (listener) } } }
                }))
            }
        }
    };
    Ok(Page { about, body, ..Page::titled("Overview") })
}

/// What a gauge's colour means.
#[derive(Clone, Copy)]
struct State {
    class: &'static str,
    label: &'static str,
}

const FINE: State = State { class: "good", label: "Healthy" };
const PAGING: State = State { class: "warn", label: "Paging to disk" };
const BLOCKING: State = State { class: "bad", label: "Publishers blocked" };

fn memory(status: &Status) -> Markup {
    let readings = &status.readings;
    let state = match status.alarms.contains(&Alarm::Memory) {
        true => BLOCKING,
        false if status.paging => PAGING,
        false => FINE,
    };
    let marks = [("warn", "Paging point", readings.paging_point()), ("bad", "Watermark", readings.watermark_bytes())];
    let detail = format!("in use of {}; messages take {}", bytes(readings.total_memory), bytes(status.message_bytes));
    gauge("Memory", state, readings.resident_memory, &detail, &marks)
}

fn disk(status: &Status) -> Markup {
    let readings = &status.readings;
    let state = if status.alarms.contains(&Alarm::Disk) { BLOCKING } else { FINE };
    let detail = format!("free; the store takes {}", bytes(status.journal_bytes + status.segment_bytes));
    gauge("Disk", state, readings.free_disk, &detail, &[("bad", "Limit", readings.disk_limit_bytes())])
}

/// A bar whose scale leaves a little room after the value and every mark.
fn gauge(title: &str, state: State, value: u64, detail: &str, marks: &[(&str, &str, u64)]) -> Markup {
    let scale = marks.iter().map(|mark| mark.2).fold(value, u64::max).max(1) as f64 * 1.15;
    let at = |amount: u64| format!("{:.2}%", (amount as f64 / scale * 100.0).max(0.8));
    let body = html! {
        div.gauge {
            p { b { (bytes(value)) } " " (detail) }
            svg height="20" aria-hidden="true" {
                rect.track y="5" width="100%" height="10" rx="5" {}
                rect class=(state.class) y="5" width=(at(value)) height="10" rx="5" {}
                @for &(class, _, amount) in marks { rect class={"mark " (class)} x=(at(amount)) width="5" height="20" rx="2" {} }
            }
        }
        ul.legend { @for &(class, label, amount) in marks { li { i class=(class) {} (label) b { (bytes(amount)) } } } }
    };
    card(title, html! { span class={"state " (state.class)} { (state.label) } }, body)
}
