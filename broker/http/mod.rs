//! What the HTTP listener serves.

use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::get;

use crate::admin::{Admin, Phase};

/// Each request has its connection's [`Ends`](crate::node::clients::Ends) among its extensions.
pub fn router(admin: Admin) -> Router {
    Router::new().route("/health", get(health)).with_state(admin)
}

/// Needs no login. An alarm does not fail it, since restarting the broker would cure none.
async fn health(State(admin): State<Admin>) -> (StatusCode, &'static str) {
    match admin.phase() {
        Phase::Starting => (StatusCode::SERVICE_UNAVAILABLE, "starting\n"),
        Phase::Ready => (StatusCode::OK, "ok\n"),
        Phase::Stopping => (StatusCode::SERVICE_UNAVAILABLE, "stopping\n"),
    }
}
