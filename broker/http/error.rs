//! Refusals, with the statuses and JSON that RabbitMQ gives them.

use axum::Json;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde_json::json;

use crate::admin::{AdminError, ErrorKind};
use crate::error::BrokerError;

pub type Result<T, E = Refusal> = std::result::Result<T, E>;
pub type Reply = Result<Response>;

#[derive(Clone, Debug)]
pub struct Refusal {
    pub status: StatusCode,
    /// One line for a person.
    pub reason: String,
    /// The caller is unknown, rather than short of a tag or a permission.
    pub needs_login: bool,
}

impl Refusal {
    pub fn new(status: StatusCode, reason: impl ToString) -> Self {
        Self { status, reason: reason.to_string(), needs_login: false }
    }

    pub fn bad_request(reason: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, reason)
    }

    pub fn not_found() -> Self {
        Self::new(StatusCode::NOT_FOUND, "there is nothing at this address")
    }

    /// RabbitMQ answers 401 where others would answer 403.
    pub fn not_allowed(reason: impl ToString) -> Self {
        Self::new(StatusCode::UNAUTHORIZED, reason)
    }

    pub fn not_logged_in(reason: impl ToString) -> Self {
        Self { needs_login: true, ..Self::not_allowed(reason) }
    }
}

impl From<AdminError> for Refusal {
    fn from(AdminError { kind, message }: AdminError) -> Self {
        use ErrorKind::*;
        let status = match kind {
            NoSuchVhost | NoSuchUser | NoSuchQueue | NoSuchExchange | NoSuchPolicy | NoSuchParameter
            | NoSuchConnection => StatusCode::NOT_FOUND,
            Invalid | UserExists | Conflict => StatusCode::BAD_REQUEST,
            Protected => StatusCode::PRECONDITION_FAILED,
            WrongPassword | Forbidden => StatusCode::UNAUTHORIZED,
            Unavailable => StatusCode::SERVICE_UNAVAILABLE,
        };
        Self::new(status, message)
    }
}

impl From<BrokerError> for Refusal {
    fn from(error: BrokerError) -> Self {
        AdminError::from(error).into()
    }
}

/// The refusal stays among the response's extensions, for the console to word in its own way.
impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let (error, reason) = match self.status {
            // Clients compare both strings.
            StatusCode::NOT_FOUND => ("Object Not Found", "Not Found"),
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => ("not_authorised", &*self.reason),
            StatusCode::METHOD_NOT_ALLOWED => ("method_not_allowed", &*self.reason),
            StatusCode::PRECONDITION_FAILED => ("precondition_failed", &*self.reason),
            StatusCode::SERVICE_UNAVAILABLE => ("unavailable", &*self.reason),
            _ => ("bad_request", &*self.reason),
        };
        let mut response = (self.status, Json(json!({"error": error, "reason": reason}))).into_response();
        if self.needs_login {
            // Some clients, such as Nagios's checks, send their password only to a realm of this name.
            let challenge = HeaderValue::from_static("Basic realm=\"RabbitMQ Management\", charset=\"UTF-8\"");
            response.headers_mut().insert(header::WWW_AUTHENTICATE, challenge);
        }
        response.extensions_mut().insert(self);
        response
    }
}
