//! What keeps other sites from acting through a browser, or from running anything in our pages.

use std::net::IpAddr;

use axum::Json;
use axum::extract::Request;
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderName, HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use serde_json::json;

use super::error::Refusal;

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
                      form-action 'self'; base-uri 'none'; frame-ancestors 'none'";

const HEADERS: [(HeaderName, &str); 5] = [
    (header::CONTENT_SECURITY_POLICY, POLICY),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (header::REFERRER_POLICY, "same-origin"),
    (header::CACHE_CONTROL, "no-store"),
    (HeaderName::from_static("cross-origin-resource-policy"), "same-origin"),
];

/// The console's script sends this header with its calls to the API.
const FROM_CONSOLE: &str = "x-leveret-console";

pub async fn protect(request: Request, next: Next) -> Response {
    let from_console = request.headers().contains_key(FROM_CONSOLE);
    let mut response = match !request.method().is_safe() && is_from_another_site(request.headers()) {
        true => {
            tracing::warn!("an HTTP {} is refused: it comes from a page of another site", request.method());
            Refusal::new(StatusCode::FORBIDDEN, "a page of another site may not change anything").into_response()
        }
        false => next.run(request).await,
    };
    if from_console && let Some(refusal) = response.extensions_mut().remove::<Refusal>() {
        // It wants the cause of a 404 too, and a challenge would open the browser's own password box.
        response = (refusal.status, Json(json!({"reason": refusal.reason}))).into_response();
    }
    for (name, value) in HEADERS {
        response.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
    }
    response
}

/// Browsers say where a request comes from, and no page can make them lie. Other clients send neither header.
fn is_from_another_site(headers: &HeaderMap) -> bool {
    match (headers.get("sec-fetch-site"), headers.get(header::ORIGIN)) {
        (Some(site), _) => site != "same-origin" && site != "none",
        (None, Some(origin)) => {
            let authority = origin.to_str().ok().and_then(|origin| Some(origin.split_once("://")?.1));
            authority.is_none_or(|authority| headers.get(header::HOST).is_none_or(|host| host != authority))
        }
        (None, None) => false,
    }
}

/// Whether the request names this machine in a way that no stranger's DNS can. A site that points its own name at
/// loopback would otherwise be free to try `guest`.
pub fn names_local_host(headers: &HeaderMap) -> bool {
    let Some(host) = headers.get(header::HOST) else { return true };
    Authority::try_from(host.as_bytes()).is_ok_and(|authority| {
        let host = authority.host();
        !host.contains('.') || host.ends_with(".localhost") || host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
    })
}
