//! Tables, and the long ones that can be searched, sorted and paged.

use maud::{Markup, html};

use super::widgets::{empty, grouped, link};
use crate::http::call::Call;
use crate::http::error::Result;
use crate::http::listing::{self, Row};

const PAGE_SIZE: usize = 50;

/// A heading, and the API's field that it sorts by, if any.
#[derive(Clone, Copy)]
pub enum Column {
    Text(&'static str, &'static str),
    Number(&'static str, &'static str),
}

pub fn table(headings: &[&str], rows: Markup) -> Markup {
    html! {
        div.scroll { table { thead { tr { @for heading in headings { th { (heading) } } } } tbody { (rows) } } }
    }
}

/// This page's address with some of its query changed.
fn here(call: &Call, changes: &[(&str, &str)]) -> String {
    let all = call.query.0.iter().map(|(key, value)| (&**key, &**value));
    let kept = all.filter(|(key, _)| changes.iter().all(|(changed, _)| changed != key));
    link("", &kept.chain(changes.iter().copied()).collect::<Vec<_>>())
}

fn heading(call: &Call, column: Column) -> Markup {
    let (Column::Text(label, field) | Column::Number(label, field)) = column;
    let is_number = matches!(column, Column::Number(..));
    let reversed = (call.query.text("sort") == field).then(|| call.query.text("sort_reverse") == "true");
    let next = reversed.map_or(is_number, |reversed| !reversed).to_string();
    let order = reversed.map(|reversed| if reversed { "descending" } else { "ascending" });
    html! {
        @if field.is_empty() {
            th.number[is_number] { (label) }
        } @else {
            th.number[is_number] aria-sort=[order] {
                a href=(here(call, &[("sort", field), ("sort_reverse", &next), ("page", "")])) { (label) }
            }
        }
    }
}

/// The page of `rows` that the query asks for, or the nearest, and the links to its neighbours.
pub fn paged<'r, R>(call: &Call, rows: &'r [R], size: usize) -> Result<(&'r [R], Markup)> {
    let pages = rows.len().div_ceil(size).max(1);
    let page = call.query.get("page")?.unwrap_or(1).clamp(1, pages);
    let (first, end) = ((page - 1) * size, rows.len().min(page * size));
    let step = |label: &str, to: usize| {
        let href = (1..=pages).contains(&to).then(|| here(call, &[("page", &to.to_string())]));
        html! { a.button.small href=[href] { (label) } }
    };
    let pager = html! {
        @if pages > 1 {
            nav.pager aria-label="Pages" {
                span { (grouped(first as u64 + 1)) "–" (grouped(end as u64)) " of " (grouped(rows.len() as u64)) }
                (step("Previous", page - 1))
                (step("Next", page + 1))
            }
        }
    };
    Ok((&rows[first..end], pager))
}

/// Searches by `name`, and keeps the rest of the query but the page.
pub fn search(call: &Call, label: &str) -> Markup {
    html! {
        form.search role="search" {
            @for (key, value) in call.query.0.iter().filter(|(key, _)| !matches!(key.as_str(), "name" | "page")) {
                input type="hidden" name=(key) value=(value);
            }
            input type="search" name="name" value=(call.query.text("name")) placeholder=(label) aria-label=(label)
                autocomplete="off";
        }
    }
}

/// `nothing` is shown if there are no rows at all.
pub fn browsable<R: Row>(
    call: &Call,
    mut rows: Vec<R>,
    columns: &[Column],
    nothing: Markup,
    cells: impl Fn(&R) -> Markup,
) -> Result<Markup> {
    let is_bare = rows.is_empty();
    listing::filter(&mut rows, &call.query)?;
    listing::sort(&mut rows, &call.query)?;
    let (shown, pager) = paged(call, &rows, PAGE_SIZE)?;
    Ok(html! {
        section.card {
            header { (search(call, "Search by name")) }
            div #rows data-live {
                @if is_bare {
                    (nothing)
                } @else if shown.is_empty() {
                    (empty("Nothing has such a name", "Try a shorter part of it, or another vhost."))
                } @else {
                    div.scroll {
                        table {
                            thead { tr { @for &column in columns { (heading(call, column)) } } }
                            tbody { @for row in shown { tr { (cells(row)) } } }
                        }
                    }
                    (pager)
                }
            }
        }
    })
}
