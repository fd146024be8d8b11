//! Filtering, sorting, paging and choosing columns, by RabbitMQ's query parameters.

use std::cmp::Ordering;
use std::time::{Duration, Instant};

use axum::http::header;
use axum::response::IntoResponse;
use serde_json::{Map, Value};

use super::call::Call;
use super::error::{Refusal, Reply, Result};
use super::query::Query;
use crate::access::Pattern;

const DEFAULT_PAGE_SIZE: usize = 100;
const MAX_PAGE_SIZE: usize = 500;
/// Each is worked out for every row.
const MAX_COLUMNS: usize = 200;
/// One match is bounded, but a long list multiplies it.
const MATCHING_TIME: Duration = Duration::from_secs(2);

/// One item of a list. Its fields are worked out on demand, so a page costs little however long the list.
pub trait Row {
    fn name(&self) -> &str;
    fn whole(&self) -> Value;

    fn field(&self, key: &str) -> Option<Value> {
        self.whole().get_mut(key).map(Value::take)
    }

    /// What [`Row::at`] would find, where there is a quicker way to it.
    fn shortcut(&self, _path: &str) -> Option<Value> {
        None
    }

    /// A field by its dotted path.
    fn at(&self, path: &str) -> Option<Value> {
        self.shortcut(path).or_else(|| {
            let mut keys = path.split('.');
            let field = self.field(keys.next()?)?;
            keys.try_fold(field, |mut value, key| Some(value.get_mut(key)?.take()))
        })
    }
}

/// One of admin's rows, with the request that it is shown to.
pub struct Shown<'a, R> {
    pub call: &'a Call,
    pub row: R,
}

pub fn shown<R>(call: &Call, rows: Vec<R>) -> Vec<Shown<'_, R>> {
    rows.into_iter().map(|row| Shown { call, row }).collect()
}

impl Row for Value {
    fn name(&self) -> &str {
        self["name"].as_str().unwrap_or_default()
    }

    fn field(&self, key: &str) -> Option<Value> {
        self.get(key).cloned()
    }

    fn whole(&self) -> Value {
        self.clone()
    }
}

/// Keeps the rows whose names hold the text `name`, in any case, or match it under `use_regex`.
pub fn filter<R: Row>(rows: &mut Vec<R>, query: &Query) -> Result<()> {
    let wanted = query.text("name");
    if query.flag("use_regex")? {
        let pattern = Pattern::new(&format!("(?i){wanted}")).map_err(Refusal::bad_request)?;
        let began = Instant::now();
        rows.retain(|row| began.elapsed() < MATCHING_TIME && pattern.is_match(row.name()));
        if began.elapsed() >= MATCHING_TIME {
            return Err(Refusal::bad_request(format!("the pattern took over {MATCHING_TIME:?} to match; simplify it")));
        }
    } else if !wanted.is_empty() {
        let wanted = wanted.to_lowercase();
        rows.retain(|row| row.name().to_lowercase().contains(&wanted));
    }
    Ok(())
}

/// Sorts by the field `sort`. Rows that tie keep their order.
pub fn sort<R: Row>(rows: &mut Vec<R>, query: &Query) -> Result<()> {
    let (path, reverse) = (query.text("sort"), query.flag("sort_reverse")?);
    if path.is_empty() {
        if reverse {
            rows.reverse();
        }
        return Ok(());
    }
    let mut keyed: Vec<_> = rows.drain(..).map(|row| (row.at(path).unwrap_or_default(), Box::new(row))).collect();
    keyed.sort_by(|(a, _), (b, _)| if reverse { compare(b, a) } else { compare(a, b) });
    rows.extend(keyed.into_iter().map(|(_, row)| *row));
    Ok(())
}

fn compare(a: &Value, b: &Value) -> Ordering {
    let number = |value: &Value| value.as_f64().unwrap_or(f64::NEG_INFINITY);
    (a.as_str(), a.as_bool()).cmp(&(b.as_str(), b.as_bool())).then_with(|| number(a).total_cmp(&number(b)))
}

fn columns(query: &Query) -> Result<Vec<&str>> {
    let columns: Vec<_> = query.text("columns").split(',').map(str::trim).filter(|path| !path.is_empty()).collect();
    match columns.len() {
        ..=MAX_COLUMNS => Ok(columns),
        _ => Err(Refusal::bad_request(format!("columns names at most {MAX_COLUMNS} fields"))),
    }
}

/// The fields named in `columns`, or else all.
fn project(row: &impl Row, columns: &[&str]) -> Value {
    if columns.is_empty() {
        return row.whole();
    }
    let mut chosen = Value::Object(Map::new());
    for path in columns {
        if let Some(value) = row.at(path) {
            // Each key on the way to a value that was found names an object, here as in the row.
            *path.split('.').fold(&mut chosen, |within, key| &mut within[key]) = value;
        }
    }
    chosen
}

/// The row with this name, or else 404.
pub fn named<R: Row>(rows: Vec<R>, name: &str) -> Result<R> {
    rows.into_iter().find(|row| row.name() == name).ok_or_else(Refusal::not_found)
}

pub fn one(row: &impl Row, query: &Query) -> Reply {
    Ok(axum::Json(project(row, &columns(query)?)).into_response())
}

/// An array, or with `page` an object that holds one page. As in RabbitMQ, only a page is filtered.
pub fn list<R: Row>(mut rows: Vec<R>, query: &Query) -> Reply {
    let (total, page, columns) = (rows.len(), query.get::<usize>("page")?, columns(query)?);
    if page.is_some() {
        filter(&mut rows, query)?;
    }
    sort(&mut rows, query)?;
    let json = match page {
        None => array(&rows, &columns),
        Some(page) => {
            let size = query.get("page_size")?.unwrap_or(DEFAULT_PAGE_SIZE);
            if page == 0 || !(1..=MAX_PAGE_SIZE).contains(&size) {
                return Err(Refusal::bad_request(format!("page starts at 1, and page_size is 1 to {MAX_PAGE_SIZE}")));
            }
            let (filtered, pages) = (rows.len(), rows.len().div_ceil(size));
            let items = rows.chunks(size).nth(page - 1).or(rows.is_empty().then_some(&[]));
            let items = items.ok_or_else(|| Refusal::bad_request(format!("page {page} is past the last, {pages}")))?;
            let (count, items) = (items.len(), array(items, &columns));
            format!(
                "{{\"filtered_count\":{filtered},\"item_count\":{count},\"items\":{items},\"page\":{page},\
                 \"page_count\":{pages},\"page_size\":{size},\"total_count\":{total}}}"
            )
        }
    };
    Ok(([(header::CONTENT_TYPE, "application/json")], json).into_response())
}

/// One row at a time, since a tree of values takes many times the memory of its text.
fn array(rows: &[impl Row], columns: &[&str]) -> String {
    let mut json = vec![b'['];
    for (index, row) in rows.iter().enumerate() {
        json.extend((index > 0).then_some(b','));
        serde_json::to_writer(&mut json, &project(row, columns)).expect("a value can be written to memory");
    }
    json.push(b']');
    String::from_utf8(json).expect("JSON is UTF-8")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn columns_may_be_nested_overlapping_or_unknown() {
        let row = json!({"name": "q", "stats": {"in": {"rate": 1.5}, "out": 2}});
        let query = |list: &str| Query::parse(format!("columns={list}").as_bytes());
        let chosen = |list: &str| project(&row, &columns(&query(list)).unwrap());
        assert!(columns(&query(&"name,".repeat(MAX_COLUMNS + 1))).is_err());
        assert_eq!(chosen("stats.in.rate,absent,name.deeper"), json!({"stats": {"in": {"rate": 1.5}}}));
        assert_eq!(chosen("stats.out,stats,stats.in.rate,name"), row);
    }

    #[test]
    fn numbers_sort_by_value_and_ties_keep_their_order() {
        let mut rows = [("a", json!(9)), ("b", json!(null)), ("c", json!(10.5)), ("d", json!(9))]
            .map(|(name, rate)| json!({"name": name, "in": {"rate": rate}}))
            .to_vec();
        sort(&mut rows, &Query::parse(b"sort=in.rate&sort_reverse=true")).unwrap();
        assert_eq!(rows.iter().map(Row::name).collect::<String>(), "cadb");
    }
}
