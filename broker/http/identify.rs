//! Finding out who makes a request, and asking the HTTP back end about the rights that the request turns out to need.

use std::sync::Arc;

use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::request::Parts;
use axum::http::{StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};

use super::Site;
use super::error::Refusal;
use super::payload::LARGE;
use crate::access::MOST_TRIES;
use crate::login::{Credentials, Identity};
use crate::node::clients::Ends;

impl Site {
    /// By the console's cookie, or else by the `Authorization` header. It is found once for each request.
    pub async fn identify(&self, parts: &mut Parts) -> Option<Identity> {
        if let Some(found) = parts.extensions.get::<Option<Identity>>() {
            return found.clone();
        }
        let ends = *parts.extensions.get::<Ends>().expect("the listener adds it");
        let mut identity = self.sessions.identity(&self.admin, &parts.headers, ends).await;
        if identity.is_none()
            && let Some(header) = parts.headers.get(header::AUTHORIZATION)
            && let Some(credentials) = Credentials::from_header(header.as_bytes(), ends.peer.ip())
        {
            identity = self.log_in(&credentials).await;
        }
        parts.extensions.insert(identity.clone());
        identity
    }

    pub async fn log_in(&self, credentials: &Credentials) -> Option<Identity> {
        let identity = self.admin.log_in(credentials).await?;
        if self.admin.config().logins.disable_basic_auth && !identity.came_by_token {
            tracing::warn!("refused an operator's login from {}: only tokens are taken", credentials.peer);
            return None;
        }
        Some(identity)
    }
}

/// A check that the HTTP back end has not answered refuses, and leaves an open question. This asks those questions and
/// runs the request again. One that changes something is run again only if it was refused.
pub async fn retry_with_answers(State(site): State<Arc<Site>>, request: Request, next: Next) -> Response {
    if !site.admin.logins().asks_service_about_operators() {
        return next.run(request).await;
    }
    let (mut parts, body) = request.into_parts();
    let Some(identity) = site.identify(&mut parts).await.filter(|identity| identity.answers().is_some()) else {
        return next.run(Request::from_parts(parts, body)).await;
    };
    let ends = *parts.extensions.get::<Ends>().expect("the listener adds it");
    // Only someone who may use the API gets to have a body held in memory. Anyone else is refused by the handler.
    if site.admit(&identity.user, &parts.headers, ends).is_err() {
        return next.run(Request::from_parts(parts, body)).await;
    }
    let Ok(body) = axum::body::to_bytes(body, LARGE).await else {
        let reason = format!("the body is cut short, or over the limit of {LARGE} bytes");
        return Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, reason).into_response();
    };
    let mut tries = 0;
    loop {
        let response = next.clone().run(Request::from_parts(parts.clone(), Body::from(body.clone()))).await;
        let may_repeat = parts.method.is_safe() || response.status().is_client_error();
        tries += 1;
        if !may_repeat || !identity.has_open_questions() || tries > MOST_TRIES {
            return response;
        }
        identity.clone().ask().await;
    }
}
