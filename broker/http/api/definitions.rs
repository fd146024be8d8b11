//! Exporting and importing definitions.

use axum::Json;
use axum::response::IntoResponse;
use serde_json::{Value, json};

use super::{done, ok};
use crate::admin::definitions::Definitions;
use crate::http::call::Call;
use crate::http::error::Reply;
use crate::http::path::given;
use crate::http::payload::{self, Payload};

pub fn export(call: &Call) -> Reply {
    Ok(Json(call.admin.export(given(&call.names.vhost))?).into_response())
}

/// Answers with what was taken and left out if `report` or `dry_run` is set, and otherwise as RabbitMQ does.
pub async fn import(call: Call, payload: Payload) -> Reply {
    let (dry_run, wants_report) = (call.query.flag("dry_run")?, call.query.flag("report")?);
    let json = payload.bytes(payload::LARGE).await?;
    let definitions = call.admin.off_thread(move |_| Definitions::parse(&json)).await?;
    let report = call.admin.import(definitions, given(&call.names.vhost), dry_run).await?;
    if !dry_run && !wants_report {
        return done();
    }
    let imported: Value = report.imported.into_iter().collect();
    ok(json!({"dry_run": dry_run, "imported": imported, "warnings": report.warnings}))
}
