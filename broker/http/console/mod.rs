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
mod table;
mod topology;
mod widgets;

use std::sync::Arc;

use axum::http::{StatusCode, Uri, header};
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::{MethodRouter, get, post};
use maud::html;

use self::layout::{Page, Section};
use super::call::Call;
use super::error::{Refusal, Result};
use super::{Routes, Site};

pub fn routes() -> Routes {
    let asset = |kind: &'static str, text: &'static str| get(async move || ([(header::CONTENT_TYPE, kind)], text));
    let mut routes = Routes::new();
    for section in layout::SECTIONS {
        routes = routes.route(section.path, page(section, section.draw));
    }
    routes
        .route("/queue", page(&layout::QUEUES, queue::page))
        .route("/exchange", page(&layout::EXCHANGES, exchanges::page))
        .route("/login", get(login::form).post(login::log_in))
        .route("/logout", post(login::log_out))
        .route("/console.css", asset("text/css; charset=utf-8", include_str!("assets/console.css")))
        .route("/console.js", asset("text/javascript; charset=utf-8", include_str!("assets/console.js")))
        .route("/logo.svg", asset("image/svg+xml", include_str!("assets/logo.svg")))
        .fallback(page(&layout::OVERVIEW, |_| Err(Refusal::not_found())))
}

/// A page takes names from its query, because a browser would resolve a name such as `..` in a path.
fn page(section: &'static Section, draw: fn(&Call) -> Result<Page>) -> MethodRouter<Arc<Site>> {
    get(async move |uri: Uri, call: Result<Call>| {
        let Ok(mut call) = call else {
            return Ok(Redirect::to(&widgets::link("/login", &[("next", &uri.to_string())])).into_response());
        };
        (call.names.vhost, call.names.name) = (call.query.text("vhost").into(), call.query.text("name").into());
        call.read(move |call| Ok(respond(&call, section, draw))).await
    })
}

fn respond(call: &Call, section: &Section, draw: fn(&Call) -> Result<Page>) -> Response {
    let (status, page) = match section.tag.check(&call.user).and_then(|()| draw(call)) {
        Ok(page) => (StatusCode::OK, page),
        Err(Refusal { status, reason, .. }) => {
            let body = widgets::empty(&reason, html! { a href=(section.path) { "Back to " (section.label) } });
            (status, Page { body: html! { section.card { (body) } }, ..Page::titled("This page cannot be shown") })
        }
    };
    (status, layout::frame(call, section, page)).into_response()
}

/// Waits for the disk, which a page may do because it is drawn off the runtime's threads.
fn wait<T>(future: impl Future<Output = T>) -> T {
    tokio::runtime::Handle::current().block_on(future)
}
