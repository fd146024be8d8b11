//! Feature flags, which are always enabled, and the lists of what this broker has none of.

use serde_json::{Value, json};

use super::done;
use crate::features::{FEATURE_FLAGS, FeatureFlag};
use crate::http::call::Call;
use crate::http::error::{Refusal, Reply};
use crate::http::listing;

pub fn flags(call: &Call) -> Reply {
    let describe = |FeatureFlag { name, description }: &FeatureFlag| {
        json!({
            "name": name,
            "desc": description,
            "doc_url": "",
            "state": "enabled",
            "stability": "required",
            "provided_by": "rabbit",
        })
    };
    listing::list(FEATURE_FLAGS.iter().map(describe).collect(), &call.query)
}

pub async fn enable_flag(call: Call) -> Reply {
    let name = &call.names.name;
    if !FEATURE_FLAGS.iter().any(|flag| flag.name == name) {
        return Err(Refusal::bad_request(format_args!("Leveret does not have the feature flag '{name}'")));
    }
    done()
}

/// Nothing is deprecated here, and the console has no extensions.
pub fn none(call: &Call) -> Reply {
    listing::list(Vec::<Value>::new(), &call.query)
}
