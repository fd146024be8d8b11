//! Parameters, global parameters and feature flags, which can only be read here.

use serde_json::{Value, json};

use crate::http::call::Call;
use crate::http::error::{Reply, Result};
use crate::http::listing;
use crate::http::path::given;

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

/// They stage a cluster's rolling upgrade, so a lone node has none.
pub fn feature_flags(call: &Call) -> Reply {
    listing::list(Vec::<Value>::new(), &call.query)
}
