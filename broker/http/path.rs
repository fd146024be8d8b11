//! Names as they stand in an address.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'.').remove(b'-').remove(b'_');
/// Stands for the exchange that has no name.
const DEFAULT_EXCHANGE: &str = "amq.default";

/// The names in a route's path. Those that it lacks are empty.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Names {
    pub vhost: String,
    pub name: String,
    pub user: String,
    /// A binding's `q` or `e`, or a parameter's component.
    pub kind: String,
    /// A binding's destination and properties key.
    pub destination: String,
    pub key: String,
}

/// One of the [`Names`], unless the route lacks it.
pub fn given(name: &str) -> Option<&str> {
    (!name.is_empty()).then_some(name)
}

/// A name as one segment of a path.
pub fn segment(name: &str) -> String {
    utf8_percent_encode(name, ESCAPED).to_string()
}

/// The exchange that an address means by `name`.
pub fn exchange_meant(name: &str) -> &str {
    if name == DEFAULT_EXCHANGE { "" } else { name }
}

/// What addresses and pages call an exchange.
pub fn exchange_name(name: &str) -> &str {
    given(name).unwrap_or(DEFAULT_EXCHANGE)
}
