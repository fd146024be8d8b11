//! `management.path_prefix`: serving everything under one path, as a proxy that shares a host name needs.

use axum::extract::Request;
use axum::response::{IntoResponse, Redirect, Response};

use super::error::Refusal;

/// Takes the prefix off the request's path. Returns the answer to a request that is not under it.
pub fn strip(prefix: &str, request: &mut Request) -> Option<Response> {
    if prefix.is_empty() {
        return None;
    }
    let target = request.uri().path_and_query().map_or("", |target| target.as_str());
    match target.strip_prefix(prefix) {
        Some(rest)
            if rest.starts_with('/')
                && let Ok(inner) = rest.parse() =>
        {
            *request.uri_mut() = inner;
            None
        }
        // The console's links are relative, so its first page must end in a slash.
        Some(rest) if rest.is_empty() || rest.starts_with('?') => {
            Some(Redirect::to(&format!("{prefix}/{rest}")).into_response())
        }
        _ => Some(Refusal::not_found().into_response()),
    }
}
