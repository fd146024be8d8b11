//! The console: pages drawn on the server, and one script that keeps them fresh and sends their forms to the API.

mod access;
mod chart;
mod clients;
mod exchanges;
mod forms;
mod graph;
mod layout;
mod login;
mod messages;
mod overview;
mod policies;
mod queue;
mod queues;
mod recovery;
mod sections;
mod table;
mod topology;
mod widgets;

use std::sync::Arc;

use axum::extract::State;
use axum::http::{StatusCode, Uri, header};
use axum::response::{IntoResponse, Redirect};
use axum::routing::{MethodRouter, get, post};
use maud::html;

use self::layout::Page;
use self::sections::Section;
use super::call::Call;
use super::error::{Refusal, Result};
use super::{Routes, Site};

pub fn routes() -> Routes {
    let asset = |kind: &'static str, text: &'static str| get(async move || ([(header::CONTENT_TYPE, kind)], text));
    Routes::new()
        .route("/", listing("/", overview::page))
        .route("/queues", listing("/queues", queues::page))
        .route("/queue", page("/queues", queue::page))
        .route("/exchanges", listing("/exchanges", exchanges::list))
        .route("/exchange", listing("/exchanges", exchanges::page))
        .route("/topology", listing("/topology", topology::page))
        .route("/dead-letters", page("/dead-letters", recovery::dead_letters))
        .route("/delayed", page("/delayed", recovery::delayed))
        .route("/connections", listing("/connections", clients::connections))
        .route("/channels", listing("/channels", clients::channels))
        .route("/policies", listing("/policies", policies::page))
        .route("/users", listing("/users", access::users))
        .route("/vhosts", listing("/vhosts", access::vhosts))
        .route("/definitions", listing("/definitions", access::definitions))
        .route("/login", get(login::form).post(login::log_in))
        .route("/logout", post(login::log_out))
        .route("/console.css", asset("text/css; charset=utf-8", include_str!("assets/console.css")))
        .route("/console.js", asset("text/javascript; charset=utf-8", include_str!("assets/console.js")))
        .route("/logo.svg", asset("image/svg+xml", include_str!("assets/logo.svg")))
        .fallback(listing("/", |_| Err(Refusal::not_found())))
}

/// A page that reads no messages.
fn listing(section: &str, draw: fn(&Call) -> Result<Page>) -> MethodRouter<Arc<Site>> {
    page(section, move |call| async move { call.read(draw).await })
}

/// A page takes names from its query, because a browser would resolve a name such as `..` in a path.
fn page<F>(section: &str, draw: impl Fn(Call) -> F + Copy + Send + Sync + 'static) -> MethodRouter<Arc<Site>>
where
    F: Future<Output = Result<Page>> + Send + 'static,
{
    let section = Section::at(section);
    get(move |State(site): State<Arc<Site>>, uri: Uri, call: Result<Call>| async move {
        let Ok(mut call) = call else {
            return Ok(Redirect::to(&widgets::with_query(&site.address("/login"), &[("next", &uri.to_string())]))
                .into_response());
        };
        (call.names.vhost, call.names.name) = (call.query.text("vhost").into(), call.query.text("name").into());
        let drawn = match section.tag.check(&call.user) {
            Ok(()) => draw(call.clone()).await,
            Err(refusal) => Err(refusal),
        };
        let (status, page) =
            drawn.map_or_else(|refusal| refused(&site, section, refusal), |page| (StatusCode::OK, page));
        call.read(move |call| Ok((status, layout::frame(call, section, page)).into_response())).await
    })
}

fn refused(site: &Site, section: &Section, Refusal { status, reason, .. }: Refusal) -> (StatusCode, Page) {
    let body = widgets::empty(&reason, html! { a href=(site.address(section.path)) { "Back to " (section.label) } });
    (status, Page { body: html! { section.card { (body) } }, ..Page::titled("This page cannot be shown") })
}
