//! Logging in and out.

use std::sync::Arc;

use axum::Extension;
use axum::extract::{RawQuery, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Redirect, Response};
use maud::{Markup, html};

use super::layout;
use crate::http::Site;
use crate::http::error::{Refusal, Reply};
use crate::http::payload::Payload;
use crate::http::query::Query;
use crate::login::Credentials;
use crate::node::clients::Ends;
use crate::product::PRODUCT_NAME;

/// Anyone may send one, so it is small.
const FORM_BYTES: usize = 16 << 10;

fn page(site: &Site, fields: &Query, error: Option<&str>) -> Markup {
    let form = html! {
        form.login method="post" action=(site.address("/login")) {
            img src=(site.address("/logo.svg")) alt="" width="48" height="48";
            h1 { "Log in to " (PRODUCT_NAME) }
            input type="hidden" name="next" value=(fields.text("next"));
            label.field {
                span { "User name" }
                input name="username" value=(fields.text("username")) autocomplete="username" autocapitalize="none"
                    required autofocus;
            }
            label.field { span { "Password" } input type="password" name="password" autocomplete="current-password" required; }
            @if let Some(error) = error { p.error role="alert" { (error) } }
            button.primary { "Log in" }
        }
    };
    layout::document(site, "Log in", form)
}

pub async fn form(State(site): State<Arc<Site>>, RawQuery(query): RawQuery) -> Markup {
    page(&site, &Query::parse(query.unwrap_or_default().as_bytes()), None)
}

pub async fn log_in(
    State(site): State<Arc<Site>>,
    Extension(ends): Extension<Ends>,
    headers: HeaderMap,
    payload: Payload,
) -> Reply {
    let fields = Query::parse(&payload.bytes(FORM_BYTES).await?);
    let credentials = Credentials::of_operator(fields.text("username"), fields.text("password"), ends.peer.ip());
    let identity = site.log_in(&credentials).await;
    let identity =
        identity.ok_or_else(|| Refusal::not_allowed("Wrong user name or password, or a login from localhost only."));
    Ok(match identity.and_then(|identity| site.admit(&identity.user, &headers, ends).map(|()| identity)) {
        Ok(identity) => {
            let cookie = site.sessions.begin(identity, credentials, ends, &site.address("/"));
            ([(header::SET_COOKIE, cookie)], Redirect::to(&site.address(local(fields.text("next"))))).into_response()
        }
        Err(refusal) => (StatusCode::UNAUTHORIZED, page(&site, &fields, Some(&refusal.reason))).into_response(),
    })
}

pub async fn log_out(State(site): State<Arc<Site>>, Extension(ends): Extension<Ends>, headers: HeaderMap) -> Response {
    (
        [(header::SET_COOKIE, site.sessions.end(&headers, ends, &site.address("/")))],
        Redirect::to(&site.address("/login")),
    )
        .into_response()
}

/// `next` if no browser could take it for another site's address, and otherwise the overview.
fn local(next: &str) -> &str {
    let is_plain = next.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'\\');
    if is_plain && next.starts_with('/') && !next.starts_with("//") { next } else { "/" }
}
