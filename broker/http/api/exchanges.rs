//! Exchanges.

use serde::Deserialize;
use serde_json::{Value, json};

use super::traffic::{OF_EXCHANGES, with_rates};
use super::{done, stored, table};
use crate::admin::{Counted, ExchangeRow, lenient};
use crate::http::call::Call;
use crate::http::error::{Reply, Result};
use crate::http::listing::{self, Row, Shown, shown};
use crate::http::path::exchange_meant;
use crate::http::payload::Payload;
use crate::routing::ExchangeSpec;
use crate::wire::Table;

impl Row for Shown<'_, ExchangeRow> {
    fn name(&self) -> &str {
        &self.row.spec.name
    }

    fn whole(&self) -> Value {
        let ExchangeRow { vhost, spec, policy, delayed, traffic } = &self.row;
        let counted = Counted::Exchange(vhost.clone(), (*spec.name).into());
        json!({
            "name": spec.name,
            "vhost": vhost,
            "type": spec.kind,
            "durable": spec.durable,
            "auto_delete": spec.auto_delete,
            "internal": spec.internal,
            "arguments": spec.arguments.to_json(),
            "policy": policy,
            "messages_delayed": delayed.unwrap_or(0),
            "message_stats": with_rates(self.call, &counted, traffic, OF_EXCHANGES),
        })
    }
}

pub fn all(call: &Call) -> Result<Vec<Shown<'_, ExchangeRow>>> {
    Ok(shown(call, call.admin.list_exchanges(&call.scope()?)))
}

pub fn find(call: &Call) -> Result<ExchangeRow> {
    Ok(call.admin.exchange(call.vhost()?, exchange_meant(&call.names.name))?)
}

pub fn list(call: &Call) -> Reply {
    listing::list(all(call)?, &call.query)
}

pub fn show(call: &Call) -> Reply {
    listing::one(&Shown { call, row: find(call)? }, &call.query)
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Declaration {
    #[serde(rename = "type")]
    kind: Option<String>,
    #[serde(deserialize_with = "lenient::scalar")]
    durable: bool,
    #[serde(deserialize_with = "lenient::scalar")]
    auto_delete: bool,
    #[serde(deserialize_with = "lenient::scalar")]
    internal: bool,
    #[serde(deserialize_with = "table")]
    arguments: Table,
}

pub async fn declare(call: Call, payload: Payload) -> Reply {
    let Declaration { kind, durable, auto_delete, internal, arguments } = payload.json().await?;
    let (name, kind) = (exchange_meant(&call.names.name).into(), kind.as_deref().unwrap_or("direct").parse()?);
    let spec = ExchangeSpec { name, kind, durable, auto_delete, internal, arguments };
    stored(call.admin.declare_exchange(&call.names.vhost, spec).await?)
}

pub async fn delete(call: Call) -> Reply {
    call.admin
        .delete_exchange(&call.names.vhost, exchange_meant(&call.names.name), call.query.flag("if-unused")?)
        .await?;
    done()
}
