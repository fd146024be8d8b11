//! Prometheus metrics, under RabbitMQ's names where it has one and otherwise under `leveret_`.
//!
//! The management port has one page, `/metrics`. The Prometheus port has the three of RabbitMQ's plugin.

mod catalog;
mod scrape;

use std::collections::BTreeSet;
use std::sync::Arc;

use axum::extract::{RawQuery, State};
use axum::http::header;
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodRouter, get};
use axum::{Extension, middleware};
use prometheus_client::encoding::prometheus_text;
use prometheus_client::registry::Registry;

use self::scrape::{Page, Scrape};
use super::call::Call;
use super::error::Reply;
use super::tag::Tag;
use super::{Routes, Site};
use crate::admin::Admin;

/// `/metrics` on the management port. Only a monitor sees more than the queues and exchanges of their own vhosts.
pub fn for_user(call: &Call) -> Reply {
    let page = if call.has(Tag::Monitoring) { Page::Management } else { Page::OwnVhosts };
    Ok(render(Scrape::new(call.admin.clone(), call.visible_vhosts(), page)))
}

/// What the Prometheus port serves.
pub fn own_port(site: &Arc<Site>) -> Routes {
    let settings = &site.admin.config().prometheus;
    let (path, main_page) = (&settings.path, if settings.per_object { Page::PerObject } else { Page::Aggregated });
    let routes = Routes::new()
        .route(if path.is_empty() { "/" } else { path }, serve(move |_| main_page.clone()))
        .route(&format!("{path}/per-object"), serve(|_| Page::PerObject))
        .route(&format!("{path}/detailed"), serve(|query| Page::Detailed { families: values(query, "family") }));
    if !settings.needs_login {
        return routes;
    }
    routes.route_layer(middleware::from_extractor_with_state::<Call, _>(site.clone())).layer(Extension(Tag::Monitoring))
}

/// Every value that a query string gives for `key`.
fn values(query: &str, key: &str) -> BTreeSet<String> {
    let fields = url::form_urlencoded::parse(query.as_bytes());
    fields.filter(|(name, _)| name == key).map(|(_, value)| value.into_owned()).collect()
}

fn serve(page: impl Fn(&str) -> Page + Clone + Send + Sync + 'static) -> MethodRouter<Arc<Site>> {
    get(async move |State(site): State<Arc<Site>>, RawQuery(query): RawQuery| -> Reply {
        let query = query.unwrap_or_default();
        let (page, mut vhosts) = (page(&query), site.admin.all_vhosts());
        let wanted = values(&query, "vhost");
        if matches!(page, Page::Detailed { .. }) && !wanted.is_empty() {
            vhosts = vhosts.filter(|name| wanted.contains(name));
        }
        let work = move |admin: &Admin| Ok(render(Scrape::new(admin.clone(), vhosts, page)));
        Ok(site.admin.in_turn(&site.scrapes, work).await?)
    })
}

fn render(scrape: Scrape) -> Response {
    let (mut registry, mut text) = (Registry::default(), String::new());
    registry.register_collector(Box::new(scrape));
    prometheus_text::encode(&mut text, &registry).expect("writing to memory does not fail");
    ([(header::CONTENT_TYPE, prometheus_text::CONTENT_TYPE)], text).into_response()
}
