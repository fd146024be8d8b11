//! The small parts that pages share: addresses, figures, cards and empty states.

use std::time::{Duration, SystemTime};

use bytesize::ByteSize;
use maud::{Markup, Render, html};
use serde_json::Value;

use crate::http::path::{exchange_name, segment};
use crate::routing::Destination;

/// A page's address, relative to the page that links to it, so that it holds under any path prefix.
/// With no path it is this page's. Empty values are left out.
pub fn link(path: &str, query: &[(&str, &str)]) -> String {
    with_query(&if path.is_empty() { String::new() } else { format!(".{path}") }, query)
}

/// Empty values are left out.
pub fn with_query(path: &str, query: &[(&str, &str)]) -> String {
    let pairs = query.iter().filter(|(_, value)| !value.is_empty());
    let query = url::form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish();
    if query.is_empty() { path.into() } else { format!("{path}?{query}") }
}

/// A method and an address in the API, as the script takes them. It resolves the address against its own.
pub fn request(method: &str, path: &[&str]) -> String {
    path.iter().fold(format!("{method} /api"), |request, name| format!("{request}/{}", segment(name)))
}

pub fn address(vhost: &str, of: &Destination) -> String {
    link(&format!("/{}", of.kind()), &[("vhost", vhost), ("name", exchange_name(of.name()))])
}

pub fn anchor(vhost: &str, to: &Destination) -> Markup {
    html! { a.name href=(address(vhost, to)) { (exchange_name(to.name())) } }
}

pub fn queue_anchor(vhost: &str, name: &str) -> Markup {
    anchor(vhost, &Destination::Queue(name.into()))
}

pub fn exchange_anchor(vhost: &str, name: &str) -> Markup {
    anchor(vhost, &Destination::Exchange(name.into()))
}

/// With commas between the thousands.
pub fn grouped(number: u64) -> String {
    if number < 1000 { number.to_string() } else { format!("{},{:03}", grouped(number / 1000), number % 1000) }
}

pub fn counted(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", grouped(number), if number == 1 { "" } else { "s" })
}

pub fn per_second(rate: f64) -> String {
    if rate > 0.0 && rate < 10.0 { format!("{rate:.1}/s") } else { format!("{}/s", grouped(rate.round() as u64)) }
}

pub fn bytes(count: u64) -> String {
    ByteSize(count).display().si().to_string()
}

/// In its two largest units.
pub fn span(length: Duration) -> String {
    let units = humantime::format_duration(Duration::from_secs(length.as_secs())).to_string();
    units.split(' ').take(2).collect::<Vec<_>>().join(" ")
}

/// How long ago, or how soon.
pub fn moment(unix_ms: u64) -> String {
    let (now, then) = (SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default(), Duration::from_millis(unix_ms));
    if then > now { format!("in {}", span(then - now)) } else { format!("{} ago", span(now - then)) }
}

/// A string as it is, nothing for null, and anything else as JSON.
pub fn plain(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Null => String::new(),
        other => other.to_string(),
    }
}

pub fn number_cell(number: u64) -> Markup {
    html! { td.number.zero[number == 0] { (grouped(number)) } }
}

pub fn rate_cell(rate: f64) -> Markup {
    html! { td.number.zero[rate == 0.0] { (per_second(rate)) } }
}

pub fn badge(label: &str, meaning: &str) -> Markup {
    html! { abbr.badge title=(meaning) { (label) } }
}

/// The entries of a JSON object.
pub fn pairs(object: &Value) -> Markup {
    html! {
        @for (key, value) in object.as_object().into_iter().flatten() {
            span.pair { (key) " " b { @if value == "" { "\"\"" } @else { (plain(value)) } } }
        }
    }
}

pub fn card(title: impl Render, beside: Markup, body: Markup) -> Markup {
    html! { section.card { header { h2 { (title) } div.actions { (beside) } } (body) } }
}

pub fn empty(what: &str, hint: impl Render) -> Markup {
    html! { div.empty { strong { (what) } p { (hint) } } }
}

pub fn tiles(figures: &[(&str, String)]) -> Markup {
    html! { dl.tiles { @for (label, figure) in figures { div { dt { (label) } dd { (figure) } } } } }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_read_as_people_write_them() {
        assert_eq!([0, 999, 1000, 12_003_040].map(grouped), ["0", "999", "1,000", "12,003,040"]);
        assert_eq!([0.0, 0.2, 1234.6].map(per_second), ["0/s", "0.2/s", "1,235/s"]);
        assert_eq!([0, 3725].map(|seconds| span(Duration::from_secs(seconds))), ["0s", "1h 2m"]);
    }
}
