//! A picture of a vhost, with what the topology check finds marked on it.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};

use maud::{Markup, html};

use super::graph::{BOX_HEIGHT, Drawing, Edge, LETTER_WIDTH};
use super::layout::Page;
use super::table::search;
use super::widgets::{address, anchor, card, counted, empty, grouped, link};
use crate::admin::{Finding, Scope, Wire, WireKind};
use crate::http::call::Call;
use crate::http::error::Result;
use crate::routing::Destination;

/// More than this is unreadable, and slow to lay out.
const MOST_NODES: usize = 60;
const MOST_EDGES: usize = 90;
const MOST_VHOSTS: usize = 4;
const MOST_FINDINGS: usize = 50;
const LONGEST_LABEL: usize = 30;

pub fn page(call: &Call) -> Result<Page> {
    let vhosts = call.scope()?;
    let body = html! {
        @for (name, vhost) in vhosts.split().take(MOST_VHOSTS) { (picture(call, &name, &vhost)) }
        @if vhosts.names().len() > MOST_VHOSTS { p.note { "Choose a vhost to see those after the first " (MOST_VHOSTS) "." } }
        @if vhosts.names().len() == 0 { (empty("No vhost is open to you", "Ask an administrator for permissions.")) }
    };
    let about = html! { "Where messages go, and where they would be stranded." };
    Ok(Page { about, actions: search(call, "Show what is near a name"), body, ..Page::titled("Topology") })
}

fn picture(call: &Call, vhost: &str, scope: &Scope) -> Markup {
    let wires: Vec<_> = call.admin.list_wires(scope).into_iter().map(|row| row.item).collect();
    let findings: Vec<_> = call.admin.list_findings(scope).into_iter().map(|row| row.item).collect();
    let (groups, left_out) = choose(&wires, &findings, &call.names.name.to_lowercase());
    let verdict = html! {
        @if findings.is_empty() {
            span.state.good { "No problems found" }
        } @else {
            span.state.bad { (counted(findings.len() as u64, "problem")) }
        }
    };
    let body = html! {
        @if !findings.is_empty() {
            ol.findings {
                @for Finding { subject, problem } in findings.iter().take(MOST_FINDINGS) {
                    li { span { (anchor(vhost, subject)) ": " (problem) "." } }
                }
            }
        }
        @if groups.is_empty() {
            (empty("Nothing to draw", "Queues and exchanges appear here once a binding or a dead-letter exchange joins them."))
        } @else {
            div.graph tabindex="0" { @for nodes in &groups { (draw(call, vhost, nodes, &wires, &findings)) } }
            ul.legend {
                li { i.wire {} "Binding" } li { i.wire.dead {} "Dead letters" } li { i.wire.alternate {} "Alternate exchange" }
                @if left_out > 0 { li { (grouped(left_out as u64)) " more are not drawn. Search to see them." } }
            }
        }
    };
    card(html! { a.name href=(link("/topology", &[("vhost", vhost)])) { "Vhost " (vhost) } }, verdict, body)
}

/// The connected groups to draw, and how many nodes did not fit. They grow outwards from the names that hold
/// `wanted`, those with findings first.
fn choose<'w>(wires: &'w [Wire], findings: &'w [Finding], wanted: &str) -> (Vec<Vec<&'w Destination>>, usize) {
    let mut neighbours = BTreeMap::<_, BTreeSet<_>>::new();
    for Wire { from, to, .. } in wires {
        neighbours.entry(from).or_default().insert(to);
        neighbours.entry(to).or_default().insert(from);
    }
    findings.iter().for_each(|finding| _ = neighbours.entry(&finding.subject).or_default());
    let seeds = findings.iter().map(|finding| &finding.subject).chain(neighbours.keys().copied());
    let (mut groups, mut seen) = (Vec::new(), BTreeSet::new());
    for seed in seeds.filter(|seed| seed.name().to_lowercase().contains(wanted)) {
        let (mut group, mut pending) = (Vec::new(), VecDeque::from([seed]));
        while seen.len() < MOST_NODES
            && let Some(node) = pending.pop_front()
        {
            if seen.insert(node) {
                group.push(node);
                pending.extend(&neighbours[node]);
            }
        }
        groups.extend((!group.is_empty()).then_some(group));
    }
    groups.sort_by_key(|group| std::cmp::Reverse(group.len()));
    (groups, neighbours.len() - seen.len())
}

fn shortened(text: &str) -> String {
    text.char_indices().nth(LONGEST_LABEL).map_or_else(|| text.into(), |(end, _)| format!("{}…", &text[..end]))
}

/// What is written under a node's name, or `None` if there is no such queue or exchange.
fn caption(call: &Call, vhost: &str, node: &Destination) -> Option<String> {
    Some(match node {
        Destination::Exchange(name) => call.admin.exchange(vhost, name).ok()?.spec.kind.to_string(),
        Destination::Queue(name) => counted(call.admin.queue(vhost, name).ok()?.stats.messages(), "message"),
    })
}

fn draw(call: &Call, vhost: &str, nodes: &[&Destination], wires: &[Wire], findings: &[Finding]) -> Markup {
    let places: HashMap<_, _> = nodes.iter().copied().zip(0..).collect();
    let joined = wires.chunk_by(|a, b| (a.kind, &a.from, &a.to) == (b.kind, &b.from, &b.to)).filter_map(|parallel| {
        let Wire { kind, from, to, key } = &parallel[0];
        let (from, to) = (*places.get(from)?, *places.get(to)?);
        let more = if parallel.len() > 1 { format!(" +{}", parallel.len() - 1) } else { String::new() };
        Some((*kind, Edge { from, to, label: shortened(key) + &more }))
    });
    let (kinds, edges): (Vec<_>, Vec<_>) = joined.take(MOST_EDGES + 1).unzip();
    let (is_cut, edges) = (edges.len() > MOST_EDGES, &edges[..edges.len().min(MOST_EDGES)]);
    let texts: Vec<_> = nodes.iter().map(|node| (shortened(node.name()), caption(call, vhost, node))).collect();
    let width = |(name, caption): &(String, Option<String>)| {
        let letters = name.chars().count().max(caption.as_ref().map_or(14, String::len));
        (letters as f64 * 3.7).ceil() * 2.0 + 36.0
    };
    let widths: Vec<_> = texts.iter().map(width).collect();
    let drawing = Drawing::of(&widths, edges);
    let (width, height) = drawing.size;
    html! {
        svg viewBox={"0 0 " (width) " " (height)} width=(width) height=(height) {
            marker #arrow viewBox="0 0 8 8" refX="8" refY="4" markerWidth="6" markerHeight="6" orient="auto-start-reverse" {
                path d="M0 0L8 4L0 8z" {}
            }
            @for (curve, &kind) in drawing.curves.iter().zip(&kinds) {
                path.wire.dead[kind == WireKind::DeadLetter].alternate[kind == WireKind::Alternate].reversed[curve.reversed]
                    d=(curve.path) {}
            }
            @for (curve, Edge { label, .. }) in drawing.curves.iter().zip(edges).filter(|(_, edge)| !edge.label.is_empty()) {
                @let ((x, y), half) = (curve.label_at, label.chars().count() as f64 * LETTER_WIDTH / 2.0 + 3.0);
                rect.backing x=(x - half) y=(y - 8.0) width=(half * 2.0) height="16" rx="4" {}
                text.key x=(x) y=(y) { (label) }
            }
            @for (index, &node) in nodes.iter().enumerate() {
                @let ((left, top), width, (name, caption)) = (drawing.corners[index], widths[index], &texts[index]);
                @let finding = findings.iter().take(MOST_FINDINGS).position(|finding| finding.subject == *node);
                a class={"node " (node.kind()) @if caption.is_none() { " missing" } @if finding.is_some() { " faulty" }}
                    href=[caption.as_ref().map(|_| address(vhost, node))]
                    transform={"translate(" (left) " " (top) ")"} {
                    title { (node.kind()) " " (node.name()) }
                    rect width=(width) height=(BOX_HEIGHT) rx=(if matches!(node, Destination::Queue(_)) { 7 } else { 23 }) {}
                    text x=(width / 2.0) y="17" { (name) }
                    text.caption x=(width / 2.0) y="33" { (caption.as_deref().unwrap_or("does not exist")) }
                    @if let Some(place) = finding {
                        circle cx=(width - 3.0) cy="2" r="10" {}
                        text.number x=(width - 3.0) y="2" { (place + 1) }
                    }
                }
            }
        }
        @if is_cut { p.note { "Only the first " (MOST_EDGES) " links of this group are drawn." } }
    }
}
