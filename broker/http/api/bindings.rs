//! Bindings, and the properties keys that address them.

use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use percent_encoding::percent_decode_str;
use serde::Deserialize;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::{removed, table};
use crate::admin::{InVhost, lenient};
use crate::http::call::Call;
use crate::http::error::{Refusal, Reply, Result};
use crate::http::listing::{self, Row};
use crate::http::path::{exchange_meant, segment};
use crate::http::payload::Payload;
use crate::routing::{Binding, Destination};
use crate::wire::Table;

/// The routing key as a form would escape it, then `~` and a digest if there are arguments. With neither, `~`.
pub fn properties_key(Binding { key, arguments, .. }: &Binding) -> String {
    let escaped = segment(key).replace("%20", "+");
    if arguments.is_empty() {
        return if key.is_empty() { "~".into() } else { escaped };
    }
    format!("{escaped}~{}", digest(arguments))
}

fn digest(arguments: &Table) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(&Sha256::digest(arguments.clone().sorted().to_bytes())[..9])
}

impl Row for InVhost<Binding> {
    fn name(&self) -> &str {
        self.item.destination.name()
    }

    fn whole(&self) -> Value {
        let Self { vhost, item: binding } = self;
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

fn row(call: &Call, item: Binding) -> InVhost<Binding> {
    InVhost { vhost: call.names.vhost.as_str().into(), item }
}

fn reply(call: &Call, bindings: Vec<Binding>) -> Reply {
    listing::list(bindings.into_iter().map(|binding| row(call, binding)).collect(), &call.query)
}

pub fn list(call: &Call) -> Reply {
    listing::list(call.admin.list_bindings(&call.scope()?), &call.query)
}

fn ending_at(call: &Call, destination: &Destination) -> Result<Vec<Binding>> {
    Ok(call.admin.bindings_to(call.vhost()?, destination)?)
}

pub fn to_queue(call: &Call) -> Reply {
    reply(call, ending_at(call, &Destination::Queue(call.names.name.clone()))?)
}

pub fn to_exchange(call: &Call) -> Reply {
    reply(call, ending_at(call, &Destination::Exchange(exchange_meant(&call.names.name).into()))?)
}

pub fn from_exchange(call: &Call) -> Reply {
    reply(call, call.admin.bindings_from(call.vhost()?, exchange_meant(&call.names.name))?)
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

/// As in RabbitMQ, the key in the address is unescaped once more, so a properties key works whether or not the client
/// escaped it again. Failing that, it is taken as a plain routing key.
fn find(call: &Call) -> Result<Binding> {
    let (bindings, given) = (joining(call)?, &call.names.key);
    let (escaped, wanted_digest) = given.split_once('~').unwrap_or((given, ""));
    let key = percent_decode_str(&escaped.replace('+', " ")).decode_utf8_lossy().into_owned();
    let has_arguments = |one: &Binding| match wanted_digest {
        "" => one.arguments.is_empty(),
        wanted => digest(&one.arguments) == wanted,
    };
    let by_properties = bindings.iter().find(|one| one.key == key && has_arguments(one));
    let by_plain_key = || bindings.iter().find(|one| one.key == *given && one.arguments.is_empty());
    by_properties.or_else(by_plain_key).cloned().ok_or_else(Refusal::not_found)
}

pub fn show(call: &Call) -> Reply {
    listing::one(&row(call, find(call)?), &call.query)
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
