//! Bindings, and the properties keys that address them.

use std::sync::Arc;

use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use serde::Deserialize;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::{exchanges, removed, table};
use crate::admin::lenient;
use crate::http::call::Call;
use crate::http::error::{Refusal, Reply, Result};
use crate::http::listing::{self, Row};
use crate::http::path::{exchange_meant, segment};
use crate::http::payload::Payload;
use crate::routing::{Binding, Destination};
use crate::wire::Table;

/// The routing key, then `~` and a digest if there are arguments. With neither, `~`.
pub fn properties_key(Binding { key, arguments, .. }: &Binding) -> String {
    if arguments.is_empty() {
        return if key.is_empty() { "~".into() } else { segment(key) };
    }
    let digest = Sha256::digest(arguments.clone().sorted().to_bytes());
    format!("{}~{}", segment(key), BASE64_URL_SAFE_NO_PAD.encode(&digest[..9]))
}

struct BindingRow(Arc<str>, Binding);

impl Row for BindingRow {
    fn name(&self) -> &str {
        self.1.destination.name()
    }

    fn field(&self, key: &str) -> Option<Value> {
        self.whole().field(key)
    }

    fn whole(&self) -> Value {
        let Self(vhost, binding) = self;
        json!({
            "source": binding.source,
            "vhost": vhost,
            "destination": binding.destination.name(),
            "destination_type": binding.destination.kind(),
            "routing_key": binding.key,
            "arguments": binding.arguments.to_json(),
            "properties_key": properties_key(binding),
        })
    }
}

fn rows(vhost: &Arc<str>, bindings: Vec<Binding>) -> Vec<BindingRow> {
    bindings.into_iter().map(|binding| BindingRow(vhost.clone(), binding)).collect()
}

fn reply(call: &Call, bindings: Vec<Binding>) -> Reply {
    listing::list(rows(&call.vhost()?.name, bindings), &call.query)
}

pub fn list(call: &Call) -> Reply {
    let all = call.vhosts()?.into_iter().flat_map(|vhost| rows(&vhost.name, call.admin.bindings(&vhost)));
    listing::list(all.collect(), &call.query)
}

/// Those that end at `destination`, which must exist.
fn ending_at(call: &Call, destination: &Destination) -> Result<Vec<Binding>> {
    let vhost = call.vhost()?;
    match destination {
        Destination::Queue(name) => _ = call.admin.queue(&vhost, name)?,
        Destination::Exchange(name) => _ = call.admin.exchange(&vhost, name)?,
    }
    Ok(call.admin.bindings_to(&vhost, destination))
}

pub fn to_queue(call: &Call) -> Reply {
    reply(call, ending_at(call, &Destination::Queue(call.names.name.clone()))?)
}

pub fn to_exchange(call: &Call) -> Reply {
    reply(call, ending_at(call, &Destination::Exchange(exchange_meant(&call.names.name).into()))?)
}

pub fn from_exchange(call: &Call) -> Reply {
    exchanges::find(call)?;
    reply(call, call.admin.bindings_from(&*call.vhost()?, exchange_meant(&call.names.name)))
}

fn destination(call: &Call) -> Result<Destination> {
    match &*call.names.kind {
        "q" => Ok(Destination::Queue(call.names.destination.clone())),
        "e" => Ok(Destination::Exchange(exchange_meant(&call.names.destination).into())),
        _ => Err(Refusal::not_found()),
    }
}

fn joining(call: &Call) -> Result<Vec<Binding>> {
    let mut bindings = ending_at(call, &destination(call)?)?;
    bindings.retain(|binding| binding.source == exchange_meant(&call.names.name));
    Ok(bindings)
}

pub fn between(call: &Call) -> Reply {
    reply(call, joining(call)?)
}

fn find(call: &Call) -> Result<Binding> {
    let found = joining(call)?.into_iter().find(|binding| properties_key(binding) == call.names.key);
    found.ok_or_else(Refusal::not_found)
}

pub fn show(call: &Call) -> Reply {
    listing::one(&BindingRow(call.vhost()?.name.clone(), find(call)?), &call.query)
}

pub async fn bind(call: Call, payload: Payload) -> Reply {
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Body {
        #[serde(deserialize_with = "lenient::or_default")]
        routing_key: String,
        #[serde(deserialize_with = "table")]
        arguments: Table,
    }
    let Body { routing_key: key, arguments } = payload.json().await?;
    let source = exchange_meant(&call.names.name).into();
    let binding = Binding { source, destination: destination(&call)?, key, arguments };
    let location = format!("{}/{}", segment(&call.names.destination), segment(&properties_key(&binding)));
    call.admin.bind(&call.names.vhost, binding).await?;
    Ok((StatusCode::CREATED, [(header::LOCATION, location)]).into_response())
}

pub async fn unbind(call: Call) -> Reply {
    let binding = find(&call)?;
    removed(call.admin.unbind(&call.names.vhost, binding).await?)
}
