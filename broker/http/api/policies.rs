//! Policies and operator policies.

use std::sync::Arc;

use axum::routing::{MethodRouter, put};
use serde_json::{Value, json};

use super::{done, stored};
use crate::admin::InVhost;
use crate::admin::definitions::PolicyDefinition;
use crate::http::Site;
use crate::http::call::Call;
use crate::http::error::{Reply, Result};
use crate::http::listing;
use crate::http::payload::Payload;
use crate::policy::{Policy, PolicyKind};

/// By vhost and name.
fn all(call: &Call, kind: PolicyKind) -> Result<Vec<Value>> {
    let describe = |InVhost { vhost, item: policy }: InVhost<Arc<Policy>>| {
        json!(PolicyDefinition { vhost: Some(vhost.to_string()), name: policy.name.clone(), rule: (&*policy).into() })
    };
    Ok(call.admin.list_policies(&call.scope()?, kind).into_iter().map(describe).collect())
}

pub fn list(call: &Call, kind: PolicyKind) -> Reply {
    listing::list(all(call, kind)?, &call.query)
}

pub fn show(call: &Call, kind: PolicyKind) -> Reply {
    listing::one(&listing::named(all(call, kind)?, &call.names.name)?, &call.query)
}

pub fn changes(kind: PolicyKind) -> MethodRouter<Arc<Site>> {
    put(move |call, payload| set(call, payload, kind)).delete(move |call| clear(call, kind))
}

async fn set(call: Call, payload: Payload, kind: PolicyKind) -> Reply {
    let rule = payload.json().await?;
    stored(call.governing().set_policy(&call.names.vhost, kind, &call.names.name, &rule).await?.is_new)
}

async fn clear(call: Call, kind: PolicyKind) -> Reply {
    call.governing().clear_policy(&call.names.vhost, kind, &call.names.name).await?;
    done()
}
