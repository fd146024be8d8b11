//! Request bodies, which are read only once their sender is known, and within a limit of size.

use std::convert::Infallible;

use axum::extract::{DefaultBodyLimit, FromRequest, Multipart, Request};
use axum::http::{StatusCode, header};
use bytes::Bytes;
use serde::de::DeserializeOwned;

use super::error::{Refusal, Result};

/// For any body but a message or definitions.
pub const SMALL: usize = 1 << 20;
pub const LARGE: usize = 32 << 20;

pub struct Payload(pub Request);

impl<S: Sync> FromRequest<S> for Payload {
    type Rejection = Infallible;

    async fn from_request(request: Request, _: &S) -> Result<Self, Infallible> {
        Ok(Self(request))
    }
}

impl Payload {
    /// The body, or the field `file` of a multipart form.
    pub async fn bytes(self, limit: usize) -> Result<Bytes> {
        let Self(mut request) = self;
        let refusal = |status, reason: String| match status {
            StatusCode::PAYLOAD_TOO_LARGE => {
                Refusal::new(status, format!("the body is over the limit of {limit} bytes"))
            }
            _ => Refusal::bad_request(reason),
        };
        let [length, kind] = [header::CONTENT_LENGTH, header::CONTENT_TYPE]
            .map(|name| request.headers().get(name).and_then(|value| value.to_str().ok()).unwrap_or_default());
        if length.parse().is_ok_and(|length: u64| length > limit as u64) {
            return Err(refusal(StatusCode::PAYLOAD_TOO_LARGE, String::new()));
        }
        let is_form = kind.starts_with("multipart/form-data");
        DefaultBodyLimit::max(limit).apply(&mut request);
        if !is_form {
            return Bytes::from_request(request, &()).await.map_err(|why| refusal(why.status(), why.body_text()));
        }
        let mut form = Multipart::from_request(request, &()).await.map_err(Refusal::bad_request)?;
        while let Some(field) = form.next_field().await.map_err(|why| refusal(why.status(), why.body_text()))? {
            if field.name() == Some("file") {
                return field.bytes().await.map_err(|why| refusal(why.status(), why.body_text()));
            }
        }
        Err(Refusal::bad_request("the form has no field named 'file'"))
    }

    pub async fn json<T: DeserializeOwned>(self) -> Result<T> {
        parse(&self.bytes(SMALL).await?)
    }
}

/// Reads JSON, whatever the request calls it. No body at all stands for `{}`.
pub fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T> {
    let json = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body).trim_ascii();
    serde_json::from_slice(if json.is_empty() { b"{}" } else { json })
        .map_err(|error| Refusal::bad_request(format_args!("the body is not valid: {error}")))
}
