//! Parameters and global parameters.

use serde::Deserialize;
use serde_json::{Value, json};

use super::{done, stored};
use crate::admin::definitions::GlobalParameter;
use crate::http::call::Call;
use crate::http::error::{Reply, Result};
use crate::http::listing;
use crate::http::path::given;
use crate::http::payload::Payload;

fn in_vhosts(call: &Call) -> Result<Vec<Value>> {
    let all = call.admin.list_parameters(&call.scope()?).into_iter();
    let wanted = all.filter(|one| given(&call.names.kind).is_none_or(|component| component == one.component));
    Ok(wanted.map(|one| json!(one)).collect())
}

fn global(call: &Call) -> Vec<Value> {
    call.admin.global_parameters().iter().map(|one| json!(one)).collect()
}

pub fn list(call: &Call) -> Reply {
    listing::list(in_vhosts(call)?, &call.query)
}

pub fn show(call: &Call) -> Reply {
    listing::one(&listing::named(in_vhosts(call)?, &call.names.name)?, &call.query)
}

pub fn list_global(call: &Call) -> Reply {
    listing::list(global(call), &call.query)
}

pub fn show_global(call: &Call) -> Reply {
    listing::one(&listing::named(global(call), &call.names.name)?, &call.query)
}

#[derive(Deserialize)]
struct Body {
    value: Value,
}

pub async fn set(call: Call, payload: Payload) -> Reply {
    let Body { value } = payload.json().await?;
    stored(call.governing().set_parameter(&call.names.vhost, &call.names.kind, &call.names.name, &value).await?)
}

pub async fn clear(call: Call) -> Reply {
    call.governing().clear_parameter(&call.names.vhost, &call.names.kind, &call.names.name).await?;
    done()
}

pub async fn set_global(call: Call, payload: Payload) -> Reply {
    let Body { value } = payload.json().await?;
    stored(call.admin.set_global_parameter(GlobalParameter { name: call.names.name, value }).await?)
}

pub async fn clear_global(call: Call) -> Reply {
    call.admin.clear_global_parameter(&call.names.name).await?;
    done()
}
